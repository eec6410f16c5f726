"""What a model says about one image, whichever runtime computed it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from ovnni.core.prediction_sets import PredictionSets

UNLIKE, BETWEEN = "unlike the training images", "between two classes"


@dataclass(frozen=True)
class Answer:
    label: str
    """The likeliest known class, also where `unknown` is set."""
    confidence: float
    unknown: bool
    certainty: float
    runner_up: str
    reason: str
    """Why it is unknown, if it is."""
    scores: dict[str, float]
    """By class, summing to 1."""

    def classes_in(self, sets: PredictionSets) -> list[str]:
        """Its prediction set, the likeliest class first."""
        log_scores = np.log(np.maximum([list(self.scores.values())], 1e-300))
        is_in = sets(log_scores, np.array([self.certainty]))[0]
        return sorted(compress(self.scores, is_in), key=lambda name: -self.scores[name])


@dataclass(frozen=True)
class Region:
    """Connected unknown pixels. The box's right and bottom are just outside it."""

    left: int
    top: int
    right: int
    bottom: int
    pixels: int
    score: float
    """One less their mean confidence."""


@dataclass(frozen=True)
class MapAnswer:
    labels: np.ndarray
    """(H, W) indices into the model's classes."""
    confidence: np.ndarray
    unknown: np.ndarray
    certainty: np.ndarray
    areas: dict[str, int]
    """Each class's pixels that are not unknown."""
    regions: list[Region]
    """The largest first."""


@dataclass(frozen=True)
class Judge:
    """Turns a classifier's scores into answers."""

    classes: Sequence[str]
    threshold: float
    typical: float | None
    """The median certainty of known images, if the model holds it."""

    def answer(self, log_scores: np.ndarray, certainty: float, confidence: float) -> Answer:
        scores = np.exp(log_scores.astype(float) - log_scores.max())
        scores /= scores.sum()
        first, second = np.argsort(-log_scores, kind="stable")[:2].tolist()
        is_unknown = not certainty >= self.threshold  # A NaN is unknown too.
        reason = ""
        if is_unknown:
            margin = 1 if self.typical is None else (self.typical - self.threshold) / 2
            is_torn = scores[second] >= 0.15 and scores[first] + scores[second] >= 0.9
            reason = BETWEEN if is_torn and certainty >= self.threshold - margin else UNLIKE
        return Answer(
            self.classes[first],
            confidence,
            is_unknown,
            certainty,
            self.classes[second],
            reason,
            dict(zip(self.classes, scores.tolist(), strict=True)),
        )
