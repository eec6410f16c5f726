"""What each format of segmentation labels gives, and how its classes are named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ovnni.core.errors import OvnniError, check_choice, check_number
from ovnni.core.labels import VOID
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.formats.binary_masks import settled_coding
from ovnni.data.formats.class_table import ClassRow, read_class_table
from ovnni.data.formats.layout import role_of
from ovnni.data.formats.masks import Colour, MaskCoding, Pair, split_of_pairs
from ovnni.data.images.listing import normalised_name
from ovnni.data.split import Split

TABLES = ("classes.csv", "class_dict.csv", "classes.txt", "class_names.txt", "labels.txt")
VOID_NAMES = ("void", "unlabelled", "unlabeled", "ignore", "ignored", "__ignore__")
USUAL_VOID = 255
MAX_EMPTY_SHARE = 0.5
Classes = str | Sequence[str] | Mapping[str, int] | None
Void = int | Sequence[int] | str | None


@dataclass(frozen=True)
class Request:
    """The user's folder and settings."""

    top: Path
    classes: Classes = None
    void: Void = "auto"
    background: str = "auto"
    empty_images: str = "auto"
    excluded: Sequence[Path] = ()
    usual_classes: Sequence[ClassRow] = ()
    """For masks that come with no table."""
    findings: Findings = field(default_factory=Findings)


@dataclass(frozen=True)
class Masked:
    classes: list[str]
    splits: dict[str, Split]
    stored_as: dict[int, str] = field(default_factory=dict)
    """Each label's values or colours."""
    doubts: dict[int, str] = field(default_factory=dict)
    rows: Sequence[ClassRow] = ()
    background: str | None = None
    """How the pixels outside all objects were read, in a format that has such pixels."""


def keeps_empty_images(request: Request, empty: Mapping[Path, bool], total: int) -> bool:
    """An image without objects may show none, or may not be labelled yet. `empty` holds for each
    such image whether the export says that it was labelled."""
    check_choice("dataset.empty_images", request.empty_images, ["auto", "keep", "skip"])
    found = f"{len(empty):,} of {total:,} images have no object: {some_of(list(empty))}."
    unexplained = sum(not is_finished for is_finished in empty.values())
    if request.empty_images == "auto" and unexplained > MAX_EMPTY_SHARE * total:
        request.findings.problems.append(
            f"{found} If they show none, set dataset.empty_images=keep. If they are not labelled "
            "yet, set dataset.empty_images=skip."
        )
    elif empty:
        fate = "skipped" if request.empty_images == "skip" else "taken to show none"
        request.findings.notes.append(f"{found} They are {fate} (dataset.empty_images).")
    return request.empty_images != "skip"


def from_mask_files(
    request: Request, pairs: Mapping[str, Sequence[Pair]], rows: list[ClassRow]
) -> Masked:
    if request.void == "auto":
        void: Sequence[int] = [USUAL_VOID]
    else:
        void = request.void if isinstance(request.void, list | tuple) else [request.void]  # type: ignore[list-item]
        void = [value for value in void if value is not None]
        for value in void:
            check_number("dataset.void", value, whole=True)
    names, coding = mask_coding(rows, void)
    masks = [mask for listed in pairs.values() for _, mask in listed]
    void_is_chosen = request.void != "auto" and USUAL_VOID in void
    coding = settled_coding(coding, masks, request.findings, void_is_chosen=void_is_chosen)
    splits = {role: split_of_pairs(listed, coding) for role, listed in pairs.items()}
    doubts = {names.index(row.name): row.doubt for row in rows if row.doubt and row.name in names}
    return Masked(names, splits, _stored_as(coding), doubts, rows)


def class_rows(request: Request, top: Path | None = None) -> list[ClassRow] | None:
    """From `dataset.classes`, or else from a table at the top."""
    classes, top = request.classes, top or request.top
    if isinstance(classes, Mapping):
        for name, value in classes.items():
            check_number(f"dataset.classes is {{name: value}}, so '{name}'", value, whole=True)
        return [ClassRow(normalised_name(str(name)), value) for name, value in classes.items()]
    if classes is not None and not isinstance(classes, str | Path):
        return [ClassRow(normalised_name(str(name))) for name in classes]
    tables = [Path(classes).expanduser(), top / classes] if classes else [top / t for t in TABLES]
    if not classes and role_of(top.resolve().name) and not request.usual_classes:
        tables += [top.resolve().parent / name for name in TABLES]  # One split of a data set.
    if table := next(filter(Path.is_file, tables), None):
        return read_class_table(table)
    if classes:
        raise OvnniError(f"There is no class table {classes}.")
    return list(request.usual_classes) or None


def class_names(names: Sequence[str]) -> list[str]:
    """Each once, less those that mean unlabelled."""
    return list(dict.fromkeys(name for name in names if name.lower() not in VOID_NAMES))


def label_of(name: str, classes: Sequence[str]) -> int:
    return classes.index(name) if name in classes else VOID


def mask_coding(rows: list[ClassRow], void: Sequence[int] | None) -> tuple[list[str], MaskCoding]:
    """Rows with only a name count from 0. Rows that share a name are one class."""
    if all(row.value is not None for row in rows):
        rows = sorted(rows, key=lambda row: row.value or 0)
    elif rows[0].name == "__ignore__" and not rows[0].colour:
        rows = rows[1:]  # labelme counts it as -1, and stores that as 255.
    names = class_names([row.name for row in rows])
    values: dict[int, int] = {}
    colours: dict[Colour, int] = {}
    for position, row in enumerate(rows):
        label = label_of(row.name, names)
        value = position if row.value is None else row.value
        if values.setdefault(value, label) != label:
            raise OvnniError(f"The class '{row.name}' has the value {value}, as another does.")
        if row.colour and colours.setdefault(row.colour, label) != label:
            raise OvnniError(
                f"The class '{row.name}' has the colour {row.colour}, as another does."
            )
    if colours and rows[0].value is None:
        return names, MaskCoding(colours=colours)  # The rows' order says nothing about the masks.
    return names, MaskCoding(dict.fromkeys(void or [], VOID) | values, colours)


def _stored_as(coding: MaskCoding) -> dict[int, str]:
    texts = {}
    for label in {*coding.values.values(), *coding.colours.values()}:
        values = sorted(value for value, meant in coding.values.items() if meant == label)
        is_range = len(values) > 3 and values[-1] - values[0] == len(values) - 1
        parts = [f"{values[0]} to {values[-1]}"] if is_range else list(map(str, values))
        parts += [f"#{bytes(rgb).hex()}" for rgb, meant in coding.colours.items() if meant == label]
        texts[label] = ", ".join(parts if len(parts) <= 4 else [*parts[:3], "..."])
    return texts
