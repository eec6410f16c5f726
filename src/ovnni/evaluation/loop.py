"""One pass over the test data and every outlier set, for all predictors at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from lightning import LightningModule

from ovnni.core.prediction import Scores
from ovnni.data.plan import ScoredSets
from ovnni.devices.world import World
from ovnni.evaluation import records
from ovnni.evaluation.callbacks import MethodMetrics
from ovnni.features.runner import Batch, Runner, in_chunks
from ovnni.metrics.scoreboard import Values
from ovnni.model.predictor import Predictor, by_preprocessing
from ovnni.training.trainer import make_trainer


@dataclass(frozen=True)
class Evaluation:
    values: Values
    records: np.ndarray
    confusion: np.ndarray


class Evaluator(LightningModule):
    def __init__(self, predictors: Mapping[str, Predictor]) -> None:
        super().__init__()
        self.predictors = predictors  # Not submodules: Lightning would move them back to the CPU.

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch

    def test_step(self, part_and_batch: tuple[int, Batch]) -> dict[str, Scores]:
        _, batch = part_and_batch
        with batch.sharing():
            return {
                name: each.rule.finite_scores(batch.inputs, name)
                for name, each in self.predictors.items()
            }


def evaluate(
    predictors: Mapping[str, Predictor],
    data: ScoredSets,
    runner: Runner,
    world: World | None = None,
) -> dict[str, Evaluation]:
    """Each predictor, which must be on the runner's device, reads the images in its own way. Ranks
    take whole batches in turn, so none is padded and none depends on their number."""
    world = world or World()
    callbacks = {
        name: MethodMetrics(name, each, data, runner.device) for name, each in predictors.items()
    }
    for preprocessing, group in by_preprocessing(predictors).items():
        shards = [
            (split, in_chunks(split, preprocessing)[world.rank :: world.size])
            for split in data.splits.values()
        ]
        batches = (
            (part, batch)
            for part, (split, chunks) in enumerate(shards)
            for batch in runner.batches(split, preprocessing, group.values(), chunks)
        )
        if steps := sum(len(chunks) for _, chunks in shards):
            tracked = runner.progress.track(batches, "Evaluating", steps)
            trainer = make_trainer(runner.device, [callbacks[name] for name in group])
            trainer.test(Evaluator(group), iter(tracked), verbose=False)
    return {name: _merged(callback, world) for name, callback in callbacks.items()}


def _merged(callback: MethodMetrics, world: World) -> Evaluation:
    scoreboard = callback.scoreboard.cpu()
    states, shards = zip(
        *world.gather((scoreboard.metric_state, callback.records.close())), strict=True
    )
    for rank, state in enumerate(states):
        if rank != world.rank:
            scoreboard.merge_state(state)
    return Evaluation(
        scoreboard.compute(), records.joined(list(shards)), scoreboard.confusion.numpy()
    )
