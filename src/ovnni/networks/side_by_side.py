"""Small networks that train on one GPU at once, each on a stream of its own. One alone cannot fill
it: most of its kernels are over before they have reached every part of the chip."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ovnni.networks.last_layer import logits_of
from ovnni.networks.packing import Separate


class SideBySide(Separate):
    """Each network's dropout draws what it would if it trained alone."""

    def __init__(self, bodies: Sequence[nn.Module], device: torch.device) -> None:
        super().__init__(bodies)
        self.streams = [torch.cuda.Stream(device) for _ in bodies]
        self.generators = [torch.Generator(device) for _ in bodies]

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return super().forward(inputs)
        main, outputs = torch.cuda.current_stream(inputs.device), []
        for body, stream, generator in zip(self.bodies, self.streams, self.generators, strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream), _drawing_from(generator):
                outputs.append(logits_of(body(inputs)))
        for stream in self.streams:
            main.wait_stream(stream)
        return torch.stack(outputs)


@contextmanager
def _drawing_from(generator: torch.Generator) -> Iterator[None]:
    """torch's dropout layers take no generator."""
    default = torch.cuda.default_generators[generator.device.index]
    before = default.graphsafe_get_state()
    default.graphsafe_set_state(generator)
    try:
        yield
    finally:
        default.graphsafe_set_state(before)
