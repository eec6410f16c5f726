"""What a model says about one image, whichever runtime computed it."""

from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ovnni.core.prediction_sets import PredictionSets


class ScoredImage(NamedTuple):
    """What a back end computes. The first three are numbers, or maps at the image's own size."""

    label: Any
    confidence: Any
    certainty: Any
    log_scores: np.ndarray
    """(K, ...), at the networks' resolution."""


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
