"""The Lightning callback that feeds one method's metrics."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ovnni.core.prediction import Scores
from ovnni.data.plan import ScoredSets
from ovnni.evaluation.records import RecordFile, Spread, coarse_counts
from ovnni.features.batches import Batch
from ovnni.metrics.outcomes import Outcomes
from ovnni.metrics.scoreboard import Scoreboard
from ovnni.model.model import Model

GPU_PIXELS = 2**22
GPU_VALUES = 2**26
"""A GPU scores at most this many mask pixels at once, and this many pixels times classes."""


class MethodMetrics(Callback):
    def __init__(self, name: str, model: Model, data: ScoredSets, device: torch.device) -> None:
        self.name, self.predictor, self.data = name, model.module, data
        self.has_masks = model.task.has_masks
        self.spread = Spread.of(model.calibration)
        # MPS has no float64.
        self.device = device if device.type == "cuda" else torch.device("cpu")
        with self.device:  # The histogram is large, so it is made where it will stay.
            self.scoreboard = Scoreboard(
                data.outlier_sets,
                len(model.classes),
                self.has_masks,
                self.spread.centre,
                sync_on_compute=False,
            ).to(self.device)
        self.records = RecordFile()
        self.pixels_at_once = pixels_at_once(self.device, len(model.classes))

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        part, batch = batch
        scores = Scores(*(maps.to(self.device) for maps in outputs[self.name]))
        update = self._segmented if self.has_masks else self._classified
        update(scores, part, batch)

    def _classified(self, scores: Scores, part: int, batch: Batch) -> None:
        truth = torch.as_tensor(batch.truth).to(self.device)
        outcomes = Outcomes.of(self.predictor.finish(scores, ()), truth, self._outlier_set(part))
        self.scoreboard.update(outcomes)
        self.records.append(part, batch.indices, outcomes._asdict())

    def _segmented(self, scores: Scores, part: int, batch: Batch) -> None:
        """Each image is scored at its mask's own size, in bands if that is large."""
        for images, masks in self._stacked_masks(batch):
            chosen, size = Scores(*(maps[images] for maps in scores)), masks.shape[1:]
            ranked, top = [], 0
            for band in self.predictor.finish_in_bands(chosen, size, self.pixels_at_once):
                rows = band.label.shape[1]
                truth = masks[:, top : top + rows]
                outcomes = Outcomes.by_image(band, truth, self._outlier_set(part))
                self.scoreboard.add_band(outcomes)
                ranked.append(coarse_counts(outcomes, self.scoreboard.groups, self.spread))
                top += rows
            columns = {"ranked": torch.stack(ranked).sum(0).int(), **self.scoreboard.end_images()}
            self.records.append(part, batch.indices[images], columns)

    def _stacked_masks(self, batch: Batch) -> Iterator[tuple[slice, Tensor]]:
        """Yields the neighbours in a batch that can be scored at once, with their masks."""
        # An image of an outlier set has one label for all its pixels.
        masks = [mask if mask.ndim else mask.expand(batch.inputs.shape[2:]) for mask in batch.truth]
        start = 0
        for size, alike in groupby(masks, lambda mask: mask.shape):
            end = start + len(list(alike))
            most = max(1, (self.pixels_at_once or 0) // size.numel())
            for first in range(start, end, most):
                images = slice(first, min(first + most, end))
                yield images, torch.stack(masks[images]).to(self.device)
            start = end

    def _outlier_set(self, part: int) -> int:
        return part if self.data.has_held_out else part - 1


def pixels_at_once(device: torch.device, classes: int) -> int | None:
    """None on a CPU, which takes one image at a time so that its maps stay in the cache."""
    return None if device.type == "cpu" else min(GPU_PIXELS, GPU_VALUES // classes)
