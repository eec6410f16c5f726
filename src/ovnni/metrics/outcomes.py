"""What became of each scored image or pixel, and the sums that metrics are made of."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ovnni.core.labels import OUTLIER, VOID, is_known
from ovnni.core.prediction import Prediction
from ovnni.metrics.accuracy import class_overlap, nll_and_brier
from ovnni.metrics.calibration import binned_confidence

RIGHT, WRONG, FIRST_OUTLIER_SET = 0, 1, 2
"""The groups: known and predicted right, known and wrong, then one for each outlier set."""


class Outcomes(NamedTuple):
    """Flat tensors of one length. Void is left out."""

    group: Tensor
    certainty: Tensor
    confidence: Tensor
    unknown: Tensor
    truth: Tensor
    label: Tensor
    nll: Tensor
    brier: Tensor

    @classmethod
    def of(cls, prediction: Prediction, truth: Tensor, outlier_set: int) -> Self:
        truth = truth.long()
        is_wrong = (prediction.label != truth).long()
        group = torch.where(truth == OUTLIER, FIRST_OUTLIER_SET + outlier_set, is_wrong)
        nll, brier = nll_and_brier(prediction.log_scores, truth.clamp(min=0))
        columns = group, prediction.certainty, prediction.confidence, prediction.unknown
        everything = cls(
            *(each.flatten() for each in (*columns, truth, prediction.label, nll, brier))
        )
        return everything.at((everything.truth != VOID).nonzero()[:, 0])

    def at(self, indices: Tensor) -> Self:
        return type(self)(*(column.index_select(0, indices) for column in self))

    def sums(self, groups: int, classes: int) -> dict[str, Tensor]:
        """All of them add up over batches."""
        known = is_known(self.truth)
        counts, confidence = binned_confidence(self.confidence, self.group, groups)
        losses = [
            torch.where(known, each, 0).sum(dtype=torch.float64) for each in (self.nll, self.brier)
        ]
        return {
            "binned": counts,
            "confidence": confidence,
            "overlap": class_overlap(self.truth[known], self.label[known], classes),
            "losses": torch.stack(losses),
            "rejected": self.group[self.unknown].bincount(minlength=groups),
        }
