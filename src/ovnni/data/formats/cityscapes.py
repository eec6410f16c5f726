"""Cityscapes (Cordts et al.), as published or as CVAT exports it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.data.checks.files import some_of
from ovnni.data.corpus import Corpus
from ovnni.data.formats.bdd import CLASSES
from ovnni.data.formats.binary_masks import BLACK
from ovnni.data.formats.class_table import ClassRow
from ovnni.data.formats.layout import role_of
from ovnni.data.formats.masked import Masked, Request, from_mask_files, keeps_empty_images, label_of
from ovnni.data.formats.masks import Pair, name_within
from ovnni.data.formats.text_table import read_text
from ovnni.data.images.decoding import upright_size
from ovnni.data.images.listing import find_images, normalised_name, subfolders, walk
from ovnni.data.samples import Samples, image_files
from ovnni.data.split import Split

LABEL_IDS = (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33)
"""Of the 19 evaluated classes, which BDD shares. The other values below 34 are void."""


def load(root: str) -> Corpus:
    """The public data set, whose validation split serves as the test split."""
    request = Request(Path(root).expanduser())
    masked = read(request) if request.top.is_dir() else None
    request.findings.raise_problems()
    if not masked or masked.splits.keys() != {"train", "test"}:
        raise OvnniError(
            f"Cityscapes is not in {request.top}. It needs registration at cityscapes-dataset.com. "
            "Put its gtFine and leftImg8bit folders there, or set dataset.root."
        )
    train, test = masked.splits["train"], masked.splits["test"]
    return Corpus("cityscapes", masked.classes, train, test=test, findings=request.findings)


def read(request: Request) -> Masked | None:
    top, findings = request.top, request.findings
    if not (top / "gtFine").is_dir():
        return None
    images = next(filter(Path.is_dir, [top / "leftImg8bit", top / "imgsFine/leftImg8bit"]), None)
    if not images:
        raise OvnniError(f"{top} has gtFine but no leftImg8bit folder.")
    is_export = (top / "label_colors.txt").is_file()
    pairs: dict[str, list[Pair]] = {}
    unmasked: dict[Path, str] = {}
    for folder in subfolders(images):
        role = role_of(folder.name) or "train"
        if not is_export and role == "test":
            findings.notes.append(f"Skipped {folder}: its labels are not public.")
            continue
        if not is_export and role == "validation":
            findings.notes.append(f"{folder} serves as the test split.")
            role = "test"
        ending = "_gtFine_color.png" if is_export else "_gtFine_labelIds.png"
        masks = top / "gtFine" / folder.name
        for image, mask in _pairs(folder, masks, ending, request):
            if mask.is_file():
                pairs.setdefault(role, []).append((image, mask))
            elif is_export:
                unmasked[image] = role
            else:
                findings.problems.append(f"The image {image} has no mask {mask}.")
    if is_export:
        masked = from_mask_files(request, pairs, _read_colours(top / "label_colors.txt"))
        return _with_empty_frames(masked, unmasked, request)
    names = dict(zip(LABEL_IDS, CLASSES, strict=True))
    return from_mask_files(request, pairs, [ClassRow(names.get(i, "void"), i) for i in range(34)])


def _with_empty_frames(masked: Masked, roles: Mapping[Path, str], request: Request) -> Masked:
    """CVAT writes no mask for a frame without objects, whose mask would be black."""
    total = len(roles) + sum(map(len, masked.splits.values()))
    if not keeps_empty_images(request, dict.fromkeys(roles, False), total):
        return masked
    black = next((row.name for row in masked.rows if row.colour == BLACK), "")
    read_blank = partial(_blank_mask, label_of(black, masked.classes))
    splits = dict(masked.splits)
    for role, split in masked.splits.items():
        images = [image for image in roles if roles[image] == role]
        splits[role] = Split.joined(
            [split, Split(image_files(images), Samples.of(read_blank, images))]
        )
    if skipped := [image for image in roles if roles[image] not in splits]:
        request.findings.notes.append(f"Skipped {some_of(skipped)}: their split has no labels.")
    return replace(masked, splits=splits)


def _blank_mask(label: int, image: Path) -> Tensor:
    return torch.full(upright_size(image), label, dtype=torch.int16)


def _pairs(images: Path, masks: Path, ending: str, request: Request) -> list[Pair]:
    """Each image with the path that its mask would have."""
    pairs = [
        (image, masks / (name_within(image, images).removesuffix("_leftImg8bit") + ending))
        for image in find_images(images, request.findings.notes)
    ]
    found = (
        {path for path in walk(masks) if path.name.endswith(ending)} if masks.is_dir() else set()
    )
    unused = found - {mask for _, mask in pairs}
    request.findings.problems += [
        f"The mask {mask} has no image in {images}." for mask in sorted(unused)
    ]
    return pairs


def _read_colours(path: Path) -> list[ClassRow]:
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip() and not line.startswith("#"):
            *levels, name = line.split(maxsplit=3)
            if len(levels) != 3 or not all(
                level.isdecimal() and float(level) < 256 for level in levels
            ):
                raise OvnniError(f"{path}, line {number}: expected a line like '128 64 128 road'.")
            red, green, blue = map(int, levels)
            rows.append(ClassRow(normalised_name(name.strip()), colour=(red, green, blue)))
    return rows
