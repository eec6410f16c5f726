"""Trains one job through Lightning and puts its members in the store."""

from dataclasses import replace
from math import isfinite
from typing import cast

import torch
from torch import Tensor, distributed, nn

from ovnni.data.split import Lazy, Split
from ovnni.errors import OvnniError
from ovnni.labels import is_known
from ovnni.member import Augmentation, Member
from ovnni.networks.convnet import ConvNet
from ovnni.networks.factory import build
from ovnni.networks.initialisation import initialise
from ovnni.networks.mlp import Mlp
from ovnni.networks.packing import Alone, PackedMlp
from ovnni.seeds import generator, seeded
from ovnni.training import modules
from ovnni.training.batches import Batches, FeatureRows, Images
from ovnni.training.checkpoint import EpochCheckpoint
from ovnni.training.hardware import arithmetic, make_trainer
from ovnni.training.plan import Job, is_packable
from ovnni.training.reader import Reader
from ovnni.training.store import Store, write_entry
from ovnni.training.weight_tracker import WeightTracker

VALIDATION_SHARE = 0.1
"""The learning curves use at most this many validation samples for each training one."""


def fit(
    job: Job, reader: Reader, *, shard: int = 0, compiled: bool = False, flops_after: float = 0
) -> list[str]:
    """Returns a message for each member that diverged. The others are stored all the same."""
    first, store = job.members[0], reader.store
    bodies = [initial_network(member, store) for member in job.members]
    if first.objective.kind == "frozen":
        if shard == 0:
            _publish(first, {"weights": bodies[0].state_dict()}, reader, {}, 0)
        return []

    module = make_module(job, bodies, reader, shard)
    tracker = WeightTracker(bodies[0]) if first.recipe.track_weights else None
    checkpoint = EpochCheckpoint(job, module, tracker, reader)
    checkpoint.restore()
    if first.replicas > 1:  # Or rank 0 could finish, and remove the state that others still read.
        distributed.all_reduce(torch.zeros(1))
    if compiled:
        module.pack.compile()
    batches, epochs = module.batches, first.epochs
    validation = _validation_batches(first, reader, batches)
    trainer = make_trainer(
        reader.device,
        first.recipe.precision,
        max_epochs=epochs - batches.epoch,
        benchmark=reader.device.type == "cuda",
        limit_val_batches=None if validation else 0,
        callbacks=[checkpoint, *filter(None, [tracker])],
    )
    reader.watcher.job_started(
        job, batches.epoch * len(batches), epochs * len(batches), flops_after
    )
    try:
        with arithmetic(tf32=first.recipe.tf32), seeded():
            trainer.fit(module, batches, validation)
    finally:
        reader.watcher.job_ended()

    diverged = []
    for place, (member, weights) in enumerate(
        zip(job.members, module.pack.member_states(), strict=True)
    ):
        curves = {
            name: [e[name][place] for e in checkpoint.losses] for name in checkpoint.losses[0]
        }
        if not isfinite(curves["train_loss"][-1]) or not _all_finite(weights):
            diverged.append(
                f"{member.name} diverged: its loss or weights are no longer finite. "
                "Lower recipe.learning_rate or init.sigma."
            )
        elif shard == 0:
            parts = {"weights": weights, "tracker": tracker.tensors if tracker else {}}
            _publish(member, parts, reader, curves, checkpoint.seconds / len(job.members))
    if shard == 0:
        checkpoint.path.unlink(missing_ok=True)
    return diverged


def initial_network(member: Member, store: Store) -> nn.Module:
    with seeded("init", *member.stream):
        try:
            body = build(member.blueprint, pretrained=True)
        except OSError as error:
            raise OvnniError(f"Could not fetch the pretrained weights: {error}") from error
    if isinstance(body, Mlp | ConvNet) and not member.blueprint.architecture.factory:
        initialise(body, member.init, generator("init", *member.stream))
    if member.parent and member.objective.kind != "confidence":
        _warm_start(body, store.read(member.parent).part("weights"))
    return body.double() if member.recipe.precision == "float64" else body


def _warm_start(body: nn.Module, parent: dict[str, Tensor]) -> None:
    """Takes all the parent's weights but the output layer's, whose shape differs."""
    own = body.state_dict()
    fitting = {k: v for k, v in parent.items() if k in own and v.shape == own[k].shape}
    body.load_state_dict(fitting, strict=False)


def make_module(
    job: Job, bodies: list[nn.Module], reader: Reader, shard: int = 0
) -> modules.MemberModule:
    first, benchmark = job.members[0], reader.benchmark
    recipe, source = first.recipe, _source(first, benchmark.train, reader)
    from_files = isinstance(source, Images) and isinstance(source.split.images, Lazy)
    batches = Batches(source, recipe.batch_size, recipe.augmentation, first.seed, reader.device)
    batches.workers = reader.workers if from_files else 0
    batches.shard, batches.shards = shard, first.replicas
    if len(source) // len(batches) < batches.shards:
        raise OvnniError(f"recipe.batch_size is too small to share among {batches.shards} devices.")

    pack = PackedMlp(cast(list[Mlp], bodies)) if is_packable(first) else Alone(bodies[0])
    pack.train()  # Lightning keeps the mode that it is given.
    if first.objective.kind == "regression":
        return modules.Regressor(job.members, pack, batches, torch.ones(1))
    counts = benchmark.class_counts.clamp(min=1).to(next(pack.parameters()).dtype)
    arguments = job.members, pack, batches, counts / counts.sum()
    if first.objective.kind == "one_vs_all":
        return modules.OneVsAllClassifier(*arguments)
    if first.objective.kind == "confidence":
        classifier = reader.stored_body(cast(Member, first.parent))
        return modules.ConfidenceRegressor(*arguments, classifier=classifier)
    return (modules.EnsembleClassifier if bodies[1:] else modules.AllVsAllClassifier)(*arguments)


def _source(member: Member, split: Split, reader: Reader) -> Images | FeatureRows:
    if not member.trunk:
        return Images(split.resident(reader.device), reader.benchmark.preprocessing)
    features = reader.features(member.trunk, split)
    chunks = torch.arange(len(split)).split(256)
    labels = torch.cat(
        [split.read_labels(chunk, features.shape[1:-1]) for chunk in chunks]
    ).flatten()
    used = (is_known(labels) | member.objective.unlabelled_negative).nonzero()[:, 0]
    return FeatureRows(features.flatten(0, -2), labels, used)


def _validation_batches(member: Member, reader: Reader, train: Batches) -> Batches | None:
    if not len(reader.benchmark.validation):
        return None
    source = _source(member, reader.benchmark.validation, reader)
    size = train.batch_size // train.shards or 1
    most = max(size, round(VALIDATION_SHARE * train.samples))
    batches = replace(train, source=source, augmentation=Augmentation(), batch_size=size, most=most)
    return replace(batches, seed=0, epoch=0, shard=0, shards=1, workers=0) if len(source) else None


def _all_finite(weights: dict[str, Tensor]) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in weights.values())


def _publish(
    member: Member,
    parts: dict[str, dict[str, Tensor]],
    reader: Reader,
    curves: dict[str, list[float]],
    seconds: float,
) -> None:
    info = {"name": member.name, "dataset": reader.benchmark.name, "member": member.description}
    write_entry(
        reader.store.member_path(member), parts, info | {"curves": curves, "seconds": seconds}
    )
