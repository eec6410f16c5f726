"""An image in 256 bits, the signs of its lowest spatial frequencies. Converting, resizing or
recompressing it changes few of them, and a flip or a turn changes them in a known way."""

from collections.abc import Sequence
from functools import cache
from math import isqrt

import numpy as np

FREQUENCIES = 16
SKETCH_BYTES = FREQUENCIES**2 // 8
MOST_DIFFERING_BITS = 31
TIMES_NEARER = 3
"""A copy must be so much nearer to one image than to all others, since distinct objects under a
fixed camera are all near."""
CHUNK_PAIRS = 2**22


def sketch_of(thumbnail: bytes) -> bytes:
    """Of a grey square. Nothing, if it is flat."""
    if not any(thumbnail):
        return b""
    side = isqrt(len(thumbnail))
    grey, cosines = np.frombuffer(thumbnail, "u1").reshape(side, side), _cosines(side)
    return np.packbits(cosines @ grey @ cosines.T > 0.5).tobytes()


@cache
def _cosines(side: int) -> np.ndarray:
    return np.cos(np.pi * np.arange(FREQUENCIES)[:, None] * (np.arange(side) + 0.5) / side)


def sketch_rows(sketches: Sequence[bytes]) -> np.ndarray:
    """(N, SKETCH_BYTES), of those that are not empty."""
    return np.frombuffer(b"".join(sketches), "u1").reshape(-1, SKETCH_BYTES)


def are_copies(sketches: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Whether each is of one of the originals, under any flip or quarter turn."""
    is_copy = np.zeros(len(sketches), bool)
    if len(originals) < 2:
        return is_copy
    held, step = _signs(originals).reshape(len(originals), -1), 1 + CHUNK_PAIRS // len(originals)
    odd = 1 - 2 * (np.arange(FREQUENCIES, dtype="f4") % 2)
    for start in range(0, len(sketches), step):
        signs = _signs(sketches[start : start + step])
        flipped = [signs, signs * odd, signs * odd[:, None], signs * odd * odd[:, None]]
        for turned in [*flipped, *(flip.swapaxes(1, 2) for flip in flipped)]:
            differing = (FREQUENCIES**2 - turned.reshape(len(signs), -1) @ held.T) / 2
            nearest, second = np.partition(differing, 1)[:, :2].T
            stands_out = TIMES_NEARER * (nearest + 1) < second
            is_copy[start : start + step] |= stands_out & (nearest <= MOST_DIFFERING_BITS)
    return is_copy


def _signs(sketches: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(sketches, 1).astype("f4")
    return 2 * bits.reshape(-1, FREQUENCIES, FREQUENCIES) - 1
