"""What a scoring rule and a predictor return. Trailing axes are (H, W) for pixels, else none."""

from collections.abc import Sequence
from math import isqrt
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Scores(NamedTuple):
    log_scores: Tensor
    """(B, K, ...). Their exponentials need not sum to 1."""

    certainty: Tensor
    """(B, ...). Rises with the confidence but never saturates, so ranks and thresholds use it.
    For most rules it is the confidence's log-odds."""


class Prediction(NamedTuple):
    label: Tensor
    """(B, ...) int64: the most likely known class, also where `unknown` is set."""

    confidence: Tensor
    """(B, ...) in [0, 1]."""

    unknown: Tensor
    """(B, ...) bool: the certainty is below the predictor's threshold."""

    certainty: Tensor
    log_scores: Tensor


def as_rows(maps: Tensor) -> Tensor:
    """(B, C, ...) -> (N, C), a row for each image or position."""
    return maps.movedim(1, -1).flatten(0, -2)


def spread_cells(logits: Tensor, classes: int) -> Tensor:
    """(B, K c^2, h, w) -> (B, K, c h, c w), for a head with c x c cells at each position."""
    cells = isqrt(logits.shape[1] // classes)
    return F.pixel_shuffle(logits, cells) if cells > 1 else logits


def resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """(B, C, h, w) -> (B, C, *size), bilinear. (B, C) passes unchanged."""
    if maps.ndim == 2:
        return maps
    if all(isinstance(side, int) for side in size) and tuple(maps.shape[2:]) == tuple(size):
        return maps  # During export, a side is a symbol and the resize has to stay in the graph.
    return F.interpolate(maps, tuple(size), mode="bilinear")


def resize_band(maps: Tensor, size: Sequence[int], rows: slice) -> Tensor:
    """Those rows of `resize_maps(maps, size)`, without computing the others."""
    height = maps.shape[2]
    centres = torch.arange(size[0], device=maps.device)[rows] + 0.5
    sources = (centres * (height / size[0]) - 0.5).clamp(min=0)
    above = sources.long()
    below = (above + 1).clamp(max=height - 1)
    band = torch.lerp(maps[:, :, above], maps[:, :, below], (sources - above)[:, None])
    return resize_maps(band, (len(above), size[1]))
