"""An object's shape as COCO's compressed run lengths.

pycocotools trusts its input, and hangs or crashes on a damaged one. So it only ever gets shapes
that were checked here.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as rle

from ovnni.data.images.decoding import MAX_PIXELS

Size = tuple[int, int]
"""The height and width."""
MAX_SIDE = 65_535
MAX_REACH = 4
"""How many image sides from the origin a polygon's point may lie."""
COMPRESSED_RUN = re.compile(r"[P-o]{0,6}[0-O]")
"""Each character holds five bits of a run, lowest first, and one that says whether more follow."""
DIGIT_BITS = 5
UNCOMPRESSED_RUNS = 3
"""Later runs are stored as their difference from the run two before."""


def check_size(size: Size) -> None:
    if min(size) < 1 or max(size) > MAX_SIDE or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(
            f"an image must have 1 to {MAX_PIXELS:,} pixels and at most {MAX_SIDE:,} a side, not "
            f"{size[1]}x{size[0]}"
        )


def run_lengths(outline: Any, size: Size, stretch: Sequence[float] = (1, 1)) -> Any:
    """From COCO's list of polygons, or its run lengths in either form. `stretch` multiplies a
    polygon's x and y. Raises ValueError, with the cause."""
    height, width = size
    check_size(size)
    if isinstance(outline, Mapping):
        if outline.get("size") != list(size):
            raise ValueError("its run lengths are for an image of another size")
        return _compressed(_checked_runs(outline.get("counts"), height * width), size)
    try:
        polygons = [np.array(polygon, float).reshape(-1, 2) for polygon in outline]
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(
            "its outline must be a list of polygons, as [[x, y, x, y, ...]]"
        ) from error
    if not all((abs(points) <= MAX_REACH * max(size)).all() for points in polygons):
        raise ValueError("its points lie far outside the image")
    flat = [(points * stretch).ravel().tolist() for points in polygons if len(points) >= 3]
    if not flat:
        return _compressed([height * width], size)
    return rle.merge(rle.frPyObjects(flat, height, width))


def _compressed(runs: list[int], size: Size) -> Any:
    return rle.frPyObjects({"counts": runs, "size": list(size)}, *size)


def _checked_runs(counts: Any, pixels: int) -> list[int]:
    """Without empty runs after the first, for which pycocotools reserves no memory."""
    runs: Any = _decompressed(counts) if isinstance(counts, str) else counts
    are_lengths = isinstance(runs, list) and all(
        isinstance(run, int | float) and 0 <= run <= pixels and run == int(run) for run in runs
    )
    if not are_lengths or sum(runs) != pixels:
        raise ValueError("its run lengths are damaged, and do not add up to the image")
    edges, repeats = np.unique(np.cumsum(runs, dtype=np.int64), return_counts=True)
    return np.diff([0, *edges[(repeats % 2 == 1) & (edges < pixels)], pixels]).tolist()


def _decompressed(text: str) -> list[int] | None:
    words = COMPRESSED_RUN.findall(text)
    if sum(map(len, words)) != len(text):
        return None
    runs: list[int] = []
    for word in words:
        run = 0
        for character in reversed(word):
            run = run << DIGIT_BITS | (ord(character) - ord("0")) % 2**DIGIT_BITS
        bits = DIGIT_BITS * len(word)
        if run >> (bits - 1):  # The highest bit is the sign.
            run -= 1 << bits
        runs.append(run + (runs[-2] if len(runs) >= UNCOMPRESSED_RUNS else 0))
    return runs
