"""What the user's `folder` and `masks` data sets have in common: split and outlier folders."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ovnni.data.checks import Findings
from ovnni.data.images import (
    contents,
    find_images,
    image_files,
    is_image,
    normalised_name,
    subfolders,
)
from ovnni.data.split import Split
from ovnni.errors import OvnniError

SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
OutlierFolders = str | Sequence[str] | Mapping[str, str] | None


def named_folder(parent: Path, names: Collection[str]) -> Path | None:
    """The subfolder that has one of these lower-case names, in any case."""
    found = [folder for folder in subfolders(parent) if folder.name.lower() in names]
    if len(found) > 1:
        raise OvnniError(f"{found[0]} and {found[1]} have the same role. Keep one of them.")
    return found[0] if found else None


def split_folders(root: Path, outliers: Collection[Path] = ()) -> dict[str, Path]:
    """The splits that `root` has. Without a train folder, all of it is one to be divided."""
    found = {split: named_folder(root, names) for split, names in SPLIT_NAMES.items()}
    splits = {split: folder for split, folder in found.items() if folder}
    others = [folder for folder in subfolders(root) if folder.resolve() not in outliers]
    # Beside 'bus' and 'car', and with images right in it, 'train' is a class.
    if "train" in splits and (
        len(splits) > 1 or len(others) == 1 or not any(map(is_image, contents(splits["train"])))
    ):
        return splits
    roles = [re.search(r"(?<![a-z])(train|val|test)", folder.name.lower()) for folder in others]
    if all(roles) and {role[1] for role in roles if role} > {"train"}:
        names = ", ".join(folder.name for folder in others)
        raise OvnniError(f"In {root}, {names} look like splits. Name them train, val and test.")
    return {"train": root}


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


def outlier_splits(
    folders: Mapping[str, Path], findings: Findings, development: bool
) -> dict[str, Split]:
    if development and folders:
        findings.notes.append(
            "dataset.outliers are test data, so tuning leaves them unread. Use dataset.held_out."
        )
        return {}
    return {
        name: Split.of_outliers(image_files(find_images(folder, findings.notes)))
        for name, folder in folders.items()
    }
