"""Which images are related by their content: near-copies, and the frames of one clip."""

import io
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from ovnni.data.checks.clips import MIN_CLIPS, frames_of_clips
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.checks.memory import Remembered, remembered
from ovnni.data.checks.near_copies import (
    Candidates,
    Thumbnail,
    Thumbnails,
    look_alikes,
    similarities,
)
from ovnni.data.splits.pairs import Pairs, chained, components

USUAL_SHARE = 0.75
MIN_USUAL = 4
"""The share and the number of a class's images that its usual views hold together, at least."""
MIN_VIEW = 10
"""The fewest images, of any class, in a view that is one of several."""
SAMPLED_PAIRS = 64
COPY_DISTANCE = 0.1
"""Within a view, copies differ by at most this share of what two of its images usually do."""


def look_alike_pairs(
    findings: Findings,
    thumbnails: Thumbnails,
    sources: Sequence[Any],
    classes: np.ndarray,
    sides: np.ndarray,
) -> Pairs:
    """`classes` and `sides` hold each image's class, and which of the user's splits it is in."""
    inspections = enumerate(map(findings.inspections.get, sources))
    images = {index: found.thumbnail for index, found in inspections if found and found.thumbnail}
    candidates = _candidates(thumbnails, images, sources, classes)
    pairs = candidates.pairs[candidates.is_near_copy]
    similarity = candidates.similarity[candidates.is_near_copy]

    groups = components(len(sources), pairs)
    views = _usual_views(groups, classes)
    needed = np.zeros(len(sources))
    for view in views:
        members = np.flatnonzero(groups == view).tolist()
        usual = _usual_similarity(thumbnails, [images[index] for index in members])
        needed[members] = 1 - COPY_DISTANCE * (1 - usual)
    if views:
        alike = [sources[index] for index in np.flatnonzero(np.isin(groups, views)).tolist()]
        findings.notes.append(
            f"{some_of(alike)} look alike and make up most of their class, as under a fixed "
            "camera, so they count as distinct. If some show the same object, join them with "
            "dataset.group."
        )
    copies = [(first, second) for first, second in pairs[similarity > needed[pairs[:, 0]]].tolist()]
    return copies + chained(frames_of_clips(sources, classes, sides, candidates).items())


def _candidates(
    thumbnails: Thumbnails,
    images: dict[int, Thumbnail],
    sources: Sequence[Any],
    classes: np.ndarray,
) -> Candidates:
    indices = np.array(list(images), dtype=np.int64)

    def search() -> Remembered:
        content = io.BytesIO()
        np.savez(content, *look_alikes(thumbnails, list(images.values()), classes[indices]))
        return None, content.getvalue()

    digests = thumbnails.digest(images.values()), sha256(classes[indices].tobytes()).hexdigest()
    _, content = remembered(f"look-alikes {digests}", [*sources[:1]], search)
    pairs, similarity, is_near_copy = np.load(io.BytesIO(content)).values()
    return Candidates(indices[pairs], similarity, is_near_copy)


def _usual_views(groups: np.ndarray, classes: np.ndarray) -> list[int]:
    """The groups that are no bursts of shots, but what a class looks like: they hold most of it,
    and are too few to split it by."""
    views: set[int] = set()
    is_large_group = np.bincount(groups) >= MIN_VIEW
    for label in np.unique(classes):
        names, sizes = np.unique(groups[classes == label], return_counts=True)
        most = max(USUAL_SHARE * sizes.sum(), MIN_USUAL)
        is_large = is_large_group[names]
        if is_large.sum() < MIN_CLIPS and sizes[is_large].sum() >= most:
            views.update(names[is_large].tolist())
        views.update(names[sizes >= most].tolist())
    return sorted(views)


def _usual_similarity(thumbnails: Thumbnails, images: Sequence[Thumbnail]) -> float:
    """The median over random pairs, few of which are copies even if every image has some."""
    random = np.random.default_rng(0)
    pairs = np.array([random.choice(len(images), 2, replace=False) for _ in range(SAMPLED_PAIRS)])
    return float(np.median(similarities(thumbnails, images, pairs).max(1)))
