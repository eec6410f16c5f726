"""The Lightning callback that feeds one method's metrics."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ovnni.data.benchmark import ScoredSets
from ovnni.evaluation.records import RecordFile, Spread, coarse_counts
from ovnni.metrics.outcomes import Outcomes
from ovnni.metrics.scoreboard import Scoreboard
from ovnni.prediction import Scores
from ovnni.predictors.predictor import Predictor
from ovnni.runner import Batch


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
        outcomes = self._scored(scores, torch.as_tensor(batch.truth), part)
        self.records.append(part, batch.indices, outcomes._asdict())

    def _segmented(self, scores: Scores, part: int, batch: Batch) -> None:
        """Image by image, each at its mask's own size."""
        for index, mask in enumerate(batch.truth):
            mask = mask if mask.ndim else mask.expand(batch.inputs.shape[2:])  # A whole outlier.
            outcomes = self._scored(Scores(*(s[index, None] for s in scores)), mask[None], part)
            ranked = coarse_counts(outcomes, self.scoreboard.groups, self.spread)
            columns = {"ranked": ranked, **self.scoreboard.latest}
            self.records.append(
                part, batch.indices[index, None], {k: v[None] for k, v in columns.items()}
            )

    def _scored(self, scores: Scores, truth: Tensor, part: int) -> Outcomes:
        prediction = self.predictor.finish(scores, truth.shape[1:])
        outlier_set = part if self.data.has_held_out else part - 1
        outcomes = Outcomes.of(prediction, truth.to(self.device), outlier_set)
        self.scoreboard.update(outcomes)
        return outcomes
