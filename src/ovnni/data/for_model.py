"""Labelled or unlabelled images as a saved model is to see them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER
from ovnni.core.preprocessing import Preprocessing
from ovnni.data.checks.census import census_of
from ovnni.data.checks.files import Findings, checked
from ovnni.data.formats import folder, mask_folder
from ovnni.data.formats.class_table import ClassRow
from ovnni.data.formats.layout import OutlierFolders
from ovnni.data.images.listing import contents, find_images, subfolders
from ovnni.data.plan import Corpus, DataPlan, DataSettings
from ovnni.data.split import Split, image_files
from ovnni.data.splits.assembly import usable_part
from ovnni.data.splits.drawing import Splits


def read_labelled(
    root: Path,
    outliers: OutlierFolders,
    is_segmentation: bool,
    provenance: Mapping[str, Any],
    classes: Any,
) -> Corpus:
    """Masks without a class table of their own are read as the model's training masks were."""
    if not is_segmentation:
        return folder.load(str(root), outliers)
    usual = [
        ClassRow(name, value, colour and tuple(colour))
        for name, value, colour in provenance.get("mask_classes", [])
    ]
    void = provenance.get("void", "auto")
    background = provenance.get("background", "auto")
    return mask_folder.load(str(root), classes, void, background, outliers, usual_classes=usual)


def is_unlabelled(root: Path) -> bool:
    """Images and nothing else: no class folders, no masks and no table."""
    has_table = any(path.suffix.lower() in (".csv", ".tsv", ".json") for path in contents(root))
    return not subfolders(root) and not has_table


def unlabelled(root: Path, preprocessing: Preprocessing, findings: Findings) -> Split:
    """With the label 0."""
    paths = find_images(root, findings.notes)
    files = Split(
        image_files(paths, preprocessing.channels), torch.zeros(len(paths), dtype=torch.int64)
    )
    split = checked(files, findings, jpeg_side=preprocessing.jpeg_side)
    findings.raise_problems()
    if not len(split):
        raise OvnniError(f"Found no readable image in {root}.")
    return split


def for_scoring(corpus: Corpus, classes: Sequence[str], preprocessing: Preprocessing) -> DataPlan:
    """A benchmark with a test split alone: the corpus's own if it has one, and else all of it.
    Classes that the model lacks are outliers."""
    test = corpus.test
    if test is not None:
        corpus.findings.notes.append("Only the test split is used.")
    else:
        test = Split.joined(list(corpus.splits.values()))
    nothing = test[torch.arange(0)]
    if preprocessing.channels != 3:
        test = replace(test, images=image_files(list(test.sources), preprocessing.channels))
    original = corpus = replace(corpus, train=nothing, validation=None, test=test)
    corpus = usable_part(corpus, DataSettings(), preprocessing.jpeg_side)
    corpus.findings.raise_problems()
    if not corpus.test:
        raise OvnniError(f"{corpus.name} has no usable image.")

    folded = {name.casefold(): label for label, name in enumerate(classes)}
    labels = [
        classes.index(name) if name in classes else folded.get(name.casefold(), OUTLIER)
        for name in corpus.classes
    ]
    nothing = corpus.test[torch.arange(0)]
    census = census_of(corpus, Splits(nothing, nothing, nothing, corpus.test), original, [])
    counts = census.counts["test"][-OUTLIER:]
    lacking = [
        name
        for name, label, count in zip(corpus.classes, labels, counts, strict=True)
        if label == OUTLIER and count
    ]
    notes = list(corpus.findings.notes)
    if lacking:
        notes.insert(
            0, f"The model lacks these classes, so they count as unknown: {', '.join(lacking)}."
        )
    return DataPlan(
        corpus.name,
        tuple(classes),
        nothing,
        nothing,
        nothing,
        corpus.test.relabelled(labels),
        corpus.outliers,
        preprocessing,
        DataSettings(held_out=lacking),
        has_held_out=bool(lacking),
        notes=notes,
        census=replace(census, counts={"test": census.counts["test"]}),
    )
