"""Losses. Logits are (M, B, K, ...) for M members; labels are (B, ...).

Each returns every member's summed loss (M,) and the weight to divide it by. Void and held-out
labels have weight 0, so no gradient comes from them.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.labels import is_known


class Loss(NamedTuple):
    total: Tensor
    weight: Tensor

    def mean(self) -> Tensor:
        """Each member's mean, summed over the members."""
        return self.total.sum() / self.weight.clamp(min=1e-12)


def _weighted(losses: Tensor, weights: Tensor) -> Loss:
    return Loss((losses * weights).flatten(1).sum(1), weights.sum())


def cross_entropy(
    logits: Tensor, labels: Tensor, class_weights: Tensor, smoothing: float = 0
) -> Loss:
    classes = labels.clamp(min=0)
    picks = classes[None, :, None].expand(len(logits), -1, -1, *labels.shape[1:])
    log_probabilities = logits.log_softmax(2)
    losses = -log_probabilities.gather(2, picks)[:, :, 0]
    if smoothing:
        losses = torch.lerp(losses, -log_probabilities.mean(2), smoothing)
    return _weighted(losses, class_weights[classes] * is_known(labels))


def weighted_bce(
    logits: Tensor, labels: Tensor, classes: Tensor, shares: Tensor, unlabelled_negative: bool
) -> Loss:
    """One-vs-all (Franchi et al. 2020, section 4.1). `classes` (M, K) is each output's positive
    class. With t that class's share, positives weigh 1 - t and negatives t."""
    classes = classes.view(len(classes), 1, -1, *[1] * (labels.ndim - 1))
    is_positive, share = labels[:, None] == classes, shares[classes]
    losses = F.softplus(torch.where(is_positive, -logits, logits))
    losses = (losses * torch.where(is_positive, 1 - share, share)).sum(2)
    return _weighted(losses, (is_known(labels) | unlabelled_negative).to(losses.dtype))


def true_class_probability_error(logits: Tensor, labels: Tensor, classifier_logits: Tensor) -> Loss:
    """ConfidNet: the squared error from the softmax probability of the true class."""
    target = classifier_logits.softmax(1).gather(1, labels.clamp(min=0)[:, None])[:, 0]
    losses = (logits[:, :, 0].sigmoid() - target).square()
    return _weighted(losses, is_known(labels).to(losses.dtype))


def squared_error(outputs: Tensor, targets: Tensor) -> Loss:
    return _weighted((outputs[:, :, 0] - targets).square(), torch.ones_like(targets))
