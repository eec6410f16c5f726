"""How many samples of each group have each score. Every rank metric follows from these counts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from ovnni.core.errors import OvnniError

KEY_BITS = 20
CHUNK = 2**18


def in_chunks(values: Tensor, marks: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Flat pieces that fit the cache, so that temporaries do not grow with the input."""
    if values.shape != marks.shape:
        raise OvnniError(f"The shapes {tuple(values.shape)} and {tuple(marks.shape)} differ.")
    return zip(values.detach().flatten().split(CHUNK), marks.flatten().split(CHUNK), strict=True)


def as_flags(name: str, flags: Tensor) -> Tensor:
    if flags.dtype != torch.bool and ((flags != 0) & (flags != 1)).any():
        raise OvnniError(f"{name} must hold only 0 and 1. Leave void labels out.")
    return flags.bool()


def exact_counts(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Each group's scores -> (G, L) counts over the L distinct scores, ascending."""
    levels = np.unique(np.concatenate(groups))
    return np.stack([np.diff(np.sort(g).searchsorted(levels, "right"), prepend=0) for g in groups])


def counts_around(negatives: Tensor, positives: Tensor) -> np.ndarray:
    """(2, L) like `exact_counts`, but with one level for each run of negatives between positives.
    That keeps AUROC, AUPR and FPR95 exact. The sorting is done on the tensors' device."""
    negatives = _sorted(negatives)
    levels, at_level = _sorted(positives).unique_consecutive(return_counts=True)
    edges = torch.stack(
        [torch.searchsorted(negatives, levels, side=side) for side in ("left", "right")], 1
    )
    counts = np.zeros((2, 2 * len(levels) + 1), np.int64)
    counts[0] = np.diff(edges.flatten().cpu().numpy(), prepend=0, append=len(negatives))
    counts[1, 1::2] = at_level.cpu().numpy()
    return counts


def _sorted(scores: Tensor) -> Tensor:
    if scores.is_cpu:  # NumPy's is many times as fast as torch's.
        return torch.from_numpy(np.sort(scores.numpy()))
    return scores.sort().values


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
            self.add_state("histogram", torch.zeros(groups << KEY_BITS, dtype=torch.int64), "sum")
        else:
            self.add_state("scores", [], "cat")
            self.add_state("memberships", [], "cat")

    def update(self, score: Tensor, group: Tensor) -> None:
        chunks = list(in_chunks(score, group))
        if score.numel() and score.max().isnan():
            raise OvnniError("A score is NaN.")
        for scores, groups in chunks:
            if self.streaming:
                keys = scores.float().contiguous().view(torch.int32) >> (32 - KEY_BITS)
                keys.bitwise_and_((1 << KEY_BITS) - 1).add_(groups.int(), alpha=1 << KEY_BITS)
                self.histogram.index_add_(0, keys, self.histogram.new_ones(1).expand(len(keys)))
            else:
                self.scores.append(
                    scores.to(torch.promote_types(scores.dtype, torch.float32), copy=True)
                )
                self.memberships.append(groups.to(torch.int16, copy=True))

    def counts(self) -> np.ndarray:
        """(G, L), by ascending score."""
        if self.streaming:
            positive, negative = np.split(self.histogram.view(self.groups, -1).cpu().numpy(), 2, 1)
            zero = positive[:, :1] + negative[:, :1]
            sides = [side[:, side.any(0)] for side in (negative[:, :0:-1], zero, positive[:, 1:])]
            return np.concatenate(sides, 1)
        if not len(self.scores):
            return np.zeros((self.groups, 0), np.int64)
        scores, groups = (
            dim_zero_cat(each).cpu().numpy() for each in (self.scores, self.memberships)
        )
        return exact_counts([scores[groups == group] for group in range(self.groups)])

    def compute(self) -> Any:
        return self.counts()
