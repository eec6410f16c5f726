"""Masks of two classes, which people save as 0 and 1, as black and white, or with soft edges.

One file cannot tell whether its 255 is the second class or void. All of them together can.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ovnni.core.errors import OvnniError
from ovnni.data.checks.files import Findings, in_threads_with_bar
from ovnni.data.checks.memory import remembered
from ovnni.data.formats.masks import MaskCoding, read_mask_file

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
MIN_SOFT_LEVELS = 3
"""One or two greys between black and white are further classes, not a soft edge."""
MAX_SOFT_SHARE = 0.3


def settled_coding(
    coding: MaskCoding, masks: Sequence[Path], findings: Findings, *, void_is_chosen: bool
) -> MaskCoding:
    """`coding`, unless it has two classes and the masks hold them in another way."""
    if coding.colours.keys() == {BLACK, WHITE}:
        dark, bright = coding.colours[BLACK], coding.colours[WHITE]
    else:
        classes = {value: label for value, label in coding.values.items() if label >= 0}
        if coding.colours or classes.keys() not in ({0, 1}, {0, 255}):
            return coding
        dark, bright = classes[0], classes[max(classes)]

    histograms = np.array(list(in_threads_with_bar(_histogram, masks, "Reading masks"))).reshape(
        -1, 256
    )
    total = histograms.sum(0)
    between = total[2:255]
    if np.count_nonzero(between) >= MIN_SOFT_LEVELS and total[255]:
        if total[32:224].sum() > MAX_SOFT_SHARE * total.sum():
            return coding
        findings.notes.append("The masks have soft edges, which are cut at the middle grey, 128.")
        return MaskCoding({level: dark if level < 128 else bright for level in range(256)})

    has_one, has_white = histograms[:, 1] > 0, histograms[:, 255] > 0
    white_is_a_class = coding.values.get(255, bright) == bright
    if white_is_a_class or between.any() or void_is_chosen or (has_one & has_white).any():
        return coding
    if has_one.any() and has_white.any():
        raise OvnniError(
            f"{masks[int(has_one.argmax())]} holds 0 and 1, and {masks[int(has_white.argmax())]} "
            "holds 0 and 255. If 255 means unlabelled, set dataset.void=255. If it means the same "
            "as 1, give that class both values, on two rows of a table with the columns name and "
            "value."
        )
    if has_white.any():
        findings.notes.append("The masks hold 0 and 255, so 255 is read as the second class.")
    return MaskCoding({0: dark, 1: bright, 255: bright})


def _histogram(path: Path) -> list[int]:
    return remembered("histogram", [path], lambda: (_counted(path).tolist(), b""))[0]


def _counted(path: Path) -> np.ndarray:
    """Of its values. A 1-bit mask has none, since its white is the second class in any case."""
    try:
        mask = read_mask_file(path)
        stored = MaskCoding({0: 0, 1: 1, 255: 1}).stored_values(path, mask)
    except OvnniError:
        return np.zeros(256, np.int64)  # The check of all files reports it.
    counts = np.bincount(stored.clip(0, 255).astype("u1").ravel(), minlength=256)
    is_black_and_white = mask.mode == "P" and counts[0] + counts[1] == counts.sum()
    if mask.mode == "1" or (is_black_and_white and set(mask.getpalette() or []) == {0, 255}):
        counts[1] = 0
    return counts
