"""One pass over every file before training, which finds all problems at once."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import torch
from torch import Tensor

from ovnni.data.images import UnreadableImageError
from ovnni.data.split import Lazy, Split
from ovnni.errors import OvnniError, bullets
from ovnni.files import digest
from ovnni.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    """These stop the run."""
    notes: list[str] = field(default_factory=list)
    """These were dealt with, and go into the report."""

    def raise_problems(self) -> None:
        if self.problems:
            notes = f"\nAlso found:\n{bullets(self.notes)}" if self.notes else ""
            raise OvnniError(f"The data cannot be used:\n{bullets(self.problems, 100)}{notes}")


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    with ThreadPool(min(16, os.cpu_count() or 1)) as pool:
        results = pool.imap(work, items, chunksize=16)
        yield from progress_bar(results, title, len(items))


def checked(split: Split, findings: Findings) -> Split:
    """The samples that can be read, with the digests of their decoded content."""
    if isinstance(split.images, Tensor):
        return split
    kept, digests = [], []
    outcomes = in_threads(partial(_inspect, split), range(len(split)), "Checking files")
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, UnreadableImageError):
            findings.notes.append(f"Skipped: {outcome}")
        elif isinstance(outcome, OvnniError):
            findings.problems.append(str(outcome))
        else:
            kept.append(index)
            digests.append(outcome)
    split = split[torch.tensor(kept, dtype=torch.int64)]
    images, labels = (
        replace(items, digests=[pair[side] for pair in digests])
        if isinstance(items, Lazy)
        else items
        for side, items in enumerate([split.images, split.labels])
    )
    return Split(images, labels)


def _inspect(split: Split, index: int) -> tuple[str, str] | OvnniError:
    images, masks = split.images, split.labels
    assert isinstance(images, Lazy)
    try:
        image = images.read(images.sources[index])
        if isinstance(masks, Tensor):
            return digest(image), ""
        mask = masks.read(masks.sources[index])
    except OvnniError as error:
        return type(error)(str(error))  # A copy, which does not keep the decoded image alive.
    if image.shape[1:] != mask.shape:
        return OvnniError(
            f"The mask {masks.sources[index]} is {mask.shape[1]}x{mask.shape[0]}, but its image "
            f"{images.sources[index]} is {image.shape[2]}x{image.shape[1]}."
        )
    return digest(image), digest(mask)


def remember_images(split: Split, seen: dict[str, object]) -> None:
    if isinstance(split.images, Lazy) and split.images.digests:
        seen.update(zip(split.images.digests, split.images.sources, strict=True))


def without_copies(split: Split, seen: dict[str, object], findings: Findings) -> Split:
    """Drops images already `seen`, so that none can be on both sides of a later split."""
    if isinstance(split.images, Tensor):
        return split
    kept = []
    for index, content in enumerate(split.images.digests):
        source = split.images.sources[index]
        if content in seen:
            findings.notes.append(f"Skipped {source}: the same image as {seen[content]}.")
        else:
            seen[content] = source
            kept.append(index)
    return split[torch.tensor(kept, dtype=torch.int64)]
