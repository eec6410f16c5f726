"""Masks that lie among the photos of a classification data set."""

import re
from collections import defaultdict
from itertools import islice
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.data.checks.files import Findings
from ovnni.data.formats.layout import MASK_FOLDERS, MASK_SUFFIXES
from ovnni.data.formats.masks import read_mask_file
from ovnni.data.images.decoding import opened
from ovnni.data.images.listing import is_image, subfolders, walk

MAX_MASK_COLOURS = 32
MASK_WORDS = {*MASK_FOLDERS, "gt", "groundtruth", "truth"}
SAMPLED_IMAGES = 8
GREY_MARGIN = 16
MIN_BLACK_OR_WHITE = 0.95
"""The share of a two-class mask that stays within that margin of black or white as a JPEG."""


def is_mask_folder(folder: Path) -> bool:
    """The name is not enough, since `mask` beside `no_mask` is a class of photos."""
    if not MASK_WORDS.intersection(re.findall(r"[a-z]+", folder.name.lower())):
        return False
    return _shows_masks(folder) and not all(map(_shows_masks, subfolders(folder.parent)))


def _shows_masks(folder: Path) -> bool:
    images = list(islice(filter(is_image, walk(folder)), SAMPLED_IMAGES))
    return bool(images) and all(_is_flat(path) or _is_black_and_white(path) for path in images)


def _is_black_and_white(path: Path) -> bool:
    try:
        with opened(path) as image:
            counts = image.convert("L").histogram()
    except OvnniError:
        return False
    return sum(counts[:GREY_MARGIN] + counts[-GREY_MARGIN:]) >= MIN_BLACK_OR_WHITE * sum(counts)


def without_masks(images: list[Path], folder: Path, findings: Findings) -> list[Path]:
    """A mask is named after a photo, and has a handful of flat colours where the photo has many."""
    by_stem = defaultdict(list)
    for path in images:
        by_stem[path.stem].append(path)
    kept = []
    for path in images:
        stems = {path.stem, *(path.stem.removesuffix(suffix) for suffix in MASK_SUFFIXES)}
        in_mask_folder = path.parent != folder and path.parent.name.lower() in MASK_FOLDERS
        namesakes = [
            other
            for stem in stems
            for other in by_stem.get(stem, [])
            if other != path and (in_mask_folder or other.parent == path.parent)
        ]
        if namesakes and _is_flat(path) and not all(map(_is_flat, namesakes)):
            findings.notes.append(f"Skipped {path}: it looks like the mask of {namesakes[0]}.")
        else:
            kept.append(path)
    return kept


def _is_flat(path: Path) -> bool:
    try:
        return read_mask_file(path).convert("RGB").getcolors(MAX_MASK_COLOURS) is not None
    except OvnniError:
        return False
