"""Images with their labels, in memory or read on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ovnni.core.digests import digest
from ovnni.core.labels import OUTLIER, VOID, resize_labels
from ovnni.core.preprocessing import Preprocessing, to_unit
from ovnni.core.transfer import to_device_async
from ovnni.data.images.reading import ImageReader


@dataclass(frozen=True)
class Lazy:
    """Tensors that `read` makes from `sources`, which are usually paths."""

    read: Callable[[Any], Tensor]
    sources: Sequence[Any]
    digests: Sequence[str] = ()
    """Of each tensor, once checked."""

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, indices: Tensor) -> Self:
        chosen = indices.tolist()
        digests = [self.digests[index] for index in chosen] if self.digests else ()
        return replace(self, sources=[self.sources[index] for index in chosen], digests=digests)


def image_files(paths: list[Path], channels: int = 3, *, ignore_alpha: bool = False) -> Lazy:
    return Lazy(ImageReader(channels, ignore_alpha), paths)


@dataclass(frozen=True, eq=False)
class Split:
    images: Tensor | Lazy
    """Each (C, H, W): uint8, wider integers, or floats from 0 to 1."""
    labels: Tensor | Lazy
    """Each a scalar, or a mask (H, W)."""
    groups: Tensor | None = None
    """(N,): related images share a number. None if all stand alone."""

    @classmethod
    def of_outliers(cls, images: Tensor | Lazy) -> Self:
        return cls(images, torch.full((len(images),), OUTLIER))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, indices: Tensor) -> Self:
        groups = None if self.groups is None else self.groups[indices]
        return type(self)(self.images[indices], self.labels[indices], groups)

    @classmethod
    def joined(cls, parts: Sequence["Split"]) -> Self:
        """Of parts of one split."""
        images, labels = (
            _joined([getattr(p, name) for p in parts]) for name in ("images", "labels")
        )
        has_groups = parts[0].groups is not None
        return cls(
            images, labels, torch.cat([p.group_numbers for p in parts]) if has_groups else None
        )

    @property
    def sources(self) -> Sequence[Any]:
        """Where each image comes from, which is usually a path."""
        return self.images.sources if isinstance(self.images, Lazy) else range(len(self))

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
        return isinstance(self.labels, Lazy) or self.labels.ndim == 3

    @cached_property
    def identities(self) -> Sequence[str]:
        """A digest of each image's pixels, whatever its name, split or position."""
        if isinstance(self.images, Lazy):
            return self.images.digests
        return [digest(image) for image in self.images]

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
        read, sources = self.images.read, self.images[indices].sources
        if not preprocessing:
            return _in_one_type([read(source)[None] for source in sources])
        if isinstance(read, ImageReader):
            read = partial(read, jpeg_side=preprocessing.jpeg_side)
        images = []
        for source in sources:
            image = preprocessing.in_8_bits(read(source)[None])
            is_compact = image.nbytes <= 4 * prod(preprocessing.shape)
            images.append(image if is_compact else preprocessing.resize(image))
        if len({(image.shape, image.dtype) for image in images}) > 1:
            images = [preprocessing.resize(image) for image in images]
        return _in_one_type(images)

    def read_truth(self, indices: Tensor) -> Tensor | list[Tensor]:
        """Labels (B,), or masks at their own sizes."""
        labels = self.labels[indices]
        return labels if isinstance(labels, Tensor) else list(map(labels.read, labels.sources))

    def read_labels(self, indices: Tensor, size: Sequence[int]) -> Tensor:
        """(B,), or masks (B, *size)."""
        if isinstance(self.labels, Tensor):
            labels = _rows(self.labels, indices)
            return resize_labels(labels, size) if self.has_masks else labels
        read, sources = self.labels.read, self.labels[indices].sources
        return torch.cat([resize_labels(read(source)[None], size) for source in sources])

    def relabelled(self, new_labels: Sequence[int]) -> Self:
        """Class j becomes `new_labels[j]`. Void and outliers stay what they are."""
        lookup = [*new_labels, OUTLIER, VOID]  # As indices, -2 and -1 find themselves.
        if isinstance(self.labels, Tensor):
            return replace(self, labels=torch.tensor(lookup)[self.labels.long()])
        read = partial(_read_and_look_up, self.labels.read, torch.tensor(lookup, dtype=torch.int16))
        digests = [digest(each, lookup) for each in self.labels.digests]
        return replace(self, labels=Lazy(read, self.labels.sources, digests))


def _rows(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor.index_select(0, to_device_async(indices, tensor.device))


def _in_one_type(images: list[Tensor]) -> Tensor:
    if len({image.dtype for image in images}) > 1:
        images = [to_unit(image) for image in images]
    return torch.cat(images)


def _joined(parts: Sequence[Any]) -> Tensor | Lazy:
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts))
    sources = [source for part in parts for source in part.sources]
    return Lazy(parts[0].read, sources, [each for part in parts for each in part.digests])


def _content(items: Tensor | Lazy) -> Tensor | Sequence[str]:
    return items if isinstance(items, Tensor) else items.digests


def _read_and_look_up(read: Callable[[Any], Tensor], lookup: Tensor, source: Any) -> Tensor:
    return torch.from_numpy(lookup.numpy().take(read(source).numpy()))
