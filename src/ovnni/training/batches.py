"""Training batches. Their order and augmentation follow from the seed and the epoch alone, so a
resumed training sees what an unbroken one would."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from ovnni.data.augmentation import augment
from ovnni.data.loading import read_ahead
from ovnni.data.split import Split
from ovnni.member import Augmentation
from ovnni.preprocessing import Preprocessing
from ovnni.seeds import generator, seeded
from ovnni.store.features import Features


@dataclass(frozen=True)
class Images:
    split: Split
    preprocessing: Preprocessing

    def __len__(self) -> int:
        return len(self.split)

    def read(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        images = self.split.read_images(indices, self.preprocessing)
        return images, self.split.read_labels(indices, self.preprocessing.size)


@dataclass(frozen=True)
class FeatureRows:
    """A trunk's cached features, a row for each image or position."""

    features: Features
    labels: Tensor
    used: Tensor
    """The rows that the loss may see."""

    def __len__(self) -> int:
        return len(self.used)

    def read(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.used[indices]
        return self.features.at(rows), self.labels[rows]


@dataclass
class Batches:
    source: Images | FeatureRows
    batch_size: int
    augmentation: Augmentation
    seed: int
    device: torch.device
    workers: int = 0
    shard: int = 0
    shards: int = 1
    epoch: int = 0
    most: int | None = None
    """Use no more samples than this in an epoch."""

    @property
    def samples(self) -> int:
        return min(len(self.source), self.most or len(self.source))

    def __len__(self) -> int:
        """Batches are equally large to within one sample, so no last one is too small for
        BatchNorm or to share out."""
        largest = ceil(self.samples / self.batch_size)
        return largest if self.batch_size == 1 else min(largest, max(1, self.samples // 2))

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.randperm(
            len(self.source), generator=generator("order", self.seed, self.epoch)
        )
        batches = list(enumerate(order[: self.samples].tensor_split(len(self))))
        yield from read_ahead(self._read, batches, self.workers, self.device)

    def _read(self, batch: tuple[int, Tensor]) -> tuple[Tensor, Tensor]:
        step, indices = batch
        inputs, labels = self.source.read(indices[self.shard :: self.shards])
        if not self.augmentation:
            return inputs, labels
        with seeded("augmentation", self.seed, self.epoch, step, self.shard):
            return augment(inputs, labels, self.augmentation)
