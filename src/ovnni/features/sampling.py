"""What networks compute at a seeded sample of a split's known images or positions."""

from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ovnni.core.labels import is_known
from ovnni.core.prediction import as_rows
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.resizing import resize_labels
from ovnni.core.seeds import generator
from ovnni.data.split import Split
from ovnni.features.batches import in_chunks
from ovnni.features.runner import Runner
from ovnni.networks.network import Network, Outputs

Name = TypeVar("Name")
Maps = tuple[Tensor, ...]
"""Tensors (B, ...) or (B, D, ...) on one grid."""
MIN_ROWS_PER_MASK = 50


class SampledRows(NamedTuple):
    values: Maps
    """Tensors (N,) or (N, D)."""
    labels: Tensor
    images: Tensor
    """Each row's image, as its index in the split."""


@torch.no_grad()
def sample_rows(
    runner: Runner,
    split: Split,
    preprocessing: Preprocessing,
    computations: Mapping[Name, Callable[[Tensor], Maps]],
    users: Iterable[nn.Module],
    most: int,
) -> dict[Name, SampledRows]:
    """About `most` rows of each computation on the inputs, from one pass over the split."""
    samplers = {name: _Sampler(split, most) for name in computations}
    chunks = in_chunks(split, preprocessing, _Sampler(split, most).images)
    for batch in runner.batches(split, preprocessing, users, chunks):
        with batch.sharing():
            for name, compute in computations.items():
                samplers[name].add(batch.indices, compute(batch.inputs), batch.truth)
    return {name: sampler.joined() for name, sampler in samplers.items()}


def sample_outputs(
    runner: Runner,
    network: Network,
    split: Split,
    preprocessing: Preprocessing,
    compute: Callable[[Outputs], Maps],
    most: int,
) -> SampledRows:
    """The same for one network's outputs, which may need no image decoded."""
    sampler = _Sampler(split, most)
    for indices, outputs in runner.outputs(network, split, preprocessing, sampler.images):
        sampler.add(indices, compute(outputs), split.read_truth(indices))
    return sampler.joined()


def embeddings(
    runner: Runner, network: Network, split: Split, preprocessing: Preprocessing
) -> Tensor:
    """(N, D) in half precision: each image's embedding, averaged over its positions."""
    maps = (outputs.embedding for _, outputs in runner.outputs(network, split, preprocessing))
    return torch.cat([m.reshape(*m.shape[:2], -1).mean(2).half().cpu() for m in maps])


class _Sampler:
    """Chooses images, and keeps an even share of the known positions of each."""

    def __init__(self, split: Split, most: int) -> None:
        self.draws = generator("sample")
        count = max(1, most // MIN_ROWS_PER_MASK) if split.has_masks else most
        self.images = torch.randperm(len(split), generator=self.draws)[:count].sort().values
        self.rows_per_image = most / len(self.images)
        self.parts: list[Maps] = []

    def add(self, indices: Tensor, maps: Maps, truth: Tensor | list[Tensor]) -> None:
        if truth[0].ndim:
            grid = tuple(maps[0].shape[-2:])
            labels = torch.cat([resize_labels(mask[None], grid) for mask in truth]).flatten().long()
        else:
            grid, labels = (), torch.as_tensor(truth).long()
        kept = is_known(labels).nonzero()[:, 0]
        quota = int(len(truth) * self.rows_per_image + 1e-9)
        if len(kept) > quota:
            kept = kept[torch.randperm(len(kept), generator=self.draws)[:quota]]
        values = (_rows(tensor, len(grid))[kept].cpu() for tensor in maps)
        self.parts.append((labels[kept], indices[kept // prod(grid)], *values))

    def joined(self) -> SampledRows:
        labels, images, *values = map(torch.cat, zip(*self.parts, strict=True))
        return SampledRows(tuple(values), labels, images)


def _rows(maps: Tensor, grid_axes: int) -> Tensor:
    has_channels = maps.ndim > 1 + grid_axes
    return as_rows(maps) if has_channels else maps.flatten()
