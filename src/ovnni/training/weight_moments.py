"""SWAG's mean, variance and last deviations of each weight, from evenly spaced snapshots."""

from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor, nn

RANK = 20


class WeightMoments(Callback):
    def __init__(self, body: nn.Module, snapshots: int, steps: int) -> None:
        self.weights = {n: weight for n, weight in body.named_parameters() if weight.requires_grad}
        self.snapshots, self.steps = snapshots, steps
        self.tensors = {"count": torch.zeros((), dtype=torch.int64)}

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        step = module.steps_done + trainer.global_step
        if step * self.snapshots // self.steps > (step - 1) * self.snapshots // self.steps:
            self.add_snapshot()

    def add_snapshot(self) -> None:
        self.tensors["count"] = self.tensors["count"] + 1
        for name, weight in self.weights.items():
            self._add(name, weight.detach().float().cpu(), 1 / int(self.tensors["count"]))

    def _add(self, name: str, weight: Tensor, share: float) -> None:
        """By Welford's update: the mean square less the squared mean would cancel in float32."""
        old_mean = self.tensors.get(f"mean.{name}", weight)
        mean = old_mean.lerp(weight, share)
        variance = self.tensors.get(f"variance.{name}", torch.zeros_like(weight))
        newest = (weight - mean).bfloat16()[None]
        earlier = self.tensors.get(f"deviations.{name}", newest[:0])
        self.tensors |= {
            f"mean.{name}": mean,
            f"variance.{name}": variance.lerp((weight - old_mean) * (weight - mean), share),
            f"deviations.{name}": torch.cat([earlier[1 - RANK :], newest]),
        }
