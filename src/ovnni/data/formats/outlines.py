"""Masks from objects' polygons and run lengths, which pycocotools draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pycocotools import mask as rle
from torch import Tensor

from ovnni.core.errors import check_choice
from ovnni.core.labels import VOID
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.formats.layout import SPLIT_NAMES
from ovnni.data.formats.masked import Masked, Request, class_names, keeps_empty_images, label_of
from ovnni.data.formats.run_lengths import Size
from ovnni.data.samples import Samples, image_files
from ovnni.data.split import Split

DENSE_SHARE = 0.85
"""Where objects cover more of the pixels than this, the rest are gaps and not a background."""
BACKGROUND_NAMES = ("background", "_background_", "__background__")
MAX_NAMED_OBJECTS = 20


class Shape(NamedTuple):
    name: str
    """The object's class."""
    run_lengths: Any


@dataclass(frozen=True)
class Drawing:
    """The objects of one image."""

    label_file: Path
    image: Path
    size: Size
    objects: Sequence[Shape]
    is_finished: bool = False
    """The export says that the image was labelled, even if it has no object."""

    def __str__(self) -> str:
        return f"in {self.label_file}"


def refuse_objects(places_by_cause: Mapping[str, Sequence[str]], findings: Findings) -> None:
    """Stops if any object could not be read, with all that was found so far."""
    for cause, (first, *others) in places_by_cause.items():
        likewise = f" Likewise {some_of(others, MAX_NAMED_OBJECTS)}." if others else ""
        findings.problems.append(f"{first}: {cause}. Correct or remove it.{likewise}")
    if places_by_cause:
        findings.raise_problems()


def from_drawings(
    request: Request, names: Sequence[str], drawings: Mapping[str, Sequence[Drawing]]
) -> Masked:
    check_choice("dataset.background", request.background, ["auto", "class", "void"])
    drawings = _labelled_part(request, drawings)
    background = next((name for name in names if name.lower() in BACKGROUND_NAMES), None)
    role = next(iter(drawings), "train")
    covered, decision = _covered_share(drawings.get(role, [])), request.background
    if decision == "auto":
        decision = "class" if background or covered < DENSE_SHARE else "void"
    if decision == "class":
        background = background or BACKGROUND_NAMES[0]
        classes, meaning = class_names([background, *names]), f"the class '{background}'"
        background_label = classes.index(background)
    else:
        classes, meaning, background_label = class_names(names), "unlabelled", VOID
    request.findings.notes.append(
        f"Objects cover {covered:.0%} of the pixels, and the others are read as {meaning} "
        "(dataset.background)."
    )
    draw = partial(_drawn, classes, background_label)
    splits = {
        role: Split(image_files(drawing.image for drawing in listed), Samples.of(draw, listed))
        for role, listed in drawings.items()
    }
    return Masked(classes, splits, background=decision)


def _labelled_part(
    request: Request, drawings: Mapping[str, Sequence[Drawing]]
) -> dict[str, Sequence[Drawing]]:
    """In the order of the splits, less the images that nobody has labelled."""
    kept = {role: drawings[role] for role in SPLIT_NAMES if drawings.get(role)}
    blank = [role for role in kept if not any(drawing.objects for drawing in kept[role])]
    if len(blank) < len(kept):
        for role in blank:
            count = len(kept.pop(role))
            request.findings.notes.append(f"Skipped the {count:,} {role} images: none has labels.")
    everything = [drawing for listed in kept.values() for drawing in listed]
    empty = {drawing.image: drawing.is_finished for drawing in everything if not drawing.objects}
    if keeps_empty_images(request, empty, len(everything)):
        return kept
    return {
        role: labelled
        for role, listed in kept.items()
        if (labelled := [drawing for drawing in listed if drawing.objects])
    }


def _covered_share(drawings: Sequence[Drawing]) -> float:
    covered = pixels = 0
    for drawing in drawings:
        pixels += drawing.size[0] * drawing.size[1]
        if drawing.objects:
            covered += int(rle.area(rle.merge([shape.run_lengths for shape in drawing.objects])))
    return covered / max(1, pixels)


def _drawn(classes: Sequence[str], background: int, drawing: Drawing) -> Tensor:
    """Where objects overlap, the smaller lies on top."""
    mask = np.full(drawing.size, background, np.int16, order="F")
    for shape in sorted(drawing.objects, key=lambda shape: -int(rle.area(shape.run_lengths))):
        mask[rle.decode(shape.run_lengths).view(bool)] = label_of(shape.name, classes)
    return torch.from_numpy(np.ascontiguousarray(mask))
