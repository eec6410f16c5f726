"""Finds the frames of video clips, or the shots of one object, from names like `clip7_0042`.

Such frames can differ too much to count as near-copies, and still be the same object. Names alone
could also mean a breed or a camera, so they count only where the pictures bear them out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ovnni.data.checks.near_copies import Candidates
from ovnni.data.images.listing import normalised_name

FRAME_NAME = re.compile(r"(.*[^\W_])[\W_]+[^\W\d_]*\d+\W*")
MIN_CLIPS = 5
"""A class with fewer could not be split by them."""
LARGEST_SHARE = 0.5
"""The largest share of a class that one clip may hold."""
MIN_AGREEMENT = 0.25
"""The share of frames, beyond chance, that look most like another frame of their own clip."""


def frames_of_clips(
    sources: Sequence[Any], classes: np.ndarray, sides: np.ndarray, candidates: Candidates
) -> dict[int, Hashable]:
    """Each frame's clip, by its index. Nothing, if the names do not stand for clips."""
    by_class: dict[Hashable, dict[int, Hashable]] = defaultdict(dict)
    for index, source in enumerate(sources):
        stratum, clip = (sides[index], classes[index]), index
        if isinstance(source, Path) and (name := FRAME_NAME.fullmatch(source.stem)):
            clip = stratum, source.parent, normalised_name(name[1])  # type: ignore[assignment]
        by_class[stratum][index] = clip

    frames: dict[int, Hashable] = {}
    by_chance = 0.0
    for clips in by_class.values():
        sizes = Counter(clips.values())
        if len(sizes) >= MIN_CLIPS and max(sizes.values()) <= LARGEST_SHARE * len(clips):
            frames |= {index: clip for index, clip in clips.items() if sizes[clip] > 1}
            by_chance += sum(size * (size - 1) for size in sizes.values()) / (len(clips) - 1)
    closest = _closest(candidates)
    agreeing = sum(frames.get(closest.get(index, -1)) == clip for index, clip in frames.items())
    return frames if agreeing - by_chance >= MIN_AGREEMENT * (len(frames) - by_chance) else {}


def _closest(candidates: Candidates) -> dict[int, int]:
    closest = {}
    for first, second in candidates.pairs[candidates.similarity.argsort(kind="stable")].tolist():
        closest[first], closest[second] = second, first
    return closest
