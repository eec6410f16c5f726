"""Which images are related by their content: near-copies, and the frames of one clip."""

import io
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ovnni.data.checks.clips import frames_of_clips
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.checks.memory import Remembered, remembered
from ovnni.data.checks.near_copies import Candidates, Thumbnails, look_alikes
from ovnni.data.splits.pairs import Pairs, chained, components

STRICTER_SIMILARITIES = (0.8, 0.95, 2.0)
"""Tried in turn where near-copies join most of a class. No pair reaches the last."""


def look_alike_pairs(
    findings: Findings,
    thumbnails: Thumbnails,
    sources: Sequence[Any],
    classes: np.ndarray,
    sides: np.ndarray,
) -> Pairs:
    """`classes` and `sides` hold each image's class, and which of the user's splits it is in."""
    candidates = _candidates(findings, thumbnails, sources)
    frames = frames_of_clips(sources, classes, sides, candidates)
    return _near_copy_pairs(findings, candidates, sources, classes) + chained(frames.items())


def _candidates(findings: Findings, thumbnails: Thumbnails, sources: Sequence[Any]) -> Candidates:
    inspected = [findings.inspections.get(source) for source in sources]
    usable = {i: each.thumbnail for i, each in enumerate(inspected) if each and each.thumbnail}

    def search() -> Remembered:
        content = io.BytesIO()
        np.savez(content, *look_alikes(thumbnails, list(usable.values())))
        return None, content.getvalue()

    _, content = remembered(
        f"look-alikes {thumbnails.digest(usable.values())}", [*sources[:1]], search
    )
    pairs, similarity, is_near_copy = np.load(io.BytesIO(content)).values()
    return Candidates(np.array(list(usable), dtype=np.int64)[pairs], similarity, is_near_copy)


def _near_copy_pairs(
    findings: Findings, candidates: Candidates, sources: Sequence[Any], classes: np.ndarray
) -> Pairs:
    pairs, similarity, _ = (each[candidates.is_near_copy] for each in candidates)
    is_likely = (classes[pairs[:, 0]] == classes[pairs[:, 1]]) | (
        similarity >= STRICTER_SIMILARITIES[0]  # Two classes may share only a backdrop.
    )
    pairs, similarity = pairs[is_likely], similarity[is_likely]
    for stricter in STRICTER_SIMILARITIES:
        is_common = _shares_its_look(components(len(sources), pairs), classes)
        is_kept = ~is_common[pairs[:, 0]] | (similarity >= stricter)
        pairs, similarity = pairs[is_kept], similarity[is_kept]
    if is_common.any():
        alike = [sources[index] for index in np.flatnonzero(is_common).tolist()]
        findings.notes.append(
            f"{some_of(alike)} look alike and make up most of their class, as under a fixed "
            "camera, so they count as distinct. If some show the same object, join them with "
            "dataset.group."
        )
    return [(first, second) for first, second in pairs.tolist()]


def _shares_its_look(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether each image is in a group that holds most of some class. That is no burst of shots,
    but what the class looks like, and it could not be split."""
    class_sizes = Counter(classes.tolist())
    shares = Counter(zip(groups.tolist(), classes.tolist(), strict=True))
    common = [group for (group, j), size in shares.items() if size > max(3, class_sizes[j] / 2)]
    return np.isin(groups, common)
