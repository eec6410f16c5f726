"""What a data set holds, by class and split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER, VOID
from ovnni.data.corpus import Corpus
from ovnni.data.split import Split


class LabelCounts(NamedTuple):
    """Of images, or of pixels."""

    outliers: int
    void: int
    by_class: list[int]

    @property
    def total(self) -> int:
        return self.outliers + self.void + sum(self.by_class)

    def of(self, label: int) -> int:
        return self.by_class[label] if label >= 0 else self.void if label == VOID else self.outliers


@dataclass(frozen=True)
class Census:
    """With the held-out classes."""

    classes: Sequence[str]
    stored_as: Mapping[int, str]
    counts: Mapping[str, LabelCounts]
    """By split."""
    group_sizes: Sequence[int]
    """Of the groups of two or more images, descending."""
    class_of: Mapping[Any, str]
    """By an image's source."""
    unused: Mapping[Any, str]
    """The sources that are in no split, each with the reason."""


def label_counts(split: Split, corpus: Corpus) -> LabelCounts:
    width = len(corpus.classes) - OUTLIER
    if isinstance(split.labels, torch.Tensor):
        totals = (split.labels.flatten().long() - OUTLIER).bincount(minlength=width)
    else:
        totals = torch.zeros(width, dtype=torch.int64)
        for source in split.sources:
            counts = corpus.findings.inspections[source].pixel_counts
            totals[: len(counts)] += torch.tensor(counts)
    outliers, void, *by_class = totals.tolist()
    return LabelCounts(outliers, void, by_class)


def census_of(corpus: Corpus, splits: Mapping[str, Split], held_out: Sequence[int] = ()) -> Census:
    """`corpus` has all its images still, and the findings of their check."""
    named = [split for split in corpus.splits.values() if not split.is_in_memory]
    class_of = {
        source: corpus.classes[label]
        for split in named
        if not split.has_masks
        for source, label in zip(split.sources, split.strata.tolist(), strict=True)
    }
    role_of = {source: role for role, split in splits.items() for source in split.sources}
    held_out_names = {corpus.classes[label] for label in held_out}
    unused = {}
    for source in (source for split in named for source in split.sources):
        if source not in role_of:
            unused[source] = "skipped"
        elif role_of[source] != "test" and class_of.get(source) in held_out_names:
            unused[source] = "held_out"
    groups = torch.cat([split.group_numbers for split in splits.values()])
    sizes = groups.unique(return_counts=True)[1]
    return Census(
        corpus.classes,
        corpus.stored_as,
        {role: label_counts(split, corpus) for role, split in splits.items()},
        sizes[sizes > 1].sort(descending=True).values.tolist(),
        class_of,
        unused,
    )


def absent_classes(census: Census, known: Sequence[int]) -> list[str]:
    absent = [census.classes[label] for label in known if not census.counts["train"].of(label)]
    if len(known) - len(absent) < 2:
        raise OvnniError(
            f"The training masks hold fewer than two known classes: none has {', '.join(absent)}. "
            "Check the classes' values, and that none of them is read as void (dataset.void)."
        )
    return [f"No training pixel has the class '{name}'." for name in absent]
