"""What a data set holds, by class and split."""

from collections.abc import Sequence

import torch

from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER
from ovnni.data.plan import Census, Corpus, DataPlan
from ovnni.data.split import Lazy, Split
from ovnni.data.splits.drawing import Splits


def label_counts(split: Split, corpus: Corpus) -> torch.Tensor:
    """Images or pixels: of outliers, of void, and then of each class."""
    width = len(corpus.classes) - OUTLIER
    if isinstance(split.labels, torch.Tensor):
        return (split.labels.flatten().long() - OUTLIER).bincount(minlength=width)
    totals = torch.zeros(width, dtype=torch.int64)
    for source in split.sources:
        counts = corpus.findings.inspections[source].pixel_counts
        totals[: len(counts)] += torch.tensor(counts)
    return totals


def census_of(corpus: Corpus, splits: Splits, original: Corpus, held_out: Sequence[int]) -> Census:
    """`original` is the corpus before any image was left out."""
    named = [split for split in original.splits.values() if isinstance(split.images, Lazy)]
    class_of = {
        source: corpus.classes[label]
        for split in named
        if not split.has_masks
        for source, label in zip(split.sources, split.strata.tolist(), strict=True)
    }
    used = {source for split in splits for source in split.sources}
    unused = {
        source: "skipped" for split in named for source in split.sources if source not in used
    }
    held_out_names = {corpus.classes[label] for label in held_out}
    for source in (source for split in splits[:3] for source in split.sources):
        if class_of.get(source) in held_out_names:
            unused[source] = "held_out"
    sizes = torch.cat([split.group_numbers.unique(return_counts=True)[1] for split in splits])
    counts = {
        role: label_counts(split, corpus).tolist() for role, split in splits._asdict().items()
    }
    return Census(
        corpus.classes,
        corpus.stored_as,
        counts,
        group_sizes=sizes[sizes > 1].sort(descending=True).values.tolist(),
        is_users=corpus.is_users,
        class_of=class_of,
        unused=unused,
        provenance=corpus.provenance,
    )


def absent_classes(benchmark: DataPlan) -> list[str]:
    assert benchmark.census
    in_training = zip(
        benchmark.census.classes, benchmark.census.counts["train"][-OUTLIER:], strict=True
    )
    counts = {name: count for name, count in in_training if name in benchmark.classes}
    absent = [name for name, count in counts.items() if not count]
    if len(counts) - len(absent) < 2:
        raise OvnniError(
            f"The training masks hold fewer than two known classes: none has {', '.join(absent)}. "
            "Check the classes' values, and that none of them is read as void (dataset.void)."
        )
    return [f"No training pixel has the class '{name}'." for name in absent]
