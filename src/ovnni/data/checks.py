"""One pass over every file before training, which finds all problems at once."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import torch
from torch import Tensor

from ovnni.data.images import Decoded, ImageReader
from ovnni.data.near_copies import Thumbnail, Thumbnails
from ovnni.data.split import Lazy, Split
from ovnni.errors import FileError, OvnniError, UnreadableImageError, bullets
from ovnni.files import digest
from ovnni.labels import OUTLIER
from ovnni.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")
STRAY_PIXELS = 0.001
"""This share of an image's darkest and brightest pixels says nothing about its range."""


@dataclass(frozen=True, slots=True)
class Inspection:
    """What reading one sample showed."""

    image_digest: str
    aspect: float
    """Width over height."""
    was_turned: bool
    thumbnail: Thumbnail | None
    levels: tuple[int, int] | None
    """The darkest and the brightest level, of an image with more than 8 bits."""
    mask_digest: str = ""
    pixel_counts: tuple[int, ...] = ()
    """Of outliers, of void, and then of each class up to the last that occurs."""


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    """These stop the run."""
    notes: list[str] = field(default_factory=list)
    """These were dealt with, and go into the report."""
    inspections: dict[Any, Inspection] = field(default_factory=dict)
    """By the image's source."""
    faults: list[FileError] = field(default_factory=list)
    """Problems of single files, which are told together where they are of one kind."""

    def copy(self) -> "Findings":
        return Findings([*self.problems], [*self.notes], {**self.inspections}, [*self.faults])

    def raise_problems(self) -> None:
        by_kind = defaultdict(list)
        for fault in self.faults:
            by_kind[fault.remedy or fault.cause].append(fault)
        problems = [*(_told_together(faults) for faults in by_kind.values()), *self.problems]
        if problems:
            notes = f"\nAlso found:\n{bullets(self.notes)}" if self.notes else ""
            raise OvnniError(f"The data cannot be used:\n{bullets(problems, 100)}{notes}")


def _told_together(faults: Sequence[FileError]) -> str:
    first, *others = faults
    if not others:
        return str(first)
    return f"{first} Likewise {some_of([fault.path for fault in others])}."


def some_of(items: Sequence[object], most: int = 3) -> str:
    listed = ", ".join(map(str, items[:most]))
    return f"{listed} and {len(items) - most:,} more" if len(items) > most else listed


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    with ThreadPool(min(16, os.cpu_count() or 1)) as pool:
        yield from progress_bar(pool.imap(work, items, chunksize=16), title, len(items))


def checked(split: Split, findings: Findings, thumbnails: Thumbnails | None = None) -> Split:
    """The samples that can be read, with the digests of their decoded content."""
    if isinstance(split.images, Tensor):
        return split
    kept, inspections = [], []
    outcomes = in_threads(partial(_inspect, split, thumbnails), range(len(split)), "Checking files")
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, UnreadableImageError):
            findings.notes.append(f"Skipped: {outcome}")
        elif isinstance(outcome, FileError):
            findings.faults.append(outcome)
        elif isinstance(outcome, OvnniError):
            findings.problems.append(str(outcome))
        else:
            kept.append(index)
            inspections.append(outcome)
            findings.inspections[split.images.sources[index]] = outcome
    chosen = torch.tensor(kept, dtype=torch.int64)
    images = replace(split.images[chosen], digests=[each.image_digest for each in inspections])
    labels = split.labels[chosen]
    if isinstance(labels, Lazy):
        labels = replace(labels, digests=[each.mask_digest for each in inspections])
    return Split(images, labels)


def _inspect(split: Split, thumbnails: Thumbnails | None, index: int) -> Inspection | OvnniError:
    images, masks = split.images, split.labels
    assert isinstance(images, Lazy)
    source = images.sources[index]
    try:
        if isinstance(images.read, ImageReader):
            decoded = images.read.decode(source)
        else:
            decoded = Decoded(images.read(source), was_turned=False, has_transparency=False)
        mask = masks.read(masks.sources[index]) if isinstance(masks, Lazy) else None
    except OvnniError as error:
        error.__cause__ = error.__context__ = None  # Their frames keep the decoded image alive.
        return error.with_traceback(None)
    image = decoded.pixels
    thumbnail = thumbnails.add(image) if thumbnails else None
    inspection = Inspection(
        digest(image),
        image.shape[2] / image.shape[1],
        decoded.was_turned,
        thumbnail,
        _levels(image),
    )
    if mask is None:
        return inspection
    assert isinstance(masks, Lazy)
    if image.shape[1:] != mask.shape:
        turned = " once it is turned as its EXIF tag says" if decoded.was_turned else ""
        return OvnniError(
            f"The mask {masks.sources[index]} is {mask.shape[1]}x{mask.shape[0]}, but its image "
            f"{source} is {image.shape[2]}x{image.shape[1]}{turned}."
        )
    counts = (mask.flatten() - OUTLIER).bincount()
    return replace(inspection, mask_digest=digest(mask), pixel_counts=tuple(counts.tolist()))


def _levels(image: Tensor) -> tuple[int, int] | None:
    if image.dtype != torch.int32:
        return None
    values = image.flatten()[:: 1 + image.numel() // 2**18].sort().values
    strays = int(STRAY_PIXELS * len(values))
    return int(values[strays]), int(values[-1 - strays])
