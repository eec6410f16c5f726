"""From a corpus to a data plan: check, group, split, and hold classes out."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from math import ceil, sqrt
from statistics import median

import torch

from ovnni.core.errors import OvnniError, check_choice
from ovnni.core.labels import OUTLIER
from ovnni.core.preprocessing import PIXEL_SCALES, Preprocessing
from ovnni.data.checks.census import Census, absent_classes, census_of
from ovnni.data.checks.files import Findings, checked, some_of
from ovnni.data.checks.fitness import (
    check_doubtful_classes,
    check_outliers,
    check_sizes,
    note_turned_images,
)
from ovnni.data.checks.near_copies import Thumbnails
from ovnni.data.class_names import UNKNOWN, unknown_labels
from ovnni.data.corpus import Corpus, DataSettings
from ovnni.data.images.listing import normalised_name
from ovnni.data.plan import HELD_OUT, DataPlan
from ovnni.data.split import Split
from ovnni.data.splits.drawing import Splits, four_splits, indices_by_class
from ovnni.data.splits.groups import each_on_its_own, with_groups, without_copies

PATCH = 14
"""DINOv2's. For a network with larger patches, a run rounds the sides again."""
MAX_ASPECT = 8


def held_out_indices(classes: Sequence[str], held_out: Sequence[str] | str | None) -> list[int]:
    """Accepts one name as well as a list, and the numbers that a config makes of names like 7."""
    if held_out is None:
        return []
    names = held_out if isinstance(held_out, list | tuple) else [held_out]
    texts = [normalised_name(str(name)) for name in names]
    for text in texts:
        check_choice("class in dataset.held_out", text, classes)
    return sorted({classes.index(text) for text in texts})


def assemble(corpus: Corpus, settings: DataSettings) -> DataPlan:
    chosen = held_out_indices(corpus.classes, settings.held_out)
    unknown = unknown_labels(corpus.classes)
    held_out = sorted({*chosen, *unknown})
    known = [index for index in range(len(corpus.classes)) if index not in held_out]
    _check_trainable(corpus, known)
    if settings.unlabelled == "negative" and not corpus.train.has_masks:
        raise OvnniError("dataset.unlabelled=negative is about pixels, so it needs masks.")
    if HELD_OUT in corpus.outliers:
        raise OvnniError(f"The name '{HELD_OUT}' is reserved. Give that outlier set another.")

    original, has_test = corpus, corpus.test is not None
    corpus = usable_part(corpus, settings, _jpeg_side(corpus, settings))
    if not corpus.findings.faults:  # Or it would only count the files that were just refused.
        check_sizes(corpus, known, has_test, settings.development)
        check_doubtful_classes(corpus)
    check_outliers(corpus, known)
    note_turned_images(corpus)
    corpus.findings.raise_problems()

    if has_test and settings.development:
        corpus = replace(corpus, test=corpus.train.emptied())
    splits = four_splits(corpus, settings)
    _check_drawn(splits)
    new_labels = [known.index(j) if j in known else OUTLIER for j in range(len(corpus.classes))]
    train, validation, calibration, test = (split.relabelled(new_labels) for split in splits)
    train = train.of_known_classes()
    preprocessing = _preprocessing(corpus, train, settings)
    census = census_of(replace(original, findings=corpus.findings), splits._asdict(), held_out)
    tests_unknowns = any(map(census.counts["test"].of, unknown))
    return DataPlan(
        name=corpus.name,
        classes=tuple(corpus.classes[index] for index in known),
        preprocessing=preprocessing,
        train=train,
        validation=validation.of_known_classes(),
        calibration=calibration.of_known_classes(),
        test=test,
        outliers=corpus.outliers,
        has_held_out=bool(chosen) or tests_unknowns or corpus.has_outlier_labels,
        outlier_families=corpus.outlier_families,
        settings=replace(settings, held_out=[corpus.classes[index] for index in held_out]),
        policy=corpus.policy,
        notes=[
            *_notes_on_unknowns(census, unknown, train.has_masks),
            *corpus.findings.notes,
            *absent_classes(census, known),
        ],
        census=census,
        provenance=corpus.provenance,
    )


def _check_trainable(corpus: Corpus, known: Sequence[int]) -> None:
    if len(known) >= 2 and len(corpus.train):
        return
    corpus.findings.raise_problems()
    if len(known) >= 2 or (not len(corpus.train) and len(corpus.splits) > 1):
        raise OvnniError(
            f"{corpus.name} has no training images. Add a split named train, or give it to "
            "`ovnni evaluate`."
        )
    besides = f", since '{UNKNOWN}' is never one" if unknown_labels(corpus.classes) else ""
    raise OvnniError(
        f"At least two known classes are needed; {corpus.name} has {len(known)}{besides}."
    )


def _notes_on_unknowns(census: Census, unknown: Sequence[int], has_masks: bool) -> list[str]:
    unit = "pixels" if has_masks else "images"
    return [
        f"'{census.classes[label]}' is never a known class, so its {unit} do not train. Those in "
        f"the test split ({census.counts['test'].of(label):,}) count as unknowns."
        for label in unknown
    ]


def _check_drawn(splits: Splits) -> None:
    for role in ("calibration", "test"):
        if not len(getattr(splits, role)):
            raise OvnniError(
                f"No group of related images can be spared for the {role} split: each is needed "
                "to train some class. Add images of other objects."
            )


def usable_part(corpus: Corpus, settings: DataSettings, jpeg_side: int | None) -> Corpus:
    """Less unreadable files and copies, and with the groups of related images."""
    findings = corpus.findings.copy()
    with closing(Thumbnails()) as thumbnails:
        compared = thumbnails if corpus.policy.finds_near_copies else None

        def usable(split: Split | None, thumbnails: Thumbnails | None = compared) -> Split | None:
            if split is None:
                return None
            return checked(_thinned(split, settings.limit), findings, thumbnails, jpeg_side)

        corpus = replace(
            corpus,
            test=None if settings.development else usable(corpus.test),
            outliers={name: usable(split, None) for name, split in corpus.outliers.items()},  # type: ignore[misc]
            validation=usable(corpus.validation),
            train=usable(corpus.train),  # type: ignore[arg-type]
            findings=findings,
        )
        corpus = without_copies(corpus)
        if corpus.policy.groups_related_images:
            return with_groups(corpus, compared)
        return each_on_its_own(corpus)


def _jpeg_side(corpus: Corpus, settings: DataSettings) -> int | None:
    """Twice the input's side, which leaves the resize enough to average."""
    if not corpus.policy.reduces_jpegs or settings.size is None:
        return None
    return 2 * (settings.size if isinstance(settings.size, int) else max(settings.size))


def _first_shape(split: Split, findings: Findings) -> Sequence[int]:
    inspection = findings.inspections.get(split.sources[0])
    return inspection.shape if inspection else split.read_images(torch.tensor([0])).shape[1:]


def _thinned(split: Split, limit: int | None) -> Split:
    if limit is None or len(split) <= limit:
        return split
    strata = indices_by_class(split)
    quota = max(4, ceil(limit / len(strata)))
    kept = [rows[torch.linspace(0, len(rows) - 1, min(quota, len(rows))).long()] for rows in strata]
    return split[torch.cat(kept).sort().values]


def _preprocessing(corpus: Corpus, train: Split, settings: DataSettings) -> Preprocessing:
    channels, *size = _first_shape(corpus.train, corpus.findings)
    for other in filter(None, [corpus.validation, corpus.test, *corpus.outliers.values()]):
        if (others := _first_shape(other, corpus.findings)[0]) != channels:
            raise OvnniError(f"Training images have {channels} channel(s), and others {others}.")
    mean, deviation = PIXEL_SCALES[settings.pixels]
    if len(mean) not in (1, channels):
        raise OvnniError(f"dataset.pixels={settings.pixels} needs colour images.")
    if isinstance(settings.size, int):
        inspections = filter(None, map(corpus.findings.inspections.get, train.sources))
        aspect = median(
            [found.shape[2] / found.shape[1] for found in inspections] or [size[1] / size[0]]
        )
        height, width = _in_shape(settings.size, aspect)
    else:
        height, width = settings.size or size
    return Preprocessing(
        channels,
        (height, width),
        mean,
        deviation,
        _levels(train, corpus.findings),
        jpeg_side=_jpeg_side(corpus, settings),
    )


def _in_shape(side: int, aspect: float) -> tuple[int, int]:
    """In whole patches, with about the area of a square of that side."""
    stretch = sqrt(min(max(aspect, 1 / MAX_ASPECT), MAX_ASPECT))
    rows, columns = round(side / stretch / PATCH), round(side * stretch / PATCH)
    return PATCH * max(1, rows), PATCH * max(1, columns)


def _levels(train: Split, findings: Findings) -> tuple[int, int] | None:
    """One range for all images of more than 8 bits, since how bright an image is can be signal: all
    levels of their bit depth if they use a fair part of it, and else only those that they use."""
    inspections = filter(None, map(findings.inspections.get, train.sources))
    ranges = [found.levels for found in inspections if found.levels]
    if not ranges:
        if deep := [source for source, found in findings.inspections.items() if found.levels]:
            raise OvnniError(
                "No training image has more than 8 bits, so there is no range for those that do: "
                f"{some_of(deep)}."
            )
        return None
    black, white = min(low for low, _ in ranges), max(high for _, high in ranges)
    full = 2 ** max(8, white.bit_length()) - 1
    if black >= 0 and (full == 255 or white - black >= full / 4):
        black, white = 0, full
    findings.notes.append(
        f"Images of more than 8 bits are read with {black} as black and {white} as white."
    )
    return black, white
