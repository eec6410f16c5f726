"""What the user's `folder` and `masks` data sets have in common: split and outlier folders."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ovnni.core.errors import OvnniError, bullets
from ovnni.data.checks.files import Findings
from ovnni.data.corpus import Corpus, Policy
from ovnni.data.images.listing import find_images, normalised_name, subfolders
from ovnni.data.samples import image_files
from ovnni.data.split import Split
from ovnni.data.splits.groups import groups_by_pattern, path_below

SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
HELD_BACK_NAMES = (*SPLIT_NAMES["validation"], *SPLIT_NAMES["test"])
IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "annot")
MASK_SUFFIXES = ("_mask", "-mask", "_label", "_labels", "_gt", "_L", "_P")
ROBOFLOW_TABLE = "_classes.csv"
OutlierFolders = str | Sequence[str] | Mapping[str, str] | None


def role_of(name: str) -> str | None:
    """The split that a name such as seg_train, TestSet or val2017 speaks of."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    words |= {re.sub(r"(set|data|images)$", "", word) for word in words}
    roles = [role for role, names in SPLIT_NAMES.items() if words.intersection(names)]
    return roles[0] if len(roles) == 1 else None


def by_role(paths: Iterable[Path]) -> dict[str, Path]:
    """Those whose names speak of a split, in the order train, validation, test."""
    named: dict[str, Path] = {}
    for path in paths:
        role = role_of(path.name)
        if role and named.setdefault(role, path) != path:
            raise OvnniError(f"{named[role]} and {path} have the same role. Keep one of them.")
    return {role: named[role] for role in SPLIT_NAMES if role in named}


def folders_by_split(top: Path, images: Iterable[Path]) -> dict[str, list[Path]]:
    """The folders at any depth that are named for a split and hold some of the images."""
    parents = {parent.relative_to(top) for parent in {image.parent for image in images}}
    folders = {top / folder for parent in parents for folder in [parent, *parent.parents][:-1]}
    return {
        role: sorted(folder for folder in folders if role_of(folder.name) == role)
        for role in SPLIT_NAMES
    }


def named_folder(parent: Path, names: Collection[str]) -> Path | None:
    """The subfolder that has one of these lower-case names, in any case."""
    matches = [folder for folder in subfolders(parent) if folder.name.lower() in names]
    if len(matches) > 1:
        raise OvnniError(f"{matches[0]} and {matches[1]} have the same role. Keep one of them.")
    return matches[0] if matches else None


def images_and_masks(parent: Path) -> tuple[Path, Path] | None:
    images, masks = named_folder(parent, IMAGE_FOLDERS), named_folder(parent, MASK_FOLDERS)
    return (images, masks) if images and masks else None


def roboflow_tables(top: Path) -> list[Path]:
    """One for each split folder, or that of `top` if it is a split itself."""
    folders = [folder for folder in subfolders(top) if role_of(folder.name)] or [top]
    return list(filter(Path.is_file, (folder / ROBOFLOW_TABLE for folder in folders)))


def unplaced_error(folder: Path) -> OvnniError:
    return OvnniError(
        f"{folder} holds labelled images, but is not named for a split. Name it train, val or "
        "test, or move it out of the data set."
    )


def outlier_folders(outliers: OutlierFolders) -> dict[str, Path]:
    """From one path, a list of paths, or a mapping from names to paths."""
    if isinstance(outliers, Mapping):
        return {str(name): Path(path).expanduser() for name, path in outliers.items()}
    listed = [outliers] if isinstance(outliers, str | Path) else outliers or []
    paths = [Path(path).expanduser() for path in listed]
    named = {normalised_name(path.resolve().name): path for path in paths}
    if len(named) < len(paths):
        raise OvnniError("Outlier folders share a name. Use dataset.outliers='{a: DIR, b: DIR}'.")
    return named


def own_corpus(
    root: Path,
    classes: Sequence[str],
    splits: Mapping[str, Split],
    findings: Findings,
    outliers: Mapping[str, Path],
    group: str | None,
    near_copies: bool,
    development: bool,
    provenance: Mapping[str, Any] | None = None,
    **details: Any,
) -> Corpus:
    if not splits:
        findings.raise_problems()
        raise OvnniError(f"{root} has no labelled image.\n{bullets(findings.notes)}".strip())
    if "train" not in splits:  # Such data can still evaluate or calibrate a model.
        splits = {"train": next(iter(splits.values())).emptied(), **splits}
    if development and outliers:
        findings.notes.append(
            "dataset.outliers are test data, so tuning leaves them unread. Use dataset.held_out."
        )
        outliers = {}
    if group is not None:
        paths = [path for split in splits.values() for path in split.sources]
        names = groups_by_pattern(group, root, paths)
        if paths and not names:
            example = path_below(paths[-1], root)
            raise OvnniError(f"dataset.group='{group}' matches no path. They look like {example}.")
        splits = {role: split.in_groups(names) for role, split in splits.items()}
    return Corpus(
        normalised_name(root.resolve().name),
        classes,
        splits["train"],
        splits.get("validation"),
        splits.get("test"),
        {
            name: Split.of_outliers(image_files(find_images(folder, findings.notes)))
            for name, folder in outliers.items()
        },
        findings=findings,
        policy=Policy.for_own_data(near_copies),
        provenance={**(provenance or {}), **({} if group is None else {"group": str(group)})},
        **details,
    )
