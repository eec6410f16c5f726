"""A trunk's features, cached for each image whatever its split.

Images that were computed together share a shard: a file of their features, and beside it a list of
their identities.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.digests import digest
from ovnni.core.files import atomic_write, write_json
from ovnni.core.member import Member
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.progress import Progress
from ovnni.data.samples import DatasetReader, Samples
from ovnni.data.split import Split
from ovnni.store.members import Store

MAX_CACHED_POSITIONS = 2048
"""Larger feature maps are thinned to this for training, and computed afresh for evaluation."""


def cached_grid(grid: Sequence[int]) -> list[int]:
    stride = ceil((prod(grid) / MAX_CACHED_POSITIONS) ** 0.5)
    return [max(1, side // stride) for side in grid]


@dataclass(frozen=True)
class Features:
    """A split's features, mapped from the files. Each image's are (..., D), with channels last."""

    shards: list[Tensor]
    shard_of_image: Tensor
    row_of_image: Tensor

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.shards[0].shape[1:-1])

    def of_images(self, images: Tensor) -> Tensor:
        """(B, D, ...)."""
        return self._gathered(self.shards, images, self.row_of_image[images]).movedim(-1, 1)

    def at(self, cells: Tensor) -> Tensor:
        """(B, D). `cells` count through the positions of the first image, then the second's."""
        positions = prod(self.grid)
        images = cells // positions
        rows = self.row_of_image[images] * positions + cells % positions
        return self._gathered([shard.flatten(0, -2) for shard in self.shards], images, rows)

    def _gathered(self, shards: list[Tensor], images: Tensor, rows: Tensor) -> Tensor:
        if len(shards) == 1:
            return shards[0].index_select(0, rows).float()
        gathered = torch.empty(len(rows), *shards[0].shape[1:])
        homes = self.shard_of_image[images]
        for shard in homes.unique().tolist():
            gathered[homes == shard] = shards[shard].index_select(0, rows[homes == shard]).float()
        return gathered


@dataclass
class FeatureCache:
    """The features of one trunk, on images that are prepared in one way."""

    store: Store
    trunk: Member
    preprocessing: Preprocessing
    progress: Progress
    _homes: dict[str, tuple[Path, int]] = field(default_factory=dict)
    """Each image's shard and row, for the shards that are open."""
    _open: dict[Path, Tensor] = field(default_factory=dict)

    def features(self, split: Split, compute: Callable[[Split], Iterable[Tensor]]) -> Features:
        """`compute` gives the features (B, D, ...) of the images that no shard holds."""
        identities = _cache_keys(split)
        self._open_shards_that_hold(identities)
        missing = [index for index, key in enumerate(identities) if key not in self._homes]
        if missing:
            self._add_shard(split[torch.tensor(missing)], compute)
        paths, rows = zip(*(self._homes[key] for key in identities), strict=True)
        numbers = {path: number for number, path in enumerate(dict.fromkeys(paths))}
        return Features(
            [self._open[path] for path in numbers],
            torch.tensor([numbers[path] for path in paths]),
            torch.tensor(rows),
        )

    @cached_property
    def _trunk_keys(self) -> list[str]:
        """Features belong to the weights that made them."""
        return list(filter(None, [self.trunk.key, self.store.weights_digest(self.trunk)]))

    @property
    def _list_suffix(self) -> str:
        return f".{digest(*self._trunk_keys, self.preprocessing.for_keys)}.images"

    def _open_shards_that_hold(self, identities: Sequence[str]) -> None:
        wanted = set(identities) - self._homes.keys()
        for listing in self.store.files("features", f"*{self._list_suffix}"):
            if not wanted:
                return
            held = _read_listing(listing)
            if wanted.isdisjoint(held):
                continue
            path = listing.with_name(listing.name.removesuffix(self._list_suffix) + ".features")
            if self._is_whole(path, len(held)):
                self._map(path, held)
                wanted -= set(held)

    def _add_shard(self, split: Split, compute: Callable[[Split], Iterable[Tensor]]) -> None:
        identities, size = _cache_keys(split), self.preprocessing.size
        images = split.images_digest(size) if split.is_in_memory else digest(identities, size)
        key = digest(*self._trunk_keys, images, self.preprocessing.for_keys)
        path = self.store.root / "features" / f"{key}.features"
        listing = {"images": identities, "checksum": digest(identities)}
        if self._is_whole(path, len(split)):
            with suppress(OSError):  # A read-only store still serves what it has.
                write_json(path.with_name(key + self._list_suffix), listing)
        else:
            with self.store.locked([key]):
                if not self._is_whole(path, len(split)):
                    if path.exists():
                        self.progress.note(
                            f"The cached features {path} are damaged, and are computed again."
                        )
                    _write_shard(path, compute(split), self._dtype)
                write_json(path.with_name(key + self._list_suffix), listing)
        self._map(path, identities)

    @property
    def _dtype(self) -> np.dtype:
        """Maps are large, and where they are computed in bf16, half precision loses nothing."""
        options = self.trunk.blueprint.architecture.options
        return np.dtype("<f2" if options.get("dense") and options.get("mixed_precision") else "<f4")

    def _shape(self, images: int) -> tuple[int, ...]:
        width, *grid = self.trunk.feature_shape
        return (images, *cached_grid(grid), width)

    def _map(self, path: Path, identities: Sequence[str]) -> None:
        shape = self._shape(len(identities))
        self._open[path] = torch.from_numpy(np.memmap(path, self._dtype, "c", shape=shape))
        for row, identity in enumerate(identities):
            self._homes.setdefault(identity, (path, row))

    def _is_whole(self, path: Path, images: int) -> bool:
        left, checksum = self._dtype.itemsize * prod(self._shape(images)), 0
        if not path.exists() or path.stat().st_size != left + 4:
            return False
        with path.open("rb") as file:
            while content := file.read(min(left, 2**22)):
                checksum = zlib.crc32(content, checksum)
                left -= len(content)
            return file.read() == checksum.to_bytes(4)


def _cache_keys(split: Split) -> list[str]:
    """Under the plain identities of a Dataset's items, 0.2.0 may have left others' features."""
    if not isinstance(split.images, Samples):
        return list(split.identities)
    return [
        f"{sample.identity}-item" if isinstance(sample.reader, DatasetReader) else sample.identity
        for sample in split.images
    ]


def _read_listing(path: Path) -> list[str]:
    """Nothing, if it is damaged or gone."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        listing = json.loads(path.read_bytes())
        if digest(listing["images"]) == listing["checksum"]:
            return listing["images"]
    return []


def _write_shard(path: Path, batches: Iterable[Tensor], dtype: np.dtype) -> None:
    checksum = 0
    with atomic_write(path) as file:
        for maps in batches:
            if maps.ndim == 4:
                maps = F.interpolate(maps, cached_grid(maps.shape[2:]), mode="nearest-exact")
            content = maps.movedim(1, -1).cpu().numpy().astype(dtype).tobytes()
            checksum = zlib.crc32(content, checksum)
            file.write(content)
        file.write(checksum.to_bytes(4))
