"""A training step as a CUDA graph. A small network's step is thousands of short kernels, which the
host queues more slowly than they run. A graph queues them all at once."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ovnni.member import Member
from ovnni.training.objectives import Loss

WARM_UP_STEPS = 2
"""cuDNN chooses its kernels, and libraries take their memory, before a step is recorded."""


def can_be_replayed(member: Member) -> bool:
    """Only our own networks are known to queue the same kernels in every step, and a user's
    callback may change them."""
    architecture = member.blueprint.architecture
    is_ours = architecture.name in ("enet", "convnet") and not architecture.factory
    return is_ours and member.replicas == 1 and not member.recipe.callbacks


@dataclass(frozen=True)
class _Recording:
    """A replay reads and writes these very tensors."""

    graph: torch.cuda.CUDAGraph
    batch: tuple[Tensor, ...]
    loss: Loss
    gradients: list[Tensor | None]


class ReplayedStep:
    """The loss and its gradients, recorded once for each shape of batch. Python does not run in a
    replay, so `loss` must queue the same kernels every time."""

    def __init__(self, network: nn.Module, loss: Callable[..., Loss]) -> None:
        self.network, self.loss = network, loss
        self.parameters = list(network.parameters())
        self._recordings: dict[torch.Size, _Recording] = {}

    def __call__(self, *batch: Tensor) -> Loss:
        if batch[0].shape not in self._recordings:
            self._recordings[batch[0].shape] = self._record(tuple(each.clone() for each in batch))
        self._last = self._recordings[batch[0].shape]
        for recorded, new in zip(self._last.batch, batch, strict=True):
            recorded.copy_(new)
        self._last.graph.replay()
        return self._last.loss

    def set_gradients(self) -> None:
        for parameter, gradient in zip(self.parameters, self._last.gradients, strict=True):
            parameter.grad = gradient

    def _record(self, batch: tuple[Tensor, ...]) -> _Recording:
        device = batch[0].device
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
        # The warm-up must leave no trace in BatchNorm's statistics or in what dropout draws.
        buffers = [each.clone() for each in self.network.buffers()]
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.random.fork_rng([device]), torch.cuda.stream(stream):
            for _ in range(WARM_UP_STEPS):
                self._step(batch)
        self.network.zero_grad()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            loss = self._step(batch)
        for buffer, before in zip(self.network.buffers(), buffers, strict=True):
            buffer.copy_(before)
        return _Recording(graph, batch, loss, [each.grad for each in self.parameters])

    def _step(self, batch: tuple[Tensor, ...]) -> Loss:
        self.network.zero_grad()
        loss = self.loss(*batch)
        with torch.autocast("cuda", enabled=False):
            loss.mean().backward()
        return Loss(loss.total.detach(), loss.weight)
