"""A training step as a CUDA graph. A small network's step is thousands of short kernels, which the
host queues more slowly than they run. A graph queues them all at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ovnni.core.member import Member
from ovnni.networks.packing import Pack
from ovnni.training.objectives import Loss

WARM_UP_STEPS = 2
"""Libraries must have chosen their kernels and taken their memory before a step is recorded."""


def can_be_replayed(member: Member) -> bool:
    """Only our own networks are known to queue the same kernels in every step, and the user's
    code may change them."""
    recipe, architecture = member.recipe, member.blueprint.architecture
    is_ours = architecture.name in ("enet", "convnet", "mlp") and not member.users_code
    return is_ours and member.replicas == 1 and not recipe.adversarial


@dataclass(frozen=True)
class _Recording:
    """A replay reads and writes these very tensors."""

    graph: torch.cuda.CUDAGraph
    batch: tuple[Tensor, ...]
    loss: Loss
    gradients: list[tuple[nn.Parameter, Tensor | None]]


class ReplayedStep:
    """The loss and its gradients, recorded once for each shape of batch. Python does not run in a
    replay, so `loss` must queue the same kernels every time."""

    def __init__(self, pack: Pack, loss: Callable[..., Loss], device: torch.device) -> None:
        self.pack, self.loss, self.device = pack, loss, device
        self._recordings: dict[torch.Size, _Recording] = {}
        # Steps never overlap, so all recordings can work in the same memory.
        self._memory, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, *batch: Tensor) -> Loss:
        if batch[0].shape not in self._recordings:
            self._recordings[batch[0].shape] = self._record(tuple(part.clone() for part in batch))
        self._last = self._recordings[batch[0].shape]
        for recorded, new in zip(self._last.batch, batch, strict=True):
            recorded.copy_(new)
        self._last.graph.replay()
        return self._last.loss

    def set_gradients(self) -> None:
        for parameter, gradient in self._last.gradients:
            parameter.grad = gradient

    def _record(self, batch: tuple[Tensor, ...]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        for generator in self.pack.generators:
            graph.register_generator_state(generator)
        with self._leaving_no_trace():
            self._stream.wait_stream(torch.cuda.current_stream(self.device))
            with torch.cuda.stream(self._stream):
                for _ in range(WARM_UP_STEPS):
                    self._step(batch)
            with torch.cuda.graph(graph, self._memory, self._stream, "thread_local"):
                loss = self._step(batch)
        gradients = [(parameter, parameter.grad) for parameter in self.pack.parameters()]
        return _Recording(graph, batch, loss, gradients)

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """In BatchNorm's statistics, or in what dropout will draw."""
        generators = [*self.pack.generators, torch.cuda.default_generators[self.device.index]]
        states = [generator.get_state() for generator in generators]
        buffers = [buffer.clone() for buffer in self.pack.buffers()]
        yield
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        for buffer, before in zip(self.pack.buffers(), buffers, strict=True):
            buffer.copy_(before)

    def _step(self, batch: tuple[Tensor, ...]) -> Loss:
        self.pack.zero_grad()
        with _casting_anew(self.device):
            loss = self.loss(*batch)
        with torch.autocast(self.device.type, enabled=False):
            loss.mean().backward()
        return Loss(loss.total.detach(), loss.weight)


def _casting_anew(device: torch.device) -> torch.autocast:
    """The caller's autocast, without its cache. With it, the warm-up's bf16 copies of the weights
    would be recorded in place of the casts, and no replay would see the optimiser's updates."""
    is_enabled = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=is_enabled, cache_enabled=False)
