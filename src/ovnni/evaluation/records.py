"""One row for each scored image, which is what the bootstrap resamples.

A classified image's row holds its `Outcomes`. A segmented image's holds their sums, with the ranks
in coarse bins. Rows go to a file as they come, so memory does not grow with the test set.
"""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ovnni.metrics.counting import count_cells
from ovnni.metrics.outcomes import Outcomes
from ovnni.metrics.scoreboard import Totals, Values
from ovnni.model.calibration import Calibration

PIXEL_LEVELS = 512
IMAGE_LEVELS = 4096
KEYS = ("part", "index")


@dataclass(frozen=True)
class Evaluation:
    values: Values
    records: np.ndarray
    confusion: np.ndarray


class Spread(NamedTuple):
    """Where known data's certainties lie, which histograms of them need to know."""

    centre: float
    width: float

    @classmethod
    def of(cls, calibration: Calibration) -> Self:
        known, threshold = calibration.certainties, calibration.threshold
        if known is None:
            return cls(threshold if isfinite(threshold) else 0.0, 1.0)
        return cls(float(known[(len(known) - 1) // 2]), float(known.std(dtype=float)) or 1.0)

    def levels(self, certainty: Tensor, count: int = PIXEL_LEVELS, per_width: int = 64) -> Tensor:
        """They rise as the certainty falls: `per_width` to a deviation near the centre, and fewer
        far out."""
        standard = (self.centre - certainty) / self.width
        return (per_width * standard.asinh() + count / 2).clamp_(0, count - 1).long()


def coarse_counts(outcomes: Outcomes, groups: int, spread: Spread) -> Tensor:
    """(B, G, 512), from a row of outcomes for each image."""
    cells = spread.levels(outcomes.certainty).add_(outcomes.group, alpha=PIXEL_LEVELS)
    return count_cells(cells, groups * PIXEL_LEVELS).unflatten(-1, (groups, PIXEL_LEVELS))


class RecordFile:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.dtype: Any = None

    def append(self, part: int, indices: Tensor, columns: Mapping[str, Tensor]) -> None:
        keyed = {"part": torch.full_like(indices, part), "index": indices, **columns}
        arrays = {name: column.cpu().numpy() for name, column in keyed.items()}
        self.dtype = np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
        self.file.write(np.rec.fromarrays(list(arrays.values()), self.dtype).tobytes())

    def close(self) -> np.ndarray | None:
        with self.file:
            self.file.seek(0)
            return None if self.dtype is None else np.frombuffer(self.file.read(), self.dtype)


def joined(shards: list[np.ndarray | None]) -> np.ndarray:
    rows = np.concatenate([shard for shard in shards if shard is not None])
    return rows[np.lexsort((rows["index"], rows["part"]))]


def totaller(records: np.ndarray, groups: int, classes: int) -> Callable[[np.ndarray], Totals]:
    """A function from the indices of some rows, repeats allowed, to their totals."""
    names = [name for name in records.dtype.names or () if name not in KEYS]
    if "ranked" in names:
        columns = {name: records[name].astype(float) for name in names}

        def of_pixels(rows: np.ndarray) -> Totals:
            weights = np.bincount(rows, minlength=len(records)).astype(float)
            return {name: np.einsum("n,n...->...", weights, columns[name]) for name in names}

        return of_pixels

    outcomes = Outcomes(*(torch.from_numpy(records[name].copy()) for name in names))
    distinct, rank = np.unique(-records["certainty"], return_inverse=True)
    levels = min(len(distinct), IMAGE_LEVELS)
    cells = records["group"] * levels + rank * levels // len(distinct)

    def of_images(rows: np.ndarray) -> Totals:
        sums = outcomes.at(torch.from_numpy(rows)).sums(groups, classes)
        ranked = np.bincount(cells[rows], minlength=groups * levels).reshape(groups, levels)
        return {"ranked": ranked, **{name: total.numpy() for name, total in sums.items()}}

    return of_images
