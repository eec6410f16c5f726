"""`dataset=folder`: the user's images, in a folder for each class or labelled by a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import torch

from ovnni.core.errors import OvnniError
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.class_names import in_class_order, is_untagged
from ovnni.data.corpus import Corpus
from ovnni.data.formats.label_table import find_label_tables, read_label_tables
from ovnni.data.formats.layout import (
    HELD_BACK_NAMES,
    SPLIT_NAMES,
    OutlierFolders,
    by_role,
    images_and_masks,
    outlier_folders,
    own_corpus,
    role_of,
    unplaced_error,
)
from ovnni.data.formats.stray_masks import is_mask_folder, without_masks
from ovnni.data.images.listing import (
    contents,
    find_images,
    has_images,
    is_image,
    normalised_name,
    subfolders,
)
from ovnni.data.samples import image_files
from ovnni.data.split import Split

Files = dict[str, dict[str, list[Path]]]
"""By split, and then by class."""


def load(
    root: str,
    outliers: OutlierFolders = None,
    labels: str | None = None,
    group: str | None = None,
    near_copies: bool = True,
    development: bool = False,
) -> Corpus:
    top, findings = Path(str(root)).expanduser(), Findings()
    if top.is_file():
        top, labels = top.parent, top.name
    outlier_sets = outlier_folders(outliers)
    excluded = {folder.resolve() for folder in outlier_sets.values()}
    groups: dict[Path, str] = {}
    if tables := find_label_tables(top, labels):
        files, groups = read_label_tables(
            tables, top, excluded, findings, overrules_folders=bool(labels)
        )
    else:
        parents = _split_folders(top, excluded, findings)
        files = {role: _by_class(parent, excluded, findings) for role, parent in parents.items()}
        if "train" in files and not files["train"]:
            raise OvnniError(
                f"{parents['train']} has no class folders. Give each class a folder of images, or "
                "label them in labels.csv, with the columns file and label."
            )
    files = _with_one_spelling(files)
    classes = in_class_order({name for by_class in files.values() for name in by_class})
    splits = {role: _split(by_class, classes).in_groups(groups) for role, by_class in files.items()}
    return own_corpus(top, classes, splits, findings, outlier_sets, group, near_copies, development)


def _split_folders(top: Path, excluded: Collection[Path], findings: Findings) -> dict[str, Path]:
    """The parents of the class folders. Without a train folder, all of `top` is to be divided."""
    folders = [folder for folder in subfolders(top) if folder.resolve() not in excluded]
    trains = [folder for folder in folders if role_of(folder.name) == "train"]
    are_held_back = bool(folders) and all(map(_is_held_back_split, folders))
    if not are_held_back and not any(_is_training_split(folder, folders) for folder in trains):
        _refuse_sibling_splits(folders)
        return {"train": top}
    parents = {role: _unwrapped(folder) for role, folder in by_role(folders).items()}
    classes = _folded_names(next(iter(parents.values())))
    for folder in folders:
        role = role_of(folder.name)
        if role is None and classes & _folded_names(_unwrapped(folder)):
            raise unplaced_error(folder)
        if role is None:
            findings.notes.append(f"Skipped {folder}: not a train, val or test folder.")
        elif role != "train" and not subfolders(parents[role]):
            findings.notes.append(f"Skipped {parents.pop(role)}: it has no class folders.")
    return parents


def _is_held_back_split(folder: Path) -> bool:
    has_only_classes = bool(subfolders(folder)) and not any(map(is_image, contents(folder)))
    return folder.name.lower() in HELD_BACK_NAMES and has_only_classes


def _is_training_split(folder: Path, siblings: Collection[Path]) -> bool:
    """Beside 'bus' and 'car', and with images of its own, 'train' is a class."""
    is_plain = folder.name.lower() in SPLIT_NAMES["train"]
    others = [sibling.name for sibling in siblings if sibling != folder]
    if any(map(is_image, contents(folder))):
        return is_plain and (not others or any(name.lower() in HELD_BACK_NAMES for name in others))
    return is_plain or not others or any(map(role_of, others))


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often gives seg_train/seg_train."""
    entries = contents(folder)
    if len(entries) == 1 and entries[0].is_dir() and subfolders(entries[0]):
        return _unwrapped(entries[0]) if role_of(entries[0].name) else folder
    return folder


def _folded_names(parent: Path) -> set[str]:
    return {normalised_name(folder.name).casefold() for folder in subfolders(parent)}


def _refuse_sibling_splits(folders: list[Path]) -> None:
    """Folders that repeat the same subfolders are sources or splits, unless those merely count
    shots or sessions within what are plainly classes."""
    inner = {folder: _folded_names(folder) for folder in folders}
    counts = Counter(name for names in inner.values() for name in names)
    repeated = sorted(name for name, count in counts.items() if count > 1)
    repeating = [folder for folder, names in inner.items() if len(names.intersection(repeated)) > 1]
    are_counters = all(re.search(r"\d", name) for name in repeated)
    are_numbered = len({re.sub(r"\d", "", folder.name) for folder in repeating}) == 1
    if len(repeating) > 1 and (are_numbered or not are_counters):
        raise OvnniError(
            f"{some_of(repeating)} hold the same subfolders, {some_of(repeated)}, so they look "
            "like splits and not like classes. Name them train, val and test. If they are "
            "classes, move them into a folder named train."
        )


def _by_class(
    parent: Path, excluded: Collection[Path], findings: Findings
) -> dict[str, list[Path]]:
    if (pair := images_and_masks(parent)) and len([*filter(has_images, subfolders(parent))]) <= 4:
        raise OvnniError(f"{pair[0]} and {pair[1]} look like images and masks. Use dataset=masks.")
    files: dict[str, list[Path]] = defaultdict(list)
    for entry in contents(parent):
        if not entry.is_dir():
            findings.notes.append(f"Skipped {entry}: not in a class folder.")
        elif is_untagged(entry.name):
            count = len(find_images(entry, []))
            findings.notes.append(f"Skipped the {count:,} images in {entry}: they have no label.")
        elif is_mask_folder(entry):
            findings.notes.append(f"Skipped {entry}: it holds masks, which are no class.")
        elif entry.resolve() not in excluded:
            images = without_masks(find_images(entry, findings.notes), entry, findings)
            files[normalised_name(entry.name).strip()] += images
    return files


def _with_one_spelling(files: Files) -> Files:
    """Cat in one split and cat in another are one class. Side by side, as letters are, they are
    two."""
    spellings: dict[str, str] = {}
    distinct = {
        name for by_class in files.values() for name in _repeated(map(str.casefold, by_class))
    }
    for by_class in files.values():
        for name in by_class:
            spellings.setdefault(name.casefold(), name)
    return {
        role: {
            name if name.casefold() in distinct else spellings[name.casefold()]: paths
            for name, paths in by_class.items()
        }
        for role, by_class in files.items()
    }


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _split(by_class: Mapping[str, list[Path]], classes: list[str]) -> Split:
    """Images come in the order of their classes' names as text, on which splits can depend."""
    names = sorted(by_class)
    paths = [path for name in names for path in by_class[name]]
    label_of = {name: label for label, name in enumerate(classes)}
    labels = [label_of[name] for name in names for _ in by_class[name]]
    return Split(image_files(paths), torch.tensor(labels, dtype=torch.int64))
