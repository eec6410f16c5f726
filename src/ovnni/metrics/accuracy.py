"""How well the known classes are told apart."""

import numpy as np
import torch
from torch import Tensor

from ovnni.core.labels import VOID, is_known
from ovnni.metrics.counting import count_cells
from ovnni.metrics.undefined import ratio


def class_overlap(truth: Tensor, label: Tensor, classes: int) -> Tensor:
    """Labels and predictions (..., N) -> (..., 3, K): each class's hits, truths and predictions,
    among the known samples."""
    parts = truth.where(truth == label, VOID), truth, label.where(is_known(truth), VOID)
    return torch.stack([count_cells(part, classes) for part in parts], -2)


def mean_iou(overlap: np.ndarray) -> float:
    """A class that is in neither the truth nor the prediction is left out."""
    hits, truths, predictions = overlap
    union = truths + predictions - hits
    present = union > 0
    return ratio(
        (hits[present] / union[present]).sum(), present.sum(), "there are no known samples"
    )


def nll_and_brier(log_scores: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """(B, K, ...) and (B, ...) -> two of (B, ...), on the scores normalised to sum to 1."""
    log_probabilities = log_scores.log_softmax(1)
    of_truth = log_probabilities.gather(1, truth[:, None])[:, 0]
    squares = log_probabilities.exp_().square_().sum(1)
    return -of_truth, (squares - 2 * of_truth.exp() + 1).clamp_(min=0)
