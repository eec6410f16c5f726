"""Training batches. Their order and augmentation follow from the seed and the epoch alone, so a
resumed training sees what an unbroken one would."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from ovnni.core.member import Augmentation
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.seeds import generator, seeded
from ovnni.core.threads import read_ahead
from ovnni.core.transfer import to_device_async
from ovnni.data.augmentation import augment
from ovnni.data.split import Split
from ovnni.features.cache import Features


@dataclass(frozen=True)
class Images:
    split: Split
    preprocessing: Preprocessing

    def __len__(self) -> int:
        return len(self.split)

    def read(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The host's part of the work."""
        images = self.split.read_compact(indices, self.preprocessing)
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
    """Threads that read image files ahead."""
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
        batches = order[: self.samples].tensor_split(len(self))
        shares = [batch[self.shard :: self.shards] for batch in batches]
        source = self.source
        threads = (
            self.workers if isinstance(source, Images) and not source.split.is_in_memory else 0
        )
        for step, batch in enumerate(read_ahead(source.read, shares, threads)):
            inputs, labels = (to_device_async(each, self.device) for each in batch)
            if isinstance(source, Images):
                inputs = source.preprocessing.resize(inputs)
            if self.augmentation:
                with seeded("augmentation", self.seed, self.epoch, step, self.shard):
                    inputs, labels = augment(inputs, labels, self.augmentation)
            yield inputs, labels
