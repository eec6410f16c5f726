"""From a corpus to a benchmark: check, split, and hold classes out."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import torch
from torch import Tensor

from ovnni.data.benchmark import HELD_OUT, Benchmark, Corpus, DataSettings
from ovnni.data.checks import checked, remember_images, without_copies
from ovnni.data.images import normalised_name
from ovnni.data.split import Split
from ovnni.errors import OvnniError, check_choice
from ovnni.labels import OUTLIER, is_known
from ovnni.preprocessing import PIXEL_SCALES, Preprocessing
from ovnni.seeds import generator

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.2
"""Of the training images, half of it for calibration, and at most MAX_VALIDATION images."""
MAX_VALIDATION = 5000


def held_out_indices(classes: Sequence[str], held_out: Sequence[str] | str | None) -> list[int]:
    """Accepts one name as well as a list, and the numbers that a config makes of names like 7."""
    names = held_out if isinstance(held_out, list | tuple) else [held_out] * (held_out is not None)
    texts = [normalised_name(str(name)) for name in names]
    for text in texts:
        check_choice("class in dataset.held_out", text, classes)
    return sorted({classes.index(text) for text in texts})


def assemble(corpus: Corpus, settings: DataSettings) -> Benchmark:
    held_out = held_out_indices(corpus.classes, settings.held_out)
    known = [index for index in range(len(corpus.classes)) if index not in held_out]
    if len(known) < 2:
        raise OvnniError(f"At least two known classes are needed; {corpus.name} has {len(known)}.")
    if settings.unlabelled == "negative" and not corpus.train.has_masks:
        raise OvnniError("dataset.unlabelled=negative is about pixels, so it needs masks.")
    if HELD_OUT in corpus.outliers:
        raise OvnniError(f"The name '{HELD_OUT}' is reserved. Give that outlier set another.")

    corpus = _usable_part(corpus, settings)
    _check_sizes(corpus, known)
    _check_outliers(corpus, known)
    corpus.findings.raise_problems()

    first = corpus.train.read_images(torch.tensor([0]))
    test_side = [] if settings.development else [corpus.test]
    for other in filter(None, [corpus.validation, *test_side, *corpus.outliers.values()]):
        if (channels := other.read_images(torch.tensor([0])).shape[1]) != first.shape[1]:
            raise OvnniError(
                f"Training images have {first.shape[1]} channel(s), and others {channels}."
            )
    height, width = settings.size or first.shape[2:]
    preprocessing = Preprocessing(first.shape[1], (height, width), *PIXEL_SCALES[settings.pixels])
    if len(preprocessing.mean) not in (1, preprocessing.channels):
        raise OvnniError(f"dataset.pixels={settings.pixels} needs colour images.")

    new_labels = [known.index(j) if j in known else OUTLIER for j in range(len(corpus.classes))]
    train, validation, calibration, test = (
        split.relabelled(new_labels) for split in _four_splits(corpus, settings)
    )
    benchmark = Benchmark(
        corpus.name,
        tuple(corpus.classes[index] for index in known),
        _known_images(train),
        _known_images(validation),
        _known_images(calibration),
        test,
        corpus.outliers,
        preprocessing,
        replace(settings, held_out=[corpus.classes[index] for index in held_out]),
        has_held_out=bool(held_out) or corpus.has_outlier_labels,
    )
    benchmark.notes.extend([*corpus.findings.notes, *_absent_classes(benchmark)])
    return benchmark


def _usable_part(corpus: Corpus, settings: DataSettings) -> Corpus:
    """Less unreadable files, and less the training side's copies of any other image."""
    findings, limit = corpus.findings, settings.limit
    test = corpus.test and (
        corpus.test if settings.development else checked(_thinned(corpus.test, limit), findings)
    )
    outliers = {
        name: checked(_thinned(split, limit), findings) for name, split in corpus.outliers.items()
    }
    seen: dict[str, object] = {}
    for split in [test] * (not settings.development) + list(outliers.values()):
        if split:
            remember_images(split, seen)
    validation = corpus.validation and (
        without_copies(checked(_thinned(corpus.validation, limit), findings), seen, findings)
    )
    train = without_copies(checked(_thinned(corpus.train, limit), findings), seen, findings)
    return replace(corpus, train=train, validation=validation, test=test, outliers=outliers)


def _strata(split: Split) -> list[Tensor]:
    """The indices of each class. Masks form one stratum."""
    if split.has_masks:
        return [torch.arange(len(split))]
    labels = torch.as_tensor(split.labels)
    return list(labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist()))


def _thinned(split: Split, limit: int | None) -> Split:
    if limit is None or len(split) <= limit:
        return split
    strata = _strata(split)
    each = max(4, ceil(limit / len(strata)))
    kept = [s[torch.linspace(0, len(s) - 1, min(each, len(s))).long()] for s in strata]
    return split[torch.cat(kept).sort().values]


def _check_sizes(corpus: Corpus, known: list[int]) -> None:
    findings = corpus.findings
    needed = 1 + (corpus.test is None) + 2 * (corpus.validation is None)
    if corpus.train.has_masks:
        counts = {"The data set": len(corpus.train)}
    else:
        per_class = torch.as_tensor(corpus.train.labels).bincount(minlength=len(corpus.classes))
        counts = {f"The class '{corpus.classes[j]}'": int(per_class[j]) for j in known}
    findings.problems += [
        f"{what} has {count} usable training images; splitting it needs at least {needed}."
        + " If it is meant as outliers, name it in dataset.held_out." * (not corpus.train.has_masks)
        for what, count in counts.items()
        if count < needed
    ]
    others = {"validation split": corpus.validation, "test split": corpus.test}
    others |= {f"outlier set '{name}'": split for name, split in corpus.outliers.items()}
    for name, split in others.items():
        least = 2 if split is corpus.validation else 1
        if split is not None and len(split) < least:
            findings.problems.append(
                f"The {name} has {len(split)} usable images; it needs {least}."
            )


def _check_outliers(corpus: Corpus, known: list[int]) -> None:
    seen: dict[str, object] = {}
    if corpus.test:
        is_known_class = torch.ones(len(corpus.test), dtype=torch.bool)
        if not corpus.test.has_masks:
            is_known_class = torch.isin(torch.as_tensor(corpus.test.labels), torch.tensor(known))
        remember_images(corpus.test[is_known_class.nonzero()[:, 0]], seen)
    for split in corpus.outliers.values():
        theirs: dict[str, object] = {}
        remember_images(split, theirs)
        corpus.findings.problems += [
            f"The outlier {theirs[content]} is the same image as the known {seen[content]}."
            for content in theirs
            if content in seen
        ]


def _four_splits(corpus: Corpus, settings: DataSettings) -> tuple[Split, Split, Split, Split]:
    train, validation, test = corpus.train, corpus.validation, corpus.test
    if test is None:
        test, train = _divided(train, TEST_SHARE, 1, settings.split_seed)
    if validation is None:
        share = min(VALIDATION_SHARE, MAX_VALIDATION / len(train))
        validation, train = _divided(train, share, 2, settings.split_seed)
    alternating = torch.cat(_shuffled(validation, settings.split_seed))
    halves = [validation[alternating[start::2].sort().values] for start in (0, 1)]
    return train, halves[0], halves[1], validation if settings.development else test


def _shuffled(split: Split, seed: int) -> list[Tensor]:
    order = generator("split", seed)
    return [each[torch.randperm(len(each), generator=order)] for each in _strata(split)]


def _divided(split: Split, share: float, at_least: int, seed: int) -> tuple[Split, Split]:
    """A seeded `share` of each class, and the rest."""
    taken = torch.zeros(len(split), dtype=torch.bool)
    for stratum in _shuffled(split, seed):
        taken[stratum[: max(at_least, round(share * len(stratum)))]] = True
    return split[taken.nonzero()[:, 0]], split[(~taken).nonzero()[:, 0]]


def _known_images(split: Split) -> Split:
    """Held-out images leave altogether: even with no loss they would move BatchNorm."""
    return (
        split if split.has_masks else split[is_known(torch.as_tensor(split.labels)).nonzero()[:, 0]]
    )


def _absent_classes(benchmark: Benchmark) -> list[str]:
    counts = dict(zip(benchmark.classes, benchmark.class_counts.tolist(), strict=True))
    absent = [name for name, count in counts.items() if not count]
    if len(counts) - len(absent) < 2:
        raise OvnniError(
            f"The training masks hold fewer than two known classes: none has {', '.join(absent)}. "
            "Check the classes' values, and that none of them is read as void (dataset.void)."
        )
    return [f"No training pixel has the class '{name}'." for name in absent]
