"""Images with their labels, in memory or read on demand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ovnni.core.digests import digest, digest_rows
from ovnni.core.image_set import ImageSet
from ovnni.core.labels import OUTLIER, VOID, is_known
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.resizing import resize_labels, to_unit
from ovnni.core.transfer import to_device_async
from ovnni.data.samples import Samples, SourceReader


@dataclass(frozen=True, eq=False)
class Split:
    images: Tensor | Samples
    """Each (C, H, W): uint8, wider integers, or floats from 0 to 1."""
    labels: Tensor | Samples
    """Each a scalar, or a mask (H, W)."""
    groups: Tensor | None = None
    """(N,): related images share a number. In a data plan, the numbers run through all splits."""

    @classmethod
    def of_outliers(cls, images: Tensor | Samples) -> Self:
        return cls(images, torch.full((len(images),), OUTLIER))

    @classmethod
    def joined(cls, parts: Sequence["Split"]) -> Self:
        images, labels = _joined([p.images for p in parts]), _joined([p.labels for p in parts])
        groups = [part.groups for part in parts if part.groups is not None]
        return cls(images, labels, torch.cat(groups) if len(groups) == len(parts) else None)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, indices: Tensor) -> Self:
        groups = None if self.groups is None else self.groups[indices]
        return type(self)(self.images[indices], self.labels[indices], groups)

    def where(self, is_kept: Tensor | np.ndarray | Sequence[bool]) -> Self:
        return self[torch.as_tensor(is_kept, dtype=torch.bool).nonzero()[:, 0]]

    def emptied(self) -> Self:
        return self[torch.arange(0)]

    def of_known_classes(self) -> Self:
        """Held-out images leave altogether: even with no loss they would move BatchNorm."""
        return self.where(is_known(self.strata))

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.images, Tensor)

    @property
    def sources(self) -> Sequence[Any]:
        """Where each image comes from, which is usually a path."""
        return self.images.sources if isinstance(self.images, Samples) else range(len(self))

    @cached_property
    def identities(self) -> Sequence[str]:
        images = self.images
        return images.identities if isinstance(images, Samples) else digest_rows(images)

    @property
    def sources_by_identity(self) -> dict[str, Any]:
        """Nothing for images in memory, which have no names."""
        return {} if self.is_in_memory else dict(zip(self.identities, self.sources, strict=True))

    @property
    def declared_groups(self) -> list[tuple[str, ...]]:
        if isinstance(self.images, Tensor):
            return [()] * len(self)
        return [sample.groups for sample in self.images]

    @property
    def sketches(self) -> list[bytes]:
        if isinstance(self.images, Tensor):
            return [b""] * len(self)
        return [sample.sketch for sample in self.images]

    @cached_property
    def image_set(self) -> ImageSet:
        names = {name for names in self.declared_groups for name in names}
        return ImageSet.of([*self.identities, *names], self.sketches)

    def in_groups(self, name_of_source: Mapping[Any, str]) -> Self:
        """With a further declared group for some of its images."""
        if isinstance(self.images, Tensor) or not name_of_source:
            return self
        samples = [
            replace(sample, groups=(*sample.groups, name_of_source[sample.source]))
            if sample.source in name_of_source
            else sample
            for sample in self.images
        ]
        return replace(self, images=Samples(samples))

    @property
    def group_numbers(self) -> Tensor:
        return torch.arange(len(self)) if self.groups is None else self.groups

    @property
    def strata(self) -> Tensor:
        """Each image's class. Masks all count as of one."""
        if self.has_masks:
            return torch.zeros(len(self), dtype=torch.int64)
        return torch.as_tensor(self.labels)

    @property
    def has_masks(self) -> bool:
        return isinstance(self.labels, Samples) or self.labels.ndim == 3

    def images_digest(self, size: Sequence[int] | None) -> str:
        """Of all images in their order, as they are read at `size`."""
        return digest(_content(self.images), size)

    def digest(self, size: Sequence[int] | None) -> str:
        return digest(self.images_digest(size), _content(self.labels))

    def read_images(self, indices: Tensor, preprocessing: Preprocessing | None = None) -> Tensor:
        """(B, C, H, W), resized as `preprocessing` says but not normalised."""
        images = self.read_compact(indices, preprocessing)
        return preprocessing.resize(images) if preprocessing else images

    def read_compact(self, indices: Tensor, preprocessing: Preprocessing | None) -> Tensor:
        """The same, but left for the device to resize where the images have one size, and take no
        more memory as they are."""
        if isinstance(self.images, Tensor):
            return _rows(self.images, indices)
        if not preprocessing:
            return _in_one_type([sample.read()[None] for sample in self.images[indices]])
        images = []
        for sample in self.images[indices]:
            image = preprocessing.in_8_bits(sample.read(preprocessing.jpeg_side)[None])
            is_compact = image.nbytes <= 4 * prod(preprocessing.shape)
            images.append(image if is_compact else preprocessing.resize(image))
        if len({(image.shape, image.dtype) for image in images}) > 1:
            images = [preprocessing.resize(image) for image in images]
        return _in_one_type(images)

    def read_truth(self, indices: Tensor) -> Tensor | list[Tensor]:
        """Labels (B,), or masks at their own sizes."""
        labels = self.labels[indices]
        return labels if isinstance(labels, Tensor) else [mask.read() for mask in labels]

    def read_labels(self, indices: Tensor, size: Sequence[int]) -> Tensor:
        """(B,), or masks (B, *size)."""
        if isinstance(self.labels, Tensor):
            labels = _rows(self.labels, indices)
            return resize_labels(labels, size) if self.has_masks else labels
        return torch.cat([resize_labels(mask.read()[None], size) for mask in self.labels[indices]])

    def relabelled(self, new_labels: Sequence[int]) -> Self:
        """Class j becomes `new_labels[j]`. Void and outliers stay what they are."""
        lookup = [*new_labels, OUTLIER, VOID]  # As indices, -2 and -1 find themselves.
        if isinstance(self.labels, Tensor):
            return replace(self, labels=torch.tensor(lookup)[self.labels.long()])
        table = torch.tensor(lookup, dtype=torch.int16)
        masks = self.labels.with_readers(lambda reader: partial(_read_and_look_up, reader, table))
        identities = [digest(identity, lookup) for identity in masks.identities]
        return replace(self, labels=masks.with_values(identity=identities))


def _rows(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor.index_select(0, to_device_async(indices, tensor.device))


def _in_one_type(images: list[Tensor]) -> Tensor:
    if len({image.dtype for image in images}) > 1:
        images = [to_unit(image) for image in images]
    return torch.cat(images)


def _joined(parts: list[Any]) -> Tensor | Samples:
    if isinstance(parts[0], Tensor):
        return torch.cat(parts)
    return Samples([sample for part in parts for sample in part])


def _content(items: Tensor | Samples) -> Tensor | Sequence[str]:
    return items if isinstance(items, Tensor) else items.identities


def _read_and_look_up(reader: SourceReader, lookup: Tensor, source: Any) -> Tensor:
    return torch.from_numpy(lookup.numpy().take(reader(source).numpy()))
