"""Exact detection metrics within each image of a batch, on the scores' own device."""

from math import inf

import numpy as np
import torch
from torch import Tensor

PER_IMAGE = ("auroc", "aupr", "fpr95")
CAUGHT_PERCENT = 95


def detection_per_image(score: Tensor, is_known: Tensor, is_outlier: Tensor) -> Tensor:
    """Three of (B, N) -> (B, 4) in float64: the metrics in `PER_IMAGE`, and a count of 1. The row
    of an image that lacks either kind of pixel is all 0. A higher score is more outlying."""
    known, outliers = is_known.sum(1, keepdim=True), is_outlier.sum(1, keepdim=True)
    has_both = (known > 0) & (outliers > 0)
    most_outliers = int((outliers * has_both).max())
    if not most_outliers:
        return score.new_zeros(len(score), len(PER_IMAGE) + 1, dtype=torch.float64)

    # Each row holds its own kind's scores in ascending order, and is padded with infinity.
    negatives = _sorted_rows(score.where(is_known, inf))
    positives = _sorted_rows(score.where(is_outlier, inf))[:, :most_outliers].contiguous()
    is_padding = torch.arange(most_outliers, device=score.device) >= outliers

    # These count, for each outlier pixel, the pixels that a threshold at its score would flag.
    false_alarms = known - torch.searchsorted(negatives, positives)
    caught = outliers - torch.searchsorted(positives, positives)
    below_or_tied = torch.searchsorted(negatives, positives, side="right").minimum(known)

    # A tie counts as half a pair in the right order.
    doubled_pairs = (below_or_tied + known - false_alarms).masked_fill_(is_padding, 0)
    precision = (caught.double() / (caught + false_alarms)).masked_fill_(is_padding, 0)
    may_be_missed = outliers * has_both * (100 - CAUGHT_PERCENT) // 100
    columns = (
        doubled_pairs.sum(1, keepdim=True).double() / 2 / known / outliers,
        precision.sum(1, keepdim=True) / outliers,
        false_alarms.gather(1, may_be_missed).double() / known,
        has_both.double(),
    )
    return torch.cat(columns, 1).where(has_both, 0)


def _sorted_rows(scores: Tensor) -> Tensor:
    if scores.is_cpu:  # NumPy's sort is many times as fast as torch's.
        return torch.from_numpy(np.sort(scores.numpy()))
    return scores.sort().values
