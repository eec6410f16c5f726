"""The colours of label maps."""

from colorsys import hsv_to_rgb

import numpy as np
from numpy.typing import ArrayLike

Colour = tuple[int, ...]
UNKNOWN_COLOUR: Colour = (255, 255, 255)
VOID_COLOUR: Colour = (0, 0, 0)
SAFE_COLOURS = "88ccee 882255 ddcc77 555555 aa4499 117733 ee7733 332288 44aa99 cc6677 999933"
"""Told apart by colour-blind readers. Further classes get evenly spread hues."""


def class_colours(classes: int) -> list[Colour]:
    safe = [tuple(bytes.fromhex(code)) for code in SAFE_COLOURS.split()]
    hues = (hsv_to_rgb(0.618 * j % 1, 0.7, 0.55 + 0.2 * (j % 3)) for j in range(len(safe), classes))
    return [*safe, *(tuple(round(255 * level) for level in rgb) for rgb in hues)][:classes]


def painted(labels: ArrayLike, classes: int) -> np.ndarray:
    """(H, W) labels, which may be OUTLIER (-2) or VOID (-1) -> (H, W, 3) uint8."""
    palette = [*class_colours(classes), UNKNOWN_COLOUR, VOID_COLOUR]
    return np.array(palette, np.uint8)[np.asarray(labels)]
