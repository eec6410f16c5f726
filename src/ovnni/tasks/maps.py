"""The files that show a segmenter's answer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ovnni.core.files import atomic_write
from ovnni.core.labels import OUTLIER
from ovnni.core.output_kinds import MAP_FOLDERS
from ovnni.core.spreadsheet import csv_rows
from ovnni.tasks.answers import MapAnswer
from ovnni.tasks.colours import UNKNOWN_COLOUR, class_colours, painted


def _unknown_value(classes: int) -> int:
    return 255 if classes < 256 else 65535


def write_legend(classes: Sequence[str], out: Path) -> None:
    with csv_rows(out / "legend.csv", ["value", "name", "r", "g", "b"]) as write:
        for value, colour in enumerate(class_colours(len(classes))):
            write([value, classes[value], *colour])
        write([_unknown_value(len(classes)), "unknown", *UNKNOWN_COLOUR])


def overlay(pixels: np.ndarray, labels: np.ndarray, classes: int) -> Image.Image:
    """The labels' colours over an image (H, W, C) of uint8."""
    return Image.fromarray(pixels // 2 + painted(labels, classes) // 2)


def write_maps(answer: MapAnswer, pixels: np.ndarray, out: Path, name: Path) -> None:
    classes = len(answer.areas)
    values = answer.labels.astype("u1" if classes < 256 else "u2")
    values[answer.unknown] = _unknown_value(classes)
    mask = Image.fromarray(values)
    if classes < 256:
        colours = [*class_colours(classes), *[UNKNOWN_COLOUR] * (256 - classes)]
        mask.putpalette([level for colour in colours for level in colour])
    confidence = Image.fromarray((answer.confidence * 65535).round().astype("u2"))
    shown = overlay(pixels, np.where(answer.unknown, OUTLIER, answer.labels), classes)
    for folder, picture in zip(MAP_FOLDERS, (mask, confidence, shown), strict=True):
        with atomic_write(out / folder / name) as file:
            picture.save(file, "PNG", compress_level=1)
