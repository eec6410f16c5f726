"""A model's threshold, with the scores of known data that it was chosen from. It needs no torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import floor, inf, log
from typing import Self

import numpy as np

from ovnni.core.errors import OvnniError, check_number

SAVED_CERTAINTIES = 4096
FALSE_STRANGERS = 0.15
"""The false discovery rate among the images that are taken for strangers."""
UPPER_HALF = (0.5, 0.9)
"""The quantiles that give the place and the spread of certainties. Strangers hardly move them."""
USUAL_CORRELATION = 0.5
"""Of the certainties within a group. It counts as much as one group's evidence."""


@dataclass(frozen=True, eq=False)
class Calibration:
    threshold: float = -inf
    """On the certainty."""
    keep: float = 1.0
    """The share of known inputs that it should keep."""
    certainties: np.ndarray | None = None
    """Of known data, or evenly spaced ones of many, in ascending order."""
    independent_images: int | None = None
    """How many unrelated images those are worth, where groups were looked for."""
    conformal_scores: np.ndarray | None = None
    """Of the same images' true classes, for prediction sets."""

    @classmethod
    def of(
        cls,
        certainty: np.ndarray,
        keep: float,
        *,
        groups: np.ndarray | None = None,
        conformal_scores: np.ndarray | None = None,
    ) -> Self:
        ranks = np.linspace(0, len(certainty) - 1, min(SAVED_CERTAINTIES, len(certainty)))
        return cls(
            certainties=np.sort(certainty)[ranks.round().astype(int)],
            independent_images=None if groups is None else effective_size(certainty, groups),
            conformal_scores=conformal_scores,
        ).keeping(keep)

    def keeping(self, keep: float) -> Self:
        check_number("The share to keep", keep, minimum=0.01, below=1)
        if self.certainties is None:
            raise OvnniError(
                "This model is from ovnni 0.1.0, which did not save its calibration scores. Give "
                "it known images that it was not trained on."
            )
        threshold = threshold_for(self.certainties, keep, self.independent_images)
        return replace(self, threshold=threshold, keep=keep)

    def strangers_among(self, certainty: np.ndarray) -> np.ndarray:
        """Which of these supposedly known images are too many too low, by the test of Benjamini and
        Hochberg against the certainties held. A new camera may lower or scatter them all, so those
        are first moved and widened to fit the bulk."""
        if self.certainties is None:
            return np.zeros(len(certainty), bool)
        median, high = np.quantile(certainty, UPPER_HALF)
        usual_median, usual_high = np.quantile(self.certainties, UPPER_HALF)
        drop, spread = max(0, usual_median - median), max(usual_high - usual_median, 1e-9)
        # Where the bulk has not dropped, a wider upper half says nothing of the lower tail.
        widening = np.clip((high - median) / spread, 1, 1 + drop / spread)
        expected = (self.certainties - usual_median) * widening + usual_median - drop
        ascending, held = np.sort(certainty), self.independent_images or len(expected)
        counts = np.unique(np.geomspace(1, max(1, len(certainty) // 2), 200).astype(int))
        for count in counts[::-1]:
            cut = threshold_for(expected, 1 - FALSE_STRANGERS * count / len(certainty), held)
            if ascending[count - 1] < cut:
                return certainty < cut
        return np.zeros(len(certainty), bool)

    @cached_property
    def typical_certainty(self) -> float | None:
        return None if self.certainties is None else float(np.median(self.certainties))


def effective_size(certainty: np.ndarray, groups: np.ndarray) -> int:
    """The number of images, over Kish's design effect. Copies of one photo count about once, and
    the many unlike photos of one camera nearly in full.

    The correlation within groups comes from a one-way analysis of variance. Two images' both being
    in the tail correlates less than their certainties do: at most about as its square."""
    _, group_of_image, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    images, count, values = len(certainty), len(sizes), certainty.astype(float)
    if images == count:
        return count
    typical_size, correlation = (sizes**2).sum() / images, 0.0
    if count > 1:
        means = np.bincount(group_of_image, values) / sizes
        within = ((values - means[group_of_image]) ** 2).sum() / (images - count)
        between = (sizes * (means - values.mean()) ** 2).sum() / (count - 1)
        of_groups = max(0, between - within) * (count - 1) / (images - typical_size)
        correlation = of_groups / (of_groups + within) if within else 1.0
    correlation += (USUAL_CORRELATION - correlation) / count
    return max(count, round(images / (1 + (typical_size - 1) * correlation**2)))


def threshold_for(
    certainties: np.ndarray, keep: float, independent_images: int | None = None
) -> float:
    """A new input like n others falls below their k-th smallest with probability k / (n + 1). The
    threshold is at that rank: rounded down, which is the split-conformal quantile, or between ranks
    if the certainties are known to be worth so many `independent_images`.

    Below the second rank it would hang on one image, or not exist. There it is extrapolated from
    the second and the middle rank, as for an exponential tail."""
    values, count = np.sort(certainties).astype(float), independent_images or len(certainties)
    rank = (count + 1) * (1 - keep) + 1e-9

    def at(rank: float) -> float:
        return float(np.quantile(values, min(1, (rank - 0.5) / count), method="hazen"))

    if rank >= 2:
        return at(rank) if independent_images else float(values[floor(rank) - 1])
    low = 2 if count > 4 else 1
    middle = max(low + 1, (count + 1) / 2)
    scale = (at(middle) - at(low)) / log(middle / low)
    return at(low) - scale * log(low / rank)
