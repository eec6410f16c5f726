"""Pascal VOC's segmentation layout, in which CVAT and labelme also export their masks."""

from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.data.formats.class_table import ClassRow
from ovnni.data.formats.layout import SPLIT_NAMES, role_of
from ovnni.data.formats.masked import Masked, Request, class_rows, from_mask_files
from ovnni.data.formats.masks import Colour, Pair, name_within, pair_by_name
from ovnni.data.formats.text_table import read_text
from ovnni.data.images.listing import contents, find_images, normalised_name

CLASSES = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair"),
    *("cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
]
BORDER = 255
MASK_FOLDERS = ("SegmentationClassPNG", "SegmentationClass")
"""Older versions of labelme keep arrays in the second, and their pictures in the first."""


def read(request: Request) -> Masked | None:
    tops = [
        request.top,
        *sorted(request.top.glob("VOC*")),
        *sorted(request.top.glob("VOCdevkit/*")),
    ]
    folders = [top / name for top in tops for name in MASK_FOLDERS if (top / name).is_dir()]
    if not folders:
        return None
    top, findings = folders[0].parent, request.findings
    if any(folder.parent != top for folder in folders):
        raise OvnniError(f"{request.top} holds several data sets. Name one, such as {top}.")
    if not (top / "JPEGImages").is_dir():
        raise OvnniError(f"{top} has no JPEGImages folder. Export it again, with the images.")

    masks = find_images(folders[0], findings.notes)
    names = {name_within(mask, folders[0]) for mask in masks}
    images = find_images(top / "JPEGImages", findings.notes)
    labelled = [image for image in images if name_within(image, top / "JPEGImages") in names]
    if len(labelled) < len(images):  # VOC keeps the images of all its tasks in one folder.
        findings.notes.append(f"Skipped {len(images) - len(labelled):,} images that have no mask.")
    pairs = pair_by_name(labelled, top / "JPEGImages", masks, folders[0], findings.problems)
    return from_mask_files(request, _by_split(top, pairs, request), _class_rows(top, request))


def _by_split(top: Path, pairs: list[Pair], request: Request) -> dict[str, list[Pair]]:
    folder, roles = top / "ImageSets/Segmentation", {}
    lists = [path for path in contents(folder) if path.suffix == ".txt"] if folder.is_dir() else []
    for (
        role
    ) in SPLIT_NAMES:  # An image in two lists goes to the side that is further from training.
        for path in lists:
            if role_of(path.stem) == role:
                for line in read_text(path).splitlines():
                    roles[normalised_name(line.strip().strip('"'))] = role
    splits: dict[str, list[Pair]] = {role: [] for role in SPLIT_NAMES}
    for image, mask in pairs:
        listed_as = roles.get(name_within(image, top / "JPEGImages")) or roles.get(image.name)
        if listed_as is None and "train" in roles.values():
            request.findings.notes.append(f"Skipped {image}: in none of the lists in {folder}.")
        else:
            splits[listed_as or "train"].append((image, mask))
    return {role: listed for role, listed in splits.items() if listed}


def _class_rows(top: Path, request: Request) -> list[ClassRow]:
    if request.classes is None and (top / "labelmap.txt").is_file():
        return _read_label_map(top / "labelmap.txt")
    if rows := class_rows(request, top):
        return rows
    request.findings.notes.append(
        "There is no labelmap.txt or class table, so the classes are those of Pascal VOC."
    )
    rows = [ClassRow(name, value, colour_of(value)) for value, name in enumerate(CLASSES)]
    return [*rows, ClassRow("void", BORDER, colour_of(BORDER))]


def _read_label_map(path: Path) -> list[ClassRow]:
    """CVAT's lines of name:r,g,b:parts:actions. A grey mask holds the numbers of those lines."""
    rows: list[ClassRow] = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, *fields = (part.strip() for part in line.rsplit(":", 3))
        levels = [level.strip() for level in fields[0].split(",")] if fields and fields[0] else []
        is_colour = len(levels) == 3 and all(n.isdecimal() and int(n) < 256 for n in levels)
        if not name or not fields or (levels and not is_colour):
            raise OvnniError(f"{path}, line {number}: expected a line like cat:128,0,0::")
        red, green, blue = map(int, levels) if levels else colour_of(len(rows))
        rows.append(ClassRow(normalised_name(name), len(rows), (red, green, blue)))
    if not rows:
        raise OvnniError(f"{path} lists no class.")
    if len(rows) < BORDER and all(row.colour != colour_of(BORDER) for row in rows):
        rows.append(ClassRow("void", BORDER, colour_of(BORDER)))
    return rows


def colour_of(value: int) -> Colour:
    """VOC deals a value's bits out to red, green and blue, from their highest bit down."""
    red, green, blue = (
        sum((value >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(8))
        for channel in range(3)
    )
    return red, green, blue
