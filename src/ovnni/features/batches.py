"""A split as normalised batches, within which no network runs twice."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ovnni.core.preprocessing import Preprocessing
from ovnni.core.threads import read_ahead
from ovnni.core.transfer import to_device_async
from ovnni.data.split import Split
from ovnni.networks.network import Memo, Network, Outputs, remembering

MAX_MASKS = 8
"""A batch holds no more masks than this, since they stay at their own size."""


@dataclass(frozen=True)
class Batch:
    indices: Tensor
    inputs: Tensor
    truth: Tensor | list[Tensor]
    cached: Mapping[Network, Outputs] = field(default_factory=dict)
    shared: Collection[Network] = ()

    def sharing(self) -> AbstractContextManager[None]:
        """Within this, no network runs twice on the inputs."""
        return remembering(Memo(self.inputs, self.shared, dict(self.cached)))


def in_chunks(
    split: Split, preprocessing: Preprocessing, indices: Tensor | None = None
) -> Sequence[Tensor]:
    """The indices of each batch."""
    indices = torch.arange(len(split)) if indices is None else indices
    size = min(preprocessing.batch_size, MAX_MASKS) if split.has_masks else preprocessing.batch_size
    return indices.split(size) if len(indices) else []


def read_batches(
    split: Split,
    preprocessing: Preprocessing,
    chunks: Sequence[Tensor],
    device: torch.device,
    workers: int,
) -> Iterator[Batch]:
    def read(indices: Tensor) -> Batch:
        return Batch(indices, split.read_compact(indices, preprocessing), split.read_truth(indices))

    for batch in read_ahead(read, chunks, 0 if split.is_in_memory else workers):
        images = preprocessing.resize(to_device_async(batch.inputs, device))
        yield replace(batch, inputs=preprocessing.normalise(images))
