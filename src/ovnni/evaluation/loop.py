"""One pass over the test data and every outlier set, for all methods at once."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule

from ovnni.evaluation import records
from ovnni.evaluation.callbacks import MethodMetrics
from ovnni.evaluation.thresholds import calibrate, checked_scores, shared_networks
from ovnni.metrics.scoreboard import Values
from ovnni.prediction import Scores
from ovnni.predictors.predictor import Predictor
from ovnni.training.hardware import make_trainer
from ovnni.training.reader import Batch, Reader
from ovnni.training.world import World


@dataclass(frozen=True)
class Evaluation:
    values: Values
    records: np.ndarray


class Evaluator(LightningModule):
    def __init__(self, predictors: Mapping[str, Predictor]) -> None:
        super().__init__()
        self.predictors = predictors  # Not submodules: Lightning would move them back to the CPU.
        self.shared = shared_networks(predictors)

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch

    def test_step(self, part_and_batch: tuple[int, Batch]) -> dict[str, Scores]:
        _, batch = part_and_batch
        with batch.shared(self.shared):
            return {
                name: checked_scores(each, batch.inputs) for name, each in self.predictors.items()
            }


def evaluate(
    predictors: Mapping[str, Predictor], reader: Reader, world: World, keep: float
) -> dict[str, Evaluation]:
    """Sets each predictor's threshold, then scores it. Ranks take whole batches in turn, so none
    is padded and none depends on their number."""
    benchmark, callbacks = reader.benchmark, {}
    for name, (threshold, spread) in world.from_first(
        lambda: calibrate(predictors, reader, keep)
    ).items():
        predictors[name].threshold, predictors[name].keep = threshold, keep
        callbacks[name] = MethodMetrics(predictors[name], benchmark, spread, reader.device)

    shards = [
        (split, reader.chunks(torch.arange(len(split)))[world.rank :: world.size])
        for split in benchmark.scored.values()
    ]
    batches = (
        (part, batch)
        for part, (split, chunks) in enumerate(shards)
        if chunks
        for batch in reader.batches(split, torch.cat(list(chunks)))
    )
    if steps := sum(len(chunks) for _, chunks in shards):
        tracked = reader.watcher.track(batches, "Evaluating", steps)
        trainer = make_trainer(reader.device, callbacks=list(callbacks.values()))
        trainer.test(Evaluator(predictors), iter(tracked), verbose=False)
    return {name: _merged(callback, world) for name, callback in callbacks.items()}


def _merged(callback: MethodMetrics, world: World) -> Evaluation:
    scoreboard = callback.scoreboard.cpu()
    states, shards = zip(
        *world.gather((scoreboard.metric_state, callback.records.close())), strict=True
    )
    for rank, state in enumerate(states):
        if rank != world.rank:
            scoreboard.merge_state(state)
    return Evaluation(scoreboard.compute(), records.joined(list(shards)))


@torch.no_grad()
def seconds_per_image(predictor: Predictor, reader: Reader) -> float:
    """On one batch, sharing nothing with other methods, and with any trunk's own work counted."""
    test = reader.benchmark.test
    images = test.read_images(reader.chunks(torch.arange(len(test)))[0]).to(reader.device)
    timings: list[float] = []
    while len(timings) < 5 and sum(timings) < 0.2:
        started = time.perf_counter()
        predictor.scores(images).certainty.cpu()
        timings.append(time.perf_counter() - started)
    return min(timings) / len(images)
