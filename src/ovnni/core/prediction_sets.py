"""Conformal prediction sets: all classes that score no worse than most true classes did.

LAC (Sadinle et al. 2019) scores a class by 1 - p. APS (Romano et al. 2020) takes the probability
ranked above it and a drawn share of its own, and RAPS (Angelopoulos et al. 2021) adds a penalty for
its rank. With `_by_class`, each class has its own quantile. None of this needs torch.
"""

from math import ceil

import numpy as np

from ovnni.core.errors import OvnniError, check_choice, check_number

BY_CLASS = "_by_class"
KINDS = tuple(score + ending for ending in ("", BY_CLASS) for score in ("lac", "aps", "raps"))
FREE_RANKS, RANK_PENALTY = 2, 0.01
PROBABILITY, APS_SCORE, RANK, LABEL = range(4)
"""The columns of `true_class_scores`."""


def conformal_scores(log_scores: np.ndarray, certainty: np.ndarray) -> np.ndarray:
    """(N, K) and (N,) -> (N, K, 3): each class's probability, its APS score and its rank from 1."""
    p = np.exp(log_scores.astype(float) - log_scores.max(1, keepdims=True))
    p /= p.sum(1, keepdims=True)
    order = np.argsort(-p, 1, kind="stable")
    ranks = order.argsort(1)
    through = np.take_along_axis(np.take_along_axis(p, order, 1).cumsum(1), ranks, 1)
    return np.stack([p, through - (1 - drawn_share(certainty))[:, None] * p, ranks + 1], 2)


def drawn_share(certainty: np.ndarray) -> np.ndarray:
    """Spread evenly from 0 to 1, yet the same each time for an image. Any fixed function of the
    image keeps the guarantee."""
    return np.abs(2 * (5 * certainty.astype(float) % 1) - 1)


def true_class_scores(
    log_scores: np.ndarray, certainty: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """(N, 4): the true class's conformal scores, and its label. Any set follows from these."""
    return np.c_[conformal_scores(log_scores, certainty)[np.arange(len(labels)), labels], labels]


class PredictionSets:
    def __init__(
        self, calibration: np.ndarray | None, classes: int, kind: str, coverage: float
    ) -> None:
        """`calibration` holds the `true_class_scores` of images that the model did not train on."""
        check_choice("kind of set", kind, KINDS)
        check_number("The coverage", coverage, minimum=0.01, below=1)
        if calibration is None:
            raise OvnniError(
                "Prediction sets need a classifier that holds the scores of labelled images. "
                "`ovnni calibrate MODEL DATA` adds them, if DATA has labels."
            )
        self.score = kind.removesuffix(BY_CLASS)
        scores, labels = self._scores(calibration), calibration[:, LABEL]
        groups = [scores[labels == j] for j in range(classes)] if kind != self.score else [scores]
        self.limits = np.array([_quantile(group, coverage) for group in groups])

    def __call__(self, log_scores: np.ndarray, certainty: np.ndarray) -> np.ndarray:
        """(N, K): whether each class is in each image's set."""
        return self._scores(conformal_scores(log_scores, certainty)) <= self.limits

    def _scores(self, by_class: np.ndarray) -> np.ndarray:
        if self.score == "lac":
            return 1 - by_class[..., PROBABILITY]
        penalty = RANK_PENALTY if self.score == "raps" else 0
        return by_class[..., APS_SCORE] + penalty * (by_class[..., RANK] - FREE_RANKS).clip(min=0)


def _quantile(scores: np.ndarray, coverage: float) -> float:
    """With too few scores, only a class that is always in the set keeps the promise."""
    rank = ceil((len(scores) + 1) * coverage - 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank <= len(scores) else np.inf
