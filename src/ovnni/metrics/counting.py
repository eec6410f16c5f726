"""Histograms of many images at once."""

from math import prod

import torch
from torch import Tensor

MAX_COPIES = 32
SAMPLES_PER_COUNTER = 8


def count_cells(cells: Tensor, size: int, weights: Tensor | None = None) -> Tensor:
    """(..., N) indices below `size` -> (..., size): how often each occurs in each row, or the sum
    of its `weights`. Negative indices are not counted. Unlike `bincount`, this never waits for a
    GPU."""
    *leading, length = cells.shape
    rows, width, device = prod(leading), size + 1, cells.device
    # The first counter of each histogram takes the negative indices.
    indices = cells.reshape(rows, length).clamp(min=-1).add_(1)
    if cells.is_cpu and rows == 1 and length:  # There, `bincount` is faster.
        flat_weights = None if weights is None else weights.flatten()
        return indices[0].bincount(flat_weights, width)[1:].view(*leading, size)

    # Neighbouring pixels mostly fall in one cell, where a GPU's threads would have to queue up. So
    # each row is spread over several copies of its histogram.
    copies = max(1, min(MAX_COPIES, length // (SAMPLES_PER_COUNTER * width)))
    row_starts = torch.arange(0, rows * copies * width, copies * width, device=device)
    indices = indices + row_starts[:, None]
    if copies > 1:
        indices += torch.arange(length, device=device) % copies * width
    if weights is None:
        weights = indices.new_ones(1).expand(rows * length)
    totals = weights.new_zeros(rows * copies * width)
    totals.scatter_add_(0, indices.flatten(), weights.flatten())
    return totals.view(*leading, copies, width)[..., 1:].sum(-2)
