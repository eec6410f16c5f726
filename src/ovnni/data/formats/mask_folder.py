"""The user's images and masks, paired by name."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ovnni.data.benchmark import Corpus
from ovnni.data.checks import Findings
from ovnni.data.class_table import ClassRow, read_class_table
from ovnni.data.images import find_images, normalised_name
from ovnni.data.layout import (
    SPLIT_NAMES,
    OutlierFolders,
    named_folder,
    outlier_folders,
    outlier_splits,
    split_folders,
)
from ovnni.data.masks import Colour, MaskCoding, pair_by_name, split_of_pairs
from ovnni.errors import OvnniError, check_number
from ovnni.labels import VOID

IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "annot")
MASK_SUFFIXES = ("_mask", "-mask", "_label", "_labels", "_gt", "_L", "_P")
TABLES = ("classes.csv", "class_dict.csv", "classes.txt")
VOID_NAMES = ("void", "unlabelled", "unlabeled", "ignore")

Classes = str | Sequence[str] | Mapping[str, int] | None


def load(
    root: str,
    classes: Classes = None,
    void: int | Sequence[int] | None = 255,
    outliers: OutlierFolders = None,
    development: bool = False,
) -> Corpus:
    top, findings = Path(str(root)).expanduser(), Findings()
    folders = _folders(top)
    names, coding = mask_coding(
        _class_rows(top, classes), [void] if isinstance(void, int) else void
    )
    splits = {}
    for name, (images, masks) in folders.items():
        found = (
            find_images(images, findings.notes),
            images,
            find_images(masks, findings.notes),
            masks,
        )
        splits[name] = split_of_pairs(
            pair_by_name(*found, findings.problems, MASK_SUFFIXES), coding
        )
    return Corpus(
        normalised_name(top.resolve().name),
        names,
        splits["train"],
        splits.get("validation"),
        splits.get("test"),
        outlier_splits(outlier_folders(outliers), findings, development),
        findings=findings,
    )


def _folders(top: Path) -> dict[str, tuple[Path, Path]]:
    """Each split's images and masks: images/[SPLIT], SPLIT/images, or SPLIT beside SPLIT_masks."""
    if both := _images_and_masks(top):
        images, masks = map(split_folders, both)
        if images.keys() != masks.keys():
            raise OvnniError(f"{both[0]} and {both[1]} do not have the same split folders.")
        return {split: (images[split], masks[split]) for split in images}
    found = {}
    for split, names in SPLIT_NAMES.items():
        if folder := named_folder(top, names):
            siblings = [
                f"{n}{gap}{kind}" for n in names for gap in ("", "_") for kind in MASK_FOLDERS
            ]
            beside = named_folder(top, siblings)
            if not (pair := _images_and_masks(folder) or (beside and (folder, beside))):
                raise OvnniError(
                    f"Found no masks for {folder}. Give it images/ and masks/ folders."
                )
            found[split] = pair
    if "train" not in found:
        raise OvnniError(f"{top} needs images/ and masks/ folders, or train/ with those inside.")
    return found


def _images_and_masks(parent: Path) -> tuple[Path, Path] | None:
    images, masks = named_folder(parent, IMAGE_FOLDERS), named_folder(parent, MASK_FOLDERS)
    return (images, masks) if images and masks else None


def _class_rows(top: Path, classes: Classes) -> list[ClassRow]:
    if isinstance(classes, Mapping):
        for name, value in classes.items():
            check_number(f"dataset.classes is {{name: value}}, so '{name}'", value, whole=True)
        return [ClassRow(normalised_name(str(name)), value) for name, value in classes.items()]
    if classes is not None and not isinstance(classes, str | Path):
        return [ClassRow(normalised_name(str(name))) for name in classes]
    places = [Path(classes).expanduser(), top / classes] if classes else [top / t for t in TABLES]
    if table := next(filter(Path.is_file, places), None):
        return read_class_table(table)
    raise OvnniError(
        f"There is no class table {places[0]}. Write one, or name the classes in the order of "
        "their mask values: dataset.classes=[background,cat,dog]."
    )


def mask_coding(rows: list[ClassRow], void: Sequence[int] | None) -> tuple[list[str], MaskCoding]:
    """Rows with only a name count from 0. Rows that share a name are one class."""
    if all(row.value is not None for row in rows):
        rows = sorted(rows, key=lambda row: row.value or 0)
    names = list(dict.fromkeys(row.name for row in rows if row.name.lower() not in VOID_NAMES))
    values: dict[int, int] = {}
    colours: dict[Colour, int] = {}
    for place, row in enumerate(rows):
        label = names.index(row.name) if row.name in names else VOID
        value = place if row.value is None else row.value
        if values.setdefault(value, label) != label:
            raise OvnniError(f"The class '{row.name}' has the value {value}, as another does.")
        if row.colour and colours.setdefault(row.colour, label) != label:
            raise OvnniError(
                f"The class '{row.name}' has the colour {row.colour}, as another does."
            )
    if colours and rows[0].value is None:
        return names, MaskCoding(colours=colours)  # The rows' order says nothing about the masks.
    return names, MaskCoding(dict.fromkeys(void or [], VOID) | values, colours)
