"""One pass over every file before training, which finds all problems at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from ovnni.core.digests import digest
from ovnni.core.errors import FileError, OvnniError, UnreadableImageError, bullets
from ovnni.core.labels import OUTLIER
from ovnni.core.progress import progress_bar
from ovnni.core.sketches import sketch_of
from ovnni.core.threads import in_threads
from ovnni.data.checks.memory import Remembered, remembered, signature
from ovnni.data.checks.near_copies import Thumbnail, Thumbnails, thumbnail_of
from ovnni.data.images.inputs import check_depth, level_range
from ovnni.data.images.reading import ImageReader, as_tensor
from ovnni.data.samples import Sample, Samples
from ovnni.data.split import Split

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Inspection:
    """What reading one sample showed."""

    image_digest: str
    shape: tuple[int, int, int]
    was_turned: bool
    thumbnail: Thumbnail | None
    sketch: bytes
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

    def check_depths(self, levels: tuple[int, int] | None) -> None:
        """Finds the images that a model of those levels would misread."""
        for source, found in self.inspections.items():
            try:
                check_depth(source, found.levels, levels)
            except FileError as fault:
                self.faults.append(fault)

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


def in_threads_with_bar(
    work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    yield from progress_bar(in_threads(work, items), title, len(items))


def checked(
    split: Split,
    findings: Findings,
    thumbnails: Thumbnails | None = None,
    jpeg_side: int | None = None,
) -> Split:
    """The samples that can be read, with the digests of their decoded content."""
    if isinstance(split.images, Tensor):
        return split
    kept, inspections = [], []
    # Stamps come first, so that an edit during the check is noticed too.
    images = split.images.stamped()
    labels = split.labels.stamped() if isinstance(split.labels, Samples) else split.labels
    columns = [samples for samples in (split.images, split.labels) if isinstance(samples, Samples)]
    signatures = {
        key: signature(reader) for samples in columns for key, reader in samples.readers.items()
    }

    def inspect(index: int) -> Inspection | OvnniError:
        samples = [column.items[index] for column in columns]
        readers = [signatures[id(sample.reader)] for sample in samples]
        return _inspect(samples, thumbnails, jpeg_side, f"{readers}{jpeg_side}{bool(thumbnails)}")

    outcomes = in_threads_with_bar(inspect, range(len(split)), "Checking files")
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
            findings.inspections[split.sources[index]] = outcome
    usable = torch.tensor(kept, dtype=torch.int64)
    images, labels = images[usable], labels[usable]
    if isinstance(labels, Samples):
        labels = labels.with_values(identity=[found.mask_digest for found in inspections])
    images = images.with_values(
        identity=[found.image_digest for found in inspections],
        sketch=[found.sketch for found in inspections],
    )
    return Split(images, labels)


def _inspect(
    samples: Sequence[Sample], thumbnails: Thumbnails | None, jpeg_side: int | None, reading: str
) -> Inspection | OvnniError:
    """`samples` are an image, and its mask if it has one."""
    examine = partial(_examine, jpeg_side, bool(thumbnails), *samples)
    try:
        stored, small = remembered(reading, [sample.source for sample in samples], examine)
    except OvnniError as error:
        error.__cause__ = error.__context__ = None  # Their frames keep the decoded image alive.
        return error.with_traceback(None)
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    thumbnail = thumbnails.add(small, values["shape"][1:]) if thumbnails and small else None
    return Inspection(thumbnail=thumbnail, sketch=sketch_of(small), **values)


def _examine(
    jpeg_side: int | None, needs_thumbnail: bool, sample: Sample, mask_sample: Sample | None = None
) -> Remembered:
    """The fields of an `Inspection`, and a thumbnail."""
    if isinstance(sample.reader, ImageReader):
        decoded = sample.reader.decode(sample.source, jpeg_side)
        image, size, was_turned = as_tensor(decoded.pixels), decoded.full_size, decoded.was_turned
    else:
        image = sample.read()
        size, was_turned = (image.shape[1], image.shape[2]), False
    values = {
        "image_digest": digest(image),
        "shape": (len(image), *size),
        "was_turned": was_turned,
        "levels": level_range(image.numpy()) if image.dtype == torch.int32 else None,
    }
    if mask_sample:
        mask = mask_sample.read()
        if size != mask.shape:
            turned = " once it is turned as its EXIF tag says" if was_turned else ""
            raise OvnniError(
                f"The mask {mask_sample.source} is {mask.shape[1]}x{mask.shape[0]}, but its image "
                f"{sample.source} is {size[1]}x{size[0]}{turned}."
            )
        values["mask_digest"] = digest(mask)
        values["pixel_counts"] = (mask.flatten() - OUTLIER).bincount().tolist()
    return values, thumbnail_of(image) if needs_thumbnail else b""
