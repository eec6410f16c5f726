"""Optimisers and schedules. All work weight by weight, so nothing couples a pack's members."""

from math import cos, pi
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from ovnni.core.member import Recipe

WARM_UP_SHARE = 0.3


def make_optimizer(trained: Any, recipe: Recipe, *, fused: bool = True) -> Optimizer:
    """`trained` are parameters, or groups of them."""
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimizer == "sgd":
        return SGD(trained, rate, momentum=0.9, weight_decay=decay, fused=fused)
    kind = AdamW if recipe.optimizer == "adamw" else Adam
    return kind(trained, rate, weight_decay=decay, fused=fused)


def rate_factor(schedule: str, progress: float) -> float:
    """The learning rate's share of its peak, with `progress` running from 0 to 1."""
    match schedule:
        case "cosine":
            return (1 + cos(pi * progress)) / 2
        case "polynomial":
            return (1 - progress) ** 0.9
        case "one_cycle" if progress < WARM_UP_SHARE:
            return 1 - 0.96 * rate_factor("cosine", progress / WARM_UP_SHARE)
        case "one_cycle":
            return rate_factor("cosine", (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))
        case "warm_cosine":
            return min(0.05 + 10 * progress, rate_factor("cosine", progress))
        case _:
            return 1.0


def optimizer_tensors(optimizer: Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value for index in state for name, value in state[index].items()}


def restore_optimizer(optimizer: Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for key, saved in tensors.items():
        index, _, name = key.partition(".")
        parameter = parameters[int(index)]
        # Fused kernels take it for granted that moments have their parameter's memory layout.
        like = saved.to(parameter.device) if name == "step" else parameter
        optimizer.state[parameter][name] = torch.empty_like(like).copy_(saved)
