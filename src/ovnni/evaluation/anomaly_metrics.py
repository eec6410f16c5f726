"""The callback for a set whose masks say only known or not: its anomalies against its own known
pixels."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.prediction import resize_maps
from ovnni.data.formats.anomalies import AnomalySet
from ovnni.data.split import Split
from ovnni.evaluation.intervals import interval_of, resamples
from ovnni.evaluation.records import Spread
from ovnni.metrics.components import ANOMALIES, OBSTACLES, component_metrics, component_scores
from ovnni.metrics.detection import detection_metrics
from ovnni.metrics.undefined import ratio
from ovnni.model.calibration import Calibration
from ovnni.model.model import Model

LEVELS, COARSE_LEVELS = 2**16, 2**10
"""For the figures, and for their resamples."""
LEVELS_PER_WIDTH = 2**12


class AnomalyMetrics(Callback):
    """Components need the threshold of the whole set, so the maps wait in a file meanwhile."""

    def __init__(self, name: str, model: Model, data: AnomalySet) -> None:
        self.name, self.calibration, self.data = name, model.calibration, data
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def on_test_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        for certainty in outputs[self.name].certainty.cpu():
            np.save(self.file, certainty.numpy())

    def compute(self, bootstrap: int) -> dict[str, Sequence[float]]:
        """Each metric's value and interval."""
        with self.file:
            return _measured(self.file, self.calibration, self.data, bootstrap)


def _maps(file: IO[bytes], split: Split) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Each image's certainty at its mask's size, and the mask."""
    file.seek(0)
    for index in torch.arange(len(split)).split(1):
        (mask,) = split.read_truth(index)
        certainty = torch.from_numpy(np.load(file))
        yield resize_maps(certainty[None, None], mask.shape)[0, 0], mask.numpy()


def _measured(
    file: IO[bytes], calibration: Calibration, data: AnomalySet, bootstrap: int
) -> dict[str, Sequence[float]]:
    spread, totals = Spread.of(calibration), np.zeros((2, LEVELS), np.int64)
    coarse, kept = [], []
    for certainty, mask in _maps(file, data.split):
        levels = spread.levels(certainty, LEVELS, LEVELS_PER_WIDTH).numpy()
        is_kept = (certainty >= calibration.threshold).numpy()
        kinds = (mask != OUTLIER) & (mask != VOID), mask == OUTLIER
        counts = np.stack([np.bincount(levels[kind], minlength=LEVELS) for kind in kinds])
        totals += counts
        coarse.append(counts.reshape(2, COARSE_LEVELS, -1).sum(2))
        kept.append([is_kept[kind].sum() for kind in kinds])

    flagged = totals[:, ::-1].cumsum(1)[:, ::-1]
    best_f1 = (2 * flagged[1] / (flagged.sum(0) + flagged[1, 0])).argmax()
    smallest = OBSTACLES if data.has_small_objects else ANOMALIES
    components = []
    for certainty, mask in _maps(file, data.split):
        is_flagged = spread.levels(certainty, LEVELS, LEVELS_PER_WIDTH).numpy() >= best_f1
        components.append(component_scores(is_flagged, mask, smallest))

    def measures(images: np.ndarray, counts: np.ndarray) -> dict[str, float]:
        detection = detection_metrics(counts[0], counts[1])
        known_kept, accepted = np.take(kept, images, 0).sum(0)
        known, outliers = counts.sum(1)
        scores = (np.concatenate([components[i][side] for i in images]) for side in (0, 1))
        return {
            **{f"pixel_{name}": detection[name] for name in ("auroc", "aupr", "fpr95")},
            "pixel_known_kept": ratio(known_kept, known, "there are no such pixels"),
            "pixel_outliers_accepted": ratio(accepted, outliers, "there are no such pixels"),
            **component_metrics(*scores),
        }

    everything, by_image = np.arange(len(coarse)), np.stack(coarse)
    drawn = [
        measures(images, by_image[images].sum(0))
        for images in resamples(np.zeros_like(everything), everything, bootstrap)
    ]
    measured: dict[str, Sequence[float]] = {}
    for metric, value in measures(everything, totals).items():
        rough, *bounds = interval_of([resample[metric] for resample in drawn])
        measured[metric] = value, *np.clip(np.add(bounds, value - rough), 0, 1).tolist()
    return measured
