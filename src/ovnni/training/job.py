"""Trains one job through Lightning and puts its members in the store."""

from math import isfinite

import torch
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor, distributed

from ovnni.core.member import Member
from ovnni.core.seeds import seeded
from ovnni.core.transfer import is_cuda
from ovnni.devices.hardware import float_settings
from ovnni.store.origins import watched_reads
from ovnni.training.callbacks import make_callbacks
from ovnni.training.checkpoint import EpochCheckpoint
from ovnni.training.context import TrainingContext
from ovnni.training.member_batches import training_batches, validation_batches
from ovnni.training.member_modules import initial_network, make_module
from ovnni.training.plan import Job
from ovnni.training.replay import can_be_replayed
from ovnni.training.trainer import make_trainer
from ovnni.training.weight_moments import WeightMoments
from ovnni.training.weight_tracker import WeightTracker

LOGGED_EVERY = 50


def train_job(
    job: Job, context: TrainingContext, *, shard: int = 0, flops_after: float = 0
) -> list[str]:
    """Returns a message for each member that diverged. The others are stored all the same."""
    first, device = job.members[0], context.runner.device
    if first.objective.kind == "frozen":
        if shard == 0:
            weights = initial_network(first, context.store).state_dict()
            _publish(first, {"weights": weights}, context, {}, 0)
        return []

    if first.users_code:
        watched_reads()
    module, batches = make_module(job, context), training_batches(first, context, shard)
    validation = validation_batches(first, context, batches)
    tracker: WeightTracker | WeightMoments | None = None
    if snapshots := first.recipe.snapshots:
        tracker = WeightMoments(module.networks[0], snapshots, first.epochs * len(batches))
    elif first.recipe.track_weights:
        tracker = WeightTracker(module.networks[0])
    checkpoint = EpochCheckpoint(
        job, module, batches, tracker, context.store, context.data_of(first).name, context.watcher
    )
    users_callbacks = make_callbacks(first.recipe.callbacks)
    checkpoint.is_resumable = not any(callback.state_dict() for callback in users_callbacks)
    is_replayed = is_cuda(device) and can_be_replayed(first)
    folder = context.store.root / "callbacks" / first.key
    trainer = make_trainer(
        device,
        [checkpoint, *filter(None, [tracker]), *users_callbacks],
        first.recipe.precision,
        max_epochs=first.epochs,
        # For an ENet, cuDNN's search for kernels takes 12 s and gains 2%.
        benchmark=device.type == "cuda" and not is_replayed,
        limit_val_batches=None if validation else 0,
        default_root_dir=folder,
        logger=CSVLogger(folder, "", "") if users_callbacks and shard == 0 else False,
        log_every_n_steps=min(LOGGED_EVERY, len(batches)),
    )
    checkpoint.restore(trainer)
    if first.replicas > 1:  # Or rank 0 could finish, and remove the state that others still read.
        distributed.all_reduce(torch.zeros(1))
    if is_replayed:
        module.replay_steps(device)
    if context.compile:
        module.pack.compile()
    context.watcher.job_started(job, module.steps_done, first.epochs * len(batches), flops_after)
    try:
        with float_settings(tf32=first.recipe.tf32), seeded():
            trainer.fit(module, batches, validation)
    finally:
        module.replayed = None  # Its graphs hold on to a step's memory.
        context.watcher.job_ended()
        checkpoint.finish_saving()

    diverged = []
    for index, weights in enumerate(module.member_states()):
        member, epochs = job.members[index], checkpoint.losses
        curves = {name: [epoch[name][index] for epoch in epochs] for name in epochs[0]}
        if not isfinite(curves["train_loss"][-1]) or not _all_finite(weights):
            diverged.append(
                f"{member.name} diverged: its loss or weights are no longer finite. "
                "Lower recipe.learning_rate or init.sigma."
            )
        elif shard == 0:
            parts = {"weights": weights, "tracker": tracker.tensors if tracker else {}}
            _publish(member, parts, context, curves, checkpoint.seconds / len(job.members))
    if shard == 0:
        checkpoint.path.unlink(missing_ok=True)
    return diverged


def _all_finite(weights: dict[str, Tensor]) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in weights.values())


def _publish(
    member: Member,
    parts: dict[str, dict[str, Tensor]],
    context: TrainingContext,
    curves: dict[str, list[float]],
    seconds: float,
) -> None:
    info = {"dataset": context.data_of(member).name, "curves": curves, "seconds": seconds}
    context.store.write(member, parts, info)
