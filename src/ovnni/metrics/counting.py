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
    # Neighbouring pixels mostly fall in one cell, where a GPU's threads would have to queue up.
    copies = 1 if cells.is_cpu else max(1, min(MAX_COPIES, length // (SAMPLES_PER_COUNTER * width)))
    # Each row has `copies` histograms, whose first counter takes the negative indices.
    indices = cells.reshape(rows, length).long().clamp(min=-1)
    indices += torch.arange(1, 1 + rows * copies * width, copies * width, device=device)[:, None]
    if copies > 1:
        indices += torch.arange(length, device=device) % copies * width
    if weights is None:
        weights = indices.new_ones(1).expand(rows * length)
    totals = weights.new_zeros(rows * copies * width)
    totals.scatter_add_(0, indices.flatten(), weights.flatten())
    return totals.view(*leading, copies, width)[..., 1:].sum(-2)
