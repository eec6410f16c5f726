"""TRADI's running mean and variance of each weight (Franchi et al. 2020, arXiv 1912.11316)."""

from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

PROCESS_NOISE = (1e-4, 5e-5)
"""Of the mean's filter and of the variance's."""
OBSERVATION_NOISE = 10


class WeightTracker(Callback):
    """Two Kalman filters, each with one scalar gain. They start from the initial weights and
    their variance, which a short training would otherwise not reach."""

    def __init__(self, body: nn.Module) -> None:
        self.weights = {
            name: weight
            for prefix, module in body.named_modules()
            if not isinstance(module, _BatchNorm)
            for name, weight in module.named_parameters(prefix, recurse=False)
        }
        self.tensors = {"uncertainty": torch.ones(2, dtype=torch.float64)}
        for name, weight in self.weights.items():
            self.tensors[f"mean.{name}"] = weight.detach().clone()
            self.tensors[f"variance.{name}"] = torch.full_like(
                weight, weight.var(correction=0).item()
            )
        self.rate = 0.0

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.rate = trainer.optimizers[0].param_groups[0]["lr"]

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        predicted = self.tensors["uncertainty"] + torch.tensor(PROCESS_NOISE, dtype=torch.float64)
        gains = predicted / (predicted + OBSERVATION_NOISE)
        self.tensors["uncertainty"] = (1 - gains) * predicted
        mean_gain, variance_gain = gains.tolist()
        moved = {name: each for name, each in self.weights.items() if each.grad is not None}
        if not moved:
            return
        weights = list(moved.values())
        means, variances = (
            [self._beside(f"{kind}.{name}", weight) for name, weight in moved.items()]
            for kind in ("mean", "variance")
        )
        # On lists, or a GPU would wait for a thousand kernels to be queued.
        steps = torch._foreach_mul([each.grad for each in weights], self.rate)
        torch._foreach_sub_(means, steps)
        torch._foreach_lerp_(means, weights, mean_gain)
        torch._foreach_addcmul_(variances, steps, steps)
        gaps = torch._foreach_sub(weights, means)
        torch._foreach_lerp_(variances, torch._foreach_mul(gaps, gaps), variance_gain)

    def _beside(self, name: str, weight: Tensor) -> Tensor:
        self.tensors[name] = self.tensors[name].to(weight)
        return self.tensors[name]
