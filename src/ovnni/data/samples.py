"""Images and masks that are read on demand. Each carries its own reader, so no selecting or joining
can change its pixels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.data.images.reading import ImageReader

SourceReader = Callable[[Any], Tensor]


@dataclass(frozen=True, slots=True)
class Sample:
    source: Any
    """Usually a path."""
    reader: SourceReader
    identity: str = ""
    """Once it is checked, a digest of its pixels, whatever its name, split or position."""
    groups: tuple[str, ...] = ()
    """The names of the groups that the user put it in."""
    sketch: bytes = b""
    """Where near-copies were looked for."""
    stamp: tuple[int, ...] = ()
    """Of its file, from before it was checked."""

    def read(self, jpeg_side: int | None = None) -> Tensor:
        if isinstance(self.reader, ImageReader):
            content = self.reader(self.source, jpeg_side)
        else:
            content = self.reader(self.source)
        if self.stamp and self.stamp != stamp_of(self.source):
            raise OvnniError(f"{self.source} has changed since this run read it. Start it again.")
        return content


def stamp_of(source: Any) -> tuple[int, ...]:
    """What an edit of a file changes."""
    with suppress(OSError):
        if isinstance(source, Path):
            status = source.stat()
            return status.st_size, status.st_mtime_ns
    return ()


@dataclass(frozen=True)
class Samples:
    """Indexed as a tensor is, so that a split can hold either."""

    items: Sequence[Sample]

    @classmethod
    def of(cls, reader: SourceReader, sources: Iterable[Any]) -> Self:
        return cls([Sample(source, reader) for source in sources])

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.items)

    def __getitem__(self, indices: Tensor) -> Self:
        return type(self)([self.items[index] for index in indices.tolist()])

    @cached_property
    def sources(self) -> list[Any]:
        return [sample.source for sample in self]

    @cached_property
    def identities(self) -> list[str]:
        return [sample.identity for sample in self]

    @cached_property
    def readers(self) -> dict[int, SourceReader]:
        """The distinct ones, by their id: comparing two could mean comparing whole data sets."""
        return {id(sample.reader): sample.reader for sample in self}

    def with_readers(self, change: Callable[[Any], SourceReader]) -> Self:
        changed = {key: change(reader) for key, reader in self.readers.items()}
        return type(self)([replace(sample, reader=changed[id(sample.reader)]) for sample in self])

    def with_values(self, **columns: Iterable[Any]) -> Self:
        """Each column is a field of `Sample`, with a value for each sample."""
        rows = zip(self, *columns.values(), strict=True)
        return type(self)(
            [replace(sample, **dict(zip(columns, row, strict=True))) for sample, *row in rows]
        )

    def stamped(self) -> Self:
        return self.with_values(stamp=map(stamp_of, self.sources))


class DatasetReader:
    """Reads the items of one of the user's own Datasets."""


def joins_datasets(samples: Samples) -> bool:
    return sum(isinstance(reader, DatasetReader) for reader in samples.readers.values()) > 1


def image_files(paths: Iterable[Path], channels: int = 3, *, ignore_alpha: bool = False) -> Samples:
    return Samples.of(ImageReader(channels, ignore_alpha), paths)
