"""How many samples of each group have each score. Every rank metric follows from these counts."""

from collections.abc import Iterator, Sequence
from mmap import ACCESS_COPY, mmap
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from ovnni.core.errors import OvnniError

KEY_BITS = 20
CHUNK = 2**18
GPU_CHUNK = 2**23


def in_chunks(values: Tensor, marks: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Flat pieces, so that temporaries do not grow with the input. On a CPU they fit the cache."""
    if values.shape != marks.shape:
        raise OvnniError(f"The shapes {tuple(values.shape)} and {tuple(marks.shape)} differ.")
    size = CHUNK if values.is_cpu else GPU_CHUNK
    return zip(values.detach().flatten().split(size), marks.flatten().split(size), strict=True)


def as_flags(name: str, flags: Tensor) -> Tensor:
    if flags.dtype != torch.bool and ((flags != 0) & (flags != 1)).any():
        raise OvnniError(f"{name} must hold only 0 and 1. Leave void labels out.")
    return flags.bool()


def exact_counts(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Each group's scores -> (G, L) counts over the L distinct scores, ascending."""
    levels = np.unique(np.concatenate(groups))
    return np.stack([np.diff(np.sort(g).searchsorted(levels, "right"), prepend=0) for g in groups])


def _occupied_levels(counts: Tensor) -> np.ndarray:
    """Few levels are occupied, and only those leave the device."""
    return counts.index_select(1, counts.sum(0).nonzero()[:, 0]).cpu().numpy()


class RankedCounts(Metric):
    """Exact, or `streaming` in fixed memory: a histogram over the top 20 bits of the float32,
    whose bins are 0.05% wide relative to the score."""

    full_state_update = False
    histogram: Tensor
    scores: list[Tensor]
    memberships: list[Tensor]

    def __init__(self, groups: int, streaming: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.groups, self.streaming = groups, streaming
        if streaming:
            # torchmetrics keeps a copy of each default, which would double the memory.
            self.add_state("histogram", torch.zeros(0, dtype=torch.int64), "sum")
            self._clear_histogram()
        else:
            self.add_state("scores", [], "cat")
            self.add_state("memberships", [], "cat")

    def reset(self) -> None:
        super().reset()
        if self.streaming:
            self._clear_histogram()

    def _clear_histogram(self) -> None:
        bins = self.groups << KEY_BITS
        if self.histogram.is_cpu:  # Few bins are ever used, and untouched pages take no memory.
            pages = mmap(-1, bins * torch.int64.itemsize, access=ACCESS_COPY)
            self.histogram = torch.frombuffer(pages, dtype=torch.int64)
        else:
            self.histogram = self.histogram.new_zeros(bins)

    def update(self, score: Tensor, group: Tensor) -> None:
        self.add_scores(score, group)

    def add_scores(self, score: Tensor, group: Tensor, *, has_void: bool = False) -> None:
        """With `has_void`, a sample with a negative group is left out."""
        chunks = list(in_chunks(score, group))
        if score.numel() and score.max().isnan():
            raise OvnniError("A score is NaN.")
        for scores, groups in chunks:
            if self.streaming:
                self._add_to_histogram(scores, groups, has_void)
            else:
                self.scores.append(
                    scores.to(torch.promote_types(scores.dtype, torch.float32), copy=True)
                )
                self.memberships.append(groups.to(torch.int16, copy=True))

    def _add_to_histogram(self, scores: Tensor, groups: Tensor, has_void: bool) -> None:
        weights = self.histogram.new_ones(1).expand(len(scores))
        if has_void:
            weights, groups = (groups >= 0).long(), groups.clamp(min=0)
        keys = scores.float().contiguous().view(torch.int32) >> (32 - KEY_BITS)
        keys.bitwise_and_((1 << KEY_BITS) - 1).add_(groups.int(), alpha=1 << KEY_BITS)
        self.histogram.index_add_(0, keys, weights)

    def counts(self) -> np.ndarray:
        """(G, L), by ascending score."""
        if self.streaming:
            positive, negative = self.histogram.view(self.groups, 2, -1).unbind(1)
            zero = positive[:, :1] + negative[:, :1]
            below, at, above = map(_occupied_levels, (negative[:, 1:], zero, positive[:, 1:]))
            return np.concatenate([below[:, ::-1], at, above], 1)
        if not len(self.scores):
            return np.zeros((self.groups, 0), np.int64)
        scores = dim_zero_cat(self.scores).cpu().numpy()
        groups = dim_zero_cat(self.memberships).cpu().numpy()
        return exact_counts([scores[groups == group] for group in range(self.groups)])

    def compute(self) -> Any:
        return self.counts()
