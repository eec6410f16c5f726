"""The expected calibration error (Guo et al. 2017): 15 equal bins, each closed on the right."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from ovnni.core.errors import OvnniError
from ovnni.metrics.counting import count_cells
from ovnni.metrics.ranking import as_flags, in_chunks
from ovnni.metrics.undefined import ratio

BINS = 15
ROUNDING = 1e-5


def binned_confidence(confidence: Tensor, group: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Inputs (..., N) -> each group's int64 counts and float64 confidence sums, both (..., G, 15).
    A sample with a negative group is left out."""
    if confidence.numel():
        lowest, highest = torch.stack(confidence.aminmax()).tolist()
        if not -ROUNDING <= lowest <= highest <= 1 + ROUNDING:
            raise OvnniError("A confidence is NaN or outside [0, 1].")
    exact = confidence.double().clamp(0, 1)
    cells = (exact * BINS).ceil_().int().sub_(1).clamp_(min=0).add_(group.int(), alpha=BINS)
    counts, sums = count_cells(cells, groups * BINS), count_cells(cells, groups * BINS, exact)
    return counts.unflatten(-1, (groups, BINS)), sums.unflatten(-1, (groups, BINS))


def calibration_error(right: np.ndarray, counts: np.ndarray, confidence: np.ndarray) -> float:
    """From each bin's right predictions, all its predictions, and its summed confidence."""
    return ratio(np.abs(right - confidence).sum(), counts.sum(), "there are no samples")


class Calibration(Metric):
    """`update(confidence, correct)` takes any shape."""

    full_state_update = False
    higher_is_better = False
    counts: Tensor
    sums: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("counts", torch.zeros(2, BINS, dtype=torch.int64), "sum")
        self.add_state("sums", torch.zeros(2, BINS, dtype=torch.float64), "sum")

    def update(self, confidence: Tensor, correct: Tensor) -> None:
        for confidences, flags in in_chunks(confidence, as_flags("correct", correct)):
            counts, sums = binned_confidence(confidences, flags, 2)
            self.counts += counts
            self.sums += sums

    def compute(self) -> float:
        counts, sums = self.counts.cpu().numpy(), self.sums.cpu().numpy()
        return calibration_error(counts[1], counts.sum(0), sums.sum(0))
