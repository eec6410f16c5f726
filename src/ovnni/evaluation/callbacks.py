"""The Lightning callback that feeds one method's metrics."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ovnni.core.prediction import Prediction, Scores
from ovnni.data.plan import ScoredSets
from ovnni.evaluation.records import RecordFile, Spread, coarse_counts
from ovnni.features.runner import Batch
from ovnni.metrics.outcomes import Outcomes
from ovnni.metrics.scoreboard import Scoreboard
from ovnni.model.predictor import Predictor


class MethodMetrics(Callback):
    def __init__(
        self, name: str, predictor: Predictor, data: ScoredSets, device: torch.device
    ) -> None:
        self.name, self.predictor, self.data = name, predictor, data
        self.spread = Spread.of(predictor)
        # MPS has no float64.
        self.device = device if device.type == "cuda" else torch.device("cpu")
        self.scoreboard = Scoreboard(
            data.outlier_sets,
            len(predictor.classes),
            predictor.is_segmentation,
            self.spread.centre,
            sync_on_compute=False,
        ).to(self.device)
        self.records = RecordFile()

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        part, batch = batch
        scores = Scores(*(each.to(self.device) for each in outputs[self.name]))
        update = self._segmented if self.predictor.is_segmentation else self._classified
        update(scores, part, batch)

    def _classified(self, scores: Scores, part: int, batch: Batch) -> None:
        outcomes = self._outcomes(
            self.predictor.finish(scores, ()), torch.as_tensor(batch.truth), part
        )
        self.scoreboard.update(outcomes)
        self.records.append(part, batch.indices, outcomes._asdict())

    def _segmented(self, scores: Scores, part: int, batch: Batch) -> None:
        """Image by image, each at its mask's own size."""
        for index, mask in enumerate(batch.truth):
            mask = mask if mask.ndim else mask.expand(batch.inputs.shape[2:])  # A whole outlier.
            single = Scores(*(each[index, None] for each in scores))
            ranked, top = [], 0
            for band in self.predictor.finish_in_bands(single, mask.shape):
                rows = band.label.shape[1]
                outcomes = self._outcomes(band, mask[None, top : top + rows], part)
                self.scoreboard.add_band(outcomes)
                ranked.append(coarse_counts(outcomes, self.scoreboard.groups, self.spread))
                top += rows
            columns = {"ranked": torch.stack(ranked).sum(0).int(), **self.scoreboard.end_image()}
            self.records.append(
                part, batch.indices[index, None], {k: v[None] for k, v in columns.items()}
            )

    def _outcomes(self, prediction: Prediction, truth: Tensor, part: int) -> Outcomes:
        outlier_set = part if self.data.has_held_out else part - 1
        return Outcomes.of(prediction, truth.to(self.device), outlier_set)
