"""Masks from objects' polygons and run lengths, which pycocotools draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools import mask as rle
from torch import Tensor

from ovnni.core.errors import FileError, check_choice
from ovnni.data.formats.masked import Masked, Request, class_names, label_of
from ovnni.data.images.decoding import MAX_PIXELS
from ovnni.data.samples import Samples, image_files
from ovnni.data.split import Split

DENSE_SHARE = 0.85
"""Where objects cover more of the pixels than this, the rest are gaps and not a background."""
BACKGROUND_NAMES = ("background", "_background_", "__background__")


@dataclass(frozen=True)
class Drawing:
    """The objects of one image."""

    label_file: Path
    image: Path
    size: tuple[int, int]
    """The height and width."""
    objects: Sequence[tuple[str, Any]]
    """Each one's class, and its shape as compressed run lengths."""

    def __str__(self) -> str:
        return f"in {self.label_file}"


def run_lengths(outline: Any, size: tuple[int, int]) -> Any:
    """From COCO's list of polygons, or its run lengths in either form. Raises ValueError."""
    height, width = size
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"its image must have 1 to {MAX_PIXELS:,} pixels")
    if isinstance(outline, Mapping):
        if tuple(outline["size"]) != size:
            raise ValueError("its run lengths are for an image of another size")
        if isinstance(outline["counts"], str):
            return dict(outline)
        if sum(outline["counts"]) != height * width:
            raise ValueError("its run lengths do not add up to the image")
        return rle.frPyObjects(dict(outline), height, width)
    polygons = [np.array(each, float).reshape(-1, 2) for each in outline]
    if not all((abs(each) <= 4 * max(size)).all() for each in polygons):
        raise ValueError("its points lie far outside the image")
    flat = [each.ravel().tolist() for each in polygons if len(each) >= 3]
    if not flat:
        return rle.encode(np.zeros(size, np.uint8, order="F"))
    return rle.merge(rle.frPyObjects(flat, height, width))


def from_drawings(
    request: Request, names: Sequence[str], drawings: Mapping[str, Sequence[Drawing]]
) -> Masked:
    check_choice("dataset.background", request.background, ["auto", "class", "void"])
    background = next((name for name in names if name.lower() in BACKGROUND_NAMES), None)
    covered = _covered_share(drawings.get("train", []))
    is_sparse = background is not None or covered < DENSE_SHARE
    if request.background == "class" or (request.background == "auto" and is_sparse):
        background = background or BACKGROUND_NAMES[0]
        classes, meaning = class_names([background, *names]), f"the class '{background}'"
    else:
        background, classes, meaning = "", class_names(names), "unlabelled"
    request.findings.notes.append(
        f"Objects cover {covered:.0%} of the training pixels, and the others are read as {meaning} "
        "(dataset.background)."
    )
    draw = partial(_drawn, classes, label_of(background, classes))
    splits = {
        role: Split(image_files([each.image for each in listed]), Samples.of(draw, list(listed)))
        for role, listed in drawings.items()
    }
    return Masked(classes, splits)


def _covered_share(drawings: Sequence[Drawing]) -> float:
    unions = [rle.merge([shape for _, shape in each.objects]) for each in drawings if each.objects]
    pixels = sum(each.size[0] * each.size[1] for each in drawings)
    return sum(int(rle.area(union)) for union in unions) / max(1, pixels)


def _drawn(classes: Sequence[str], background: int, drawing: Drawing) -> Tensor:
    """Where objects overlap, the smaller lies on top."""
    mask = np.full(drawing.size, background, np.int16, order="F")
    for name, shape in sorted(drawing.objects, key=lambda each: -int(rle.area(each[1]))):
        try:
            mask[rle.decode(shape).view(bool)] = label_of(name, classes)
        except ValueError as error:
            raise FileError(
                drawing.label_file, f"has a damaged shape for {drawing.image}"
            ) from error
    return torch.from_numpy(np.ascontiguousarray(mask))
