"""Telling positives from negatives. Arguments count each at every level of an ascending score."""

from typing import Any

import numpy as np
from torch import Tensor

from ovnni.metrics.ranking import RankedCounts, as_flags
from ovnni.metrics.undefined import Undefined

DETECTION = ("auroc", "aupr", "fpr95", "outliers_accepted_at_95", "outliers_accepted_at_98")
MAX_AUROC_ERROR = 1e-3


def auroc(negatives: np.ndarray, positives: np.ndarray) -> float:
    below = negatives.cumsum() - negatives / 2
    return float((below * positives).sum() / negatives.sum() / positives.sum())


def auroc_error_bound(negatives: np.ndarray, positives: np.ndarray) -> float:
    """A pair within one bin counts as half right, and may be wholly right or wrong."""
    return float((negatives / negatives.sum() * positives).sum() / positives.sum() / 2)


def average_precision(negatives: np.ndarray, positives: np.ndarray) -> float:
    caught, flagged = positives[::-1].cumsum(), (negatives + positives)[::-1].cumsum()
    return float((caught / np.maximum(flagged, 1) * positives[::-1]).sum() / caught[-1])


def share_passed_with(others: np.ndarray, target: np.ndarray, percent: int) -> float:
    """The share of `others` passed, going up the levels, once `percent` of `target` is."""
    reached = target.cumsum()
    level = np.searchsorted(100 * reached, percent * reached[-1])
    return float(others[: level + 1].sum() / others.sum())


def why_undefined(
    negatives: np.ndarray, positives: np.ndarray, names: tuple[str, str], binned: bool
) -> Undefined | None:
    for name, counts in zip(names, (negatives, positives), strict=True):
        if not counts.any():
            return Undefined(f"there are no {name}")
    if binned and (bound := auroc_error_bound(negatives, positives)) > MAX_AUROC_ERROR:
        return Undefined(
            f"the scores are too close for streaming: AUROC could be off by {bound:.2g}"
        )
    return None


def detection_metrics(
    known: np.ndarray, outliers: np.ndarray, binned: bool = False
) -> dict[str, float]:
    undefined = why_undefined(known, outliers, ("known samples", "outliers"), binned)
    if undefined is not None:
        return dict.fromkeys(DETECTION, undefined)
    return {
        "auroc": auroc(known, outliers),
        "aupr": average_precision(known, outliers),
        "fpr95": share_passed_with(known[::-1], outliers[::-1], 95),
        "outliers_accepted_at_95": share_passed_with(outliers, known, 95),
        "outliers_accepted_at_98": share_passed_with(outliers, known, 98),
    }


def failure_metrics(right: np.ndarray, wrong: np.ndarray, binned: bool = False) -> dict[str, float]:
    """Right against wrong predictions: Table 1 of the OVNNI paper."""
    undefined = why_undefined(right, wrong, ("right predictions", "wrong predictions"), binned)
    if undefined is not None:
        return dict.fromkeys(("correct_auroc", "aupr_error", "aupr_success"), undefined)
    return {
        "correct_auroc": auroc(right, wrong),
        "aupr_error": average_precision(right, wrong),
        "aupr_success": average_precision(wrong[::-1], right[::-1]),
    }


class OutlierDetection(RankedCounts):
    """`update(score, is_outlier)` takes any shape; a higher score is more outlying."""

    def __init__(self, streaming: bool = False, **options: Any) -> None:
        super().__init__(2, streaming, **options)

    def update(self, score: Tensor, is_outlier: Tensor) -> None:
        super().update(score, as_flags("is_outlier", is_outlier))

    def compute(self) -> dict[str, float]:
        known, outliers = self.counts()
        return detection_metrics(known, outliers, self.streaming)
