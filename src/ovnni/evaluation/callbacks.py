"""The Lightning callback that feeds one method's metrics."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from ovnni.data.benchmark import Benchmark
from ovnni.evaluation.records import RecordFile, coarse_counts
from ovnni.evaluation.thresholds import Spread
from ovnni.metrics.outcomes import Outcomes
from ovnni.metrics.scoreboard import Scoreboard
from ovnni.prediction import Scores
from ovnni.predictors.predictor import Predictor
from ovnni.training.reader import Batch


class MethodMetrics(Callback):
    def __init__(
        self, predictor: Predictor, benchmark: Benchmark, spread: Spread, device: torch.device
    ) -> None:
        self.predictor, self.benchmark, self.spread = predictor, benchmark, spread
        self.device = (
            device if device.type == "cuda" else torch.device("cpu")
        )  # MPS has no float64.
        self.scoreboard = Scoreboard(
            benchmark.outlier_sets,
            len(benchmark.classes),
            benchmark.is_segmentation,
            spread.centre,
            sync_on_compute=False,
        ).to(self.device)
        self.records = RecordFile()

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        part, batch = batch
        scores = Scores(*(each.to(self.device) for each in outputs[self.predictor.method]))
        update = self._segmented if self.benchmark.is_segmentation else self._classified
        update(scores, part, batch)

    def _classified(self, scores: Scores, part: int, batch: Batch) -> None:
        outcomes = self._scored(scores, torch.as_tensor(batch.truth), part)
        self.records.append(part, batch.indices, outcomes._asdict())

    def _segmented(self, scores: Scores, part: int, batch: Batch) -> None:
        """Image by image, each at its mask's own size."""
        for place, mask in enumerate(batch.truth):
            mask = mask if mask.ndim else mask.expand(batch.inputs.shape[2:])  # A whole outlier.
            outcomes = self._scored(Scores(*(s[place, None] for s in scores)), mask[None], part)
            ranked = coarse_counts(outcomes, self.scoreboard.groups, self.spread)
            columns = {"ranked": ranked, **self.scoreboard.latest}
            self.records.append(
                part, batch.indices[place, None], {k: v[None] for k, v in columns.items()}
            )

    def _scored(self, scores: Scores, truth: Tensor, part: int) -> Outcomes:
        prediction = self.predictor.finish(scores, truth.shape[1:])
        outlier_set = part - (not self.benchmark.has_held_out)
        outcomes = Outcomes.of(prediction, truth.to(self.device), outlier_set)
        self.scoreboard.update(outcomes)
        return outcomes
