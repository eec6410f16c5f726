"""The user's images, in a folder for each class."""

from collections.abc import Collection
from pathlib import Path

import torch

from ovnni.data.benchmark import Corpus
from ovnni.data.checks import Findings
from ovnni.data.images import contents, find_images, image_files, normalised_name, subfolders
from ovnni.data.layout import (
    OutlierFolders,
    outlier_folders,
    outlier_splits,
    split_folders,
)
from ovnni.data.split import Split
from ovnni.errors import OvnniError


def load(root: str, outliers: OutlierFolders = None, development: bool = False) -> Corpus:
    top, findings = Path(str(root)).expanduser(), Findings()
    outlier_sets = outlier_folders(outliers)
    not_classes = {folder.resolve() for folder in outlier_sets.values()}
    parents = split_folders(top, not_classes)
    if top not in parents.values():
        findings.notes += [
            f"Skipped {folder}: not a train, val or test folder."
            for folder in subfolders(top)
            if folder not in parents.values() and folder.resolve() not in not_classes
        ]

    files = {name: _by_class(parent, not_classes, findings) for name, parent in parents.items()}
    classes = sorted({name for by_class in files.values() for name in by_class})
    if not classes:
        raise OvnniError(
            f"{parents['train']} has no subfolders. Give each class a folder of images."
        )
    splits = {name: _split(by_class, classes) for name, by_class in files.items()}
    return Corpus(
        normalised_name(top.resolve().name),
        classes,
        splits["train"],
        splits.get("validation"),
        splits.get("test"),
        outlier_splits(outlier_sets, findings, development),
        findings=findings,
    )


def _by_class(
    parent: Path, not_classes: Collection[Path], findings: Findings
) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for entry in contents(parent):
        if not entry.is_dir():
            findings.notes.append(f"Skipped {entry}: not in a class folder.")
        elif entry.resolve() not in not_classes:
            files.setdefault(normalised_name(entry.name), []).extend(
                find_images(entry, findings.notes)
            )
    return files


def _split(by_class: dict[str, list[Path]], classes: list[str]) -> Split:
    paths = [path for name in classes for path in by_class.get(name, [])]
    counts = torch.tensor([len(by_class.get(name, [])) for name in classes])
    return Split(image_files(paths), torch.repeat_interleave(counts))
