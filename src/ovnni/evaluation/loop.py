"""One pass over the test data and every outlier set, for all models at once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning import Callback, LightningModule
from torch import Tensor

from ovnni.core.prediction import Scores
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.transfer import free_gpu_bytes, to_device_async
from ovnni.data.formats.anomalies import AnomalySet
from ovnni.data.plan import ScoredSets
from ovnni.data.split import Split
from ovnni.devices.world import World
from ovnni.evaluation import records
from ovnni.evaluation.anomaly_metrics import AnomalyMetrics
from ovnni.evaluation.callbacks import MethodMetrics
from ovnni.evaluation.intervals import Result
from ovnni.evaluation.records import Evaluation
from ovnni.features.batches import Batch, in_chunks
from ovnni.features.runner import Runner
from ovnni.model.model import Model, by_preprocessing
from ovnni.training.trainer import make_trainer

MAX_BATCH_FACTOR = 8
BYTES_PER_BATCH = 8 * 2**30
"""The GPU memory allowed for one of a CPU's batches. ODIN's gradients need the most."""
MAX_MASK_PIXELS = 2**23
"""Batches are joined only up to this many mask pixels, since masks are held at their own size."""


class Evaluator(LightningModule):
    def __init__(self, models: Mapping[str, Model]) -> None:
        super().__init__()
        self.models = models

    def transfer_batch_to_device(
        self, part_and_batch: tuple[int, Batch], device: torch.device, *_: Any
    ) -> tuple[int, Batch]:
        """The inputs are there already. The truth goes to a GPU once, for all methods."""
        part, batch = part_and_batch
        if device.type != "cuda":
            return part, batch
        if isinstance(batch.truth, Tensor):
            return part, replace(batch, truth=to_device_async(batch.truth, device))
        return part, replace(batch, truth=[to_device_async(mask, device) for mask in batch.truth])

    def test_step(self, part_and_batch: tuple[int, Batch]) -> dict[str, Scores]:
        _, batch = part_and_batch
        with batch.sharing():
            return {
                name: model.rule.finite_scores(batch.inputs, name)
                for name, model in self.models.items()
            }


def evaluate(
    models: Mapping[str, Model], data: ScoredSets, runner: Runner, world: World | None = None
) -> dict[str, Evaluation]:
    world = world or World()
    callbacks = {
        name: MethodMetrics(name, model, data, runner.device) for name, model in models.items()
    }
    _score(models, list(data.splits.values()), callbacks, runner, world)
    return {name: _merged(callback, world) for name, callback in callbacks.items()}


def evaluate_anomalies(
    models: Mapping[str, Model], set_name: str, data: AnomalySet, runner: Runner, bootstrap: int
) -> list[Result]:
    callbacks = {name: AnomalyMetrics(name, model, data) for name, model in models.items()}
    _score(models, [data.split], callbacks, runner, World())
    return [
        Result(name, set_name, metric, *values)
        for name, callback in callbacks.items()
        for metric, values in callback.compute(bootstrap).items()
    ]


def _score(
    models: Mapping[str, Model],
    splits: Sequence[Split],
    callbacks: Mapping[str, Callback],
    runner: Runner,
    world: World,
) -> None:
    """Each model, which must be on the runner's device, reads the images in its own way. Ranks
    take whole batches in turn, so none is padded. On a CPU, none depends on their number."""
    for preprocessing, group in by_preprocessing(models).items():
        has_masks = all(model.task.has_masks for model in group.values())
        rules = [model.rule for model in group.values()]
        factor = batch_factor(runner.device, world) if has_masks else 1
        shards = [(split, _own_chunks(split, preprocessing, world, factor)) for split in splits]
        batches = (
            (part, batch)
            for part, (split, chunks) in enumerate(shards)
            for batch in runner.batches(split, preprocessing, rules, chunks)
        )
        if steps := sum(len(chunks) for _, chunks in shards):
            tracked = runner.progress.track(batches, "Evaluating", steps)
            trainer = make_trainer(runner.device, [callbacks[name] for name in group])
            trainer.test(Evaluator(group), iter(tracked), verbose=False)


def batch_factor(device: torch.device, world: World) -> int:
    """How many of a CPU's batches a segmenter takes at once. With only one, a GPU would mostly wait
    for the host to queue its kernels. The ranks may all share this GPU."""
    return max(1, min(MAX_BATCH_FACTOR, free_gpu_bytes(device) // world.size // BYTES_PER_BATCH))


def _own_chunks(
    split: Split, preprocessing: Preprocessing, world: World, factor: int
) -> Sequence[Tensor]:
    """The indices of this rank's batches. They are dealt out before up to `factor` of them are
    joined, so ranks need not agree on that."""
    chunks = in_chunks(split, preprocessing)[world.rank :: world.size]
    if factor > 1 and chunks and split.has_masks:
        mask_pixels = len(chunks[0]) * split.read_truth(chunks[0][:1])[0].numel()
        factor = max(1, min(factor, MAX_MASK_PIXELS // mask_pixels))
    return [
        torch.cat(list(chunks[start : start + factor])) for start in range(0, len(chunks), factor)
    ]


def _merged(callback: MethodMetrics, world: World) -> Evaluation:
    scoreboard = callback.scoreboard.cpu() if world.size > 1 else callback.scoreboard
    gathered = world.gather((scoreboard.metric_state, callback.records.close()))
    for rank, (state, _) in enumerate(gathered):
        if rank != world.rank:
            scoreboard.merge_state(state)
    rows = records.joined([shard for _, shard in gathered])
    return Evaluation(scoreboard.compute(), rows, scoreboard.confusion.cpu().numpy())
