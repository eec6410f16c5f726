"""Labelled or unlabelled images as a saved model is to see them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ovnni.core.errors import OvnniError
from ovnni.core.image_set import ImageSet
from ovnni.core.labels import OUTLIER
from ovnni.core.preprocessing import Preprocessing
from ovnni.data.checks.census import census_of
from ovnni.data.checks.files import Findings, checked
from ovnni.data.class_names import UNKNOWN, plain_class_name
from ovnni.data.corpus import Corpus, DataSettings, Policy
from ovnni.data.formats import folder, mask_folder
from ovnni.data.formats.class_table import ClassRow
from ovnni.data.formats.label_table import find_label_tables
from ovnni.data.formats.layout import OutlierFolders, role_of
from ovnni.data.formats.outlines import BACKGROUND_NAMES
from ovnni.data.images.listing import find_images, subfolders, walk
from ovnni.data.plan import DataPlan
from ovnni.data.samples import Samples, image_files
from ovnni.data.split import Split
from ovnni.data.splits.assembly import usable_part
from ovnni.data.splits.groups import groups_by_pattern
from ovnni.data.splits.unseen import unseen_part
from ovnni.tasks.task import Task


def read_labelled(
    root: Path,
    outliers: OutlierFolders,
    task: Task,
    provenance: Mapping[str, Any],
    classes: Any,
    known_classes: Sequence[str],
) -> Corpus:
    """Groups, backgrounds, and masks without a class table of their own are read as the model's
    were. `classes` name the masks' classes, and `known_classes` are the model's."""
    if task.has_masks:
        usual = [
            ClassRow(name, value, colour and tuple(colour))
            for name, value, colour in provenance.get("mask_classes", [])
        ]
        void, background = (provenance.get(name, "auto") for name in ("void", "background"))
        if background == "auto":  # The model is older, or was trained on mask files.
            has_background = any(name.lower() in BACKGROUND_NAMES for name in known_classes)
            background = "class" if has_background else "void"
        empty_images = "skip" if provenance.get("empty_images") == "skip" else "keep"
        corpus = mask_folder.load(
            str(root),
            classes,
            void,
            background,
            outliers,
            usual_classes=usual,
            empty_images=empty_images,
        )
    else:
        corpus = folder.load(str(root), outliers)
    return _in_groups(corpus, root, provenance)


def names_a_class(root: Path, classes: Sequence[str]) -> bool:
    """Whether a table labels its images, or a folder in it is named for a class or for unknowns."""
    if root.is_file() or find_label_tables(root, None):
        return True
    folders = {part for path in walk(root) for part in path.relative_to(root).parent.parts}
    names = set(map(_folded, folders))
    return any(_folded(name) in names for name in [*classes, UNKNOWN])


def read_unlabelled(root: Path, name_of_class: str, provenance: Mapping[str, Any]) -> Corpus:
    """The images at any depth, all as of one class. Folders that are all named for splits are
    those."""
    findings, folders = Findings(), subfolders(root)
    roles = {role_of(path.name): path for path in folders}
    are_splits = None not in roles and len(roles) == len(folders) > 1
    splits: dict[str, Any] = {"train": _with_one_label([])}
    for role, path in (roles if are_splits else {"train": root}).items():
        splits[str(role)] = _with_one_label(find_images(path, findings.notes))
    corpus = Corpus(root.resolve().name, [name_of_class], findings=findings, **splits)
    return _in_groups(replace(corpus, policy=Policy.for_own_data()), root, provenance)


def unlabelled(root: Path, preprocessing: Preprocessing, findings: Findings) -> Split:
    """The readable images at any depth, with the label 0."""
    files = _with_one_label(find_images(root, findings.notes), preprocessing.channels)
    split = checked(files, findings, jpeg_side=preprocessing.jpeg_side)
    findings.check_depths(preprocessing.levels)
    findings.raise_problems()
    if not len(split):
        raise OvnniError(f"Found no readable image in {root}.")
    return split


def _with_one_label(paths: Sequence[Path], channels: int = 3) -> Split:
    return Split(image_files(paths, channels), torch.zeros(len(paths), dtype=torch.int64))


def _in_groups(corpus: Corpus, root: Path, provenance: Mapping[str, Any]) -> Corpus:
    if "group" not in provenance:
        return corpus
    grouped: dict[str, Any] = {
        role: split.in_groups(groups_by_pattern(provenance["group"], root, split.sources))
        for role, split in corpus.splits.items()
    }
    return replace(corpus, **grouped)


def labels_of(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Each name's label in a model with these classes, in whatever case it is spelled."""
    folded = {_folded(name): label for label, name in enumerate(classes)}
    if backgrounds := [folded[name] for name in BACKGROUND_NAMES if name in folded]:
        folded = dict.fromkeys(BACKGROUND_NAMES, backgrounds[0]) | folded
    return [
        classes.index(name) if name in classes else folded.get(_folded(name), OUTLIER)
        for name in names
    ]


def _folded(name: str) -> str:
    return plain_class_name(name).casefold()


def scoring_plan(
    corpus: Corpus,
    images: Split,
    classes: Sequence[str],
    preprocessing: Preprocessing,
    seen: Mapping[str, ImageSet],
) -> DataPlan:
    """A plan that tests on `images` of the corpus, and on its outliers. Classes that the model
    lacks are outliers too. What is `seen` is left out; each key ends "images that ..."."""
    channels, nothing = preprocessing.channels, images.emptied()
    original = replace(
        corpus,
        train=nothing,
        validation=None,
        test=_with_channels(images, channels),
        outliers={name: _with_channels(split, channels) for name, split in corpus.outliers.items()},
    )
    corpus = usable_part(original, DataSettings(), preprocessing.jpeg_side)
    corpus.findings.check_depths(preprocessing.levels)
    corpus.findings.raise_problems()
    if not corpus.test:
        raise OvnniError(f"{corpus.name} has no usable image.")
    for split in filter(None, [corpus.test, *corpus.outliers.values()]):
        if (found := split.read_images(torch.tensor([0])).shape[1]) != channels:
            raise OvnniError(f"The model takes {channels} channel(s), and the images have {found}.")

    notes: list[str] = []
    test = unseen_part(corpus.test, seen, corpus.name, notes)
    outliers = {
        name: unseen_part(split, seen, name, notes) for name, split in corpus.outliers.items()
    }
    census = census_of(replace(original, findings=corpus.findings), {"test": test})

    labels = labels_of(corpus.classes, classes)
    counts = zip(corpus.classes, labels, census.counts["test"].by_class, strict=True)
    lacking = [name for name, label, count in counts if label == OUTLIER and count]
    if lacking:
        notes.append(
            f"The model lacks these classes, so they count as unknown: {', '.join(lacking)}."
        )
    return DataPlan.for_testing(
        test.relabelled(labels),
        name=corpus.name,
        classes=tuple(classes),
        preprocessing=preprocessing,
        outliers=outliers,
        has_held_out=bool(lacking),
        settings=DataSettings(held_out=lacking),
        policy=replace(corpus.policy, is_reviewed=True),
        notes=[*notes, *corpus.findings.notes],
        census=census,
    )


def _with_channels(split: Split, channels: int) -> Split:
    def changed(reader: Any) -> Any:
        return replace(reader, channels=channels) if hasattr(reader, "channels") else reader

    if isinstance(split.images, Samples):
        return replace(split, images=split.images.with_readers(changed))
    return split
