"""What became of each scored image or pixel, and the sums that metrics are made of."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ovnni.core.labels import FIRST_OUTLIER_SET, OUTLIER, VOID, is_known
from ovnni.core.prediction import Prediction
from ovnni.metrics.accuracy import class_overlap, nll_and_brier
from ovnni.metrics.calibration import binned_confidence
from ovnni.metrics.counting import count_cells


class Outcomes(NamedTuple):
    """Tensors of one shape: (N,) with void left out, or (B, N) with a row for each image, in which
    void has the group `VOID`."""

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
        """Flat, with void left out."""
        rows = cls.by_image(prediction, truth, outlier_set)
        everything = cls(*(column.flatten() for column in rows))
        return everything.at((everything.truth != VOID).nonzero()[:, 0])

    @classmethod
    def by_image(cls, prediction: Prediction, truth: Tensor, outlier_set: int) -> Self:
        """A row for each image. Void stays in, so that no shape depends on the labels."""
        truth = truth.long()
        group = (prediction.label != truth).long()
        group.masked_fill_(truth == OUTLIER, FIRST_OUTLIER_SET + outlier_set)
        group.masked_fill_(truth == VOID, VOID)
        nll, brier = nll_and_brier(prediction.log_scores, truth.clamp(min=0))
        columns = [group, prediction.certainty, prediction.confidence, prediction.unknown]
        columns += [truth, prediction.label, nll, brier]
        return cls(*(column[..., None].flatten(1) for column in columns))

    def at(self, indices: Tensor) -> Self:
        return type(self)(*(column.index_select(0, indices) for column in self))

    def sums(self, groups: int, classes: int) -> dict[str, Tensor]:
        """Sums over the last axis, so each image has its own. All of them add up over batches."""
        known = is_known(self.truth)
        counts, confidence = binned_confidence(self.confidence, self.group, groups)
        losses = [
            loss.where(known, 0).sum(-1, dtype=torch.float64) for loss in (self.nll, self.brier)
        ]
        return {
            "binned": counts,
            "confidence": confidence,
            "overlap": class_overlap(self.truth, self.label, classes),
            "losses": torch.stack(losses, -1),
            "rejected": count_cells(self.group.where(self.unknown, VOID), groups),
        }
