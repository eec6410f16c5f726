"""Trains one job through Lightning and puts its members in the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import isfinite
from typing import cast

import torch
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from ovnni.core.errors import OvnniError
from ovnni.core.labels import is_known
from ovnni.core.member import Augmentation, Member
from ovnni.core.prediction import as_rows
from ovnni.core.resizing import resize_labels
from ovnni.core.seeds import derive_seed, generator, seeded
from ovnni.core.transfer import is_cuda
from ovnni.data.plan import TrainingData
from ovnni.data.residency import resident
from ovnni.data.split import Split
from ovnni.devices.hardware import float_settings
from ovnni.features.cache import cached_grid
from ovnni.features.runner import Runner
from ovnni.networks.convnet import ConvNet
from ovnni.networks.encoder import Encoder
from ovnni.networks.factory import build
from ovnni.networks.initialisation import initialise
from ovnni.networks.mlp import Mlp
from ovnni.store.members import Store
from ovnni.store.origins import watched_reads
from ovnni.training import modules
from ovnni.training.adaptation import TrunkAdapter
from ovnni.training.batches import Batches, FeatureRows, Images
from ovnni.training.callbacks import make_callbacks
from ovnni.training.checkpoint import EpochCheckpoint
from ovnni.training.pack_module import PackModule
from ovnni.training.plan import Job
from ovnni.training.replay import can_be_replayed
from ovnni.training.trainer import make_trainer
from ovnni.training.watcher import Watcher
from ovnni.training.weight_moments import WeightMoments
from ovnni.training.weight_tracker import WeightTracker

LOGGED_EVERY = 50
VALIDATION_SHARE = 0.1
"""The learning curves use at most this many validation samples for each training one."""


@dataclass(frozen=True)
class TrainingContext:
    """What one process trains with."""

    all_data: Sequence[TrainingData]
    """What any member may train on. Those of folds train on other images than the final ones."""
    runner: Runner
    watcher: Watcher = field(default_factory=Watcher)
    compile: bool = False
    resident: Callable[..., Split] = field(default_factory=lambda: lru_cache(2)(resident))
    """Keeps the last training and validation data decoded, for the next member."""

    def data_of(self, member: Member) -> TrainingData:
        """A frozen member has none of its own, and goes by the first."""
        for data in self.all_data:
            digest = data.digest_with_validation if member.recipe.callbacks else data.digest
            if member.data in ("", digest):
                return data
        raise LookupError(f"The data of {member.name} is not in this run.")

    @property
    def store(self) -> Store:
        assert self.runner.store
        return self.runner.store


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
    validation = _validation_batches(first, context, batches)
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


def make_module(job: Job, context: TrainingContext) -> PackModule:
    """With its members' initial weights."""
    first = job.members[0]
    with seeded("initialiser", *first.stream):
        module = _module_for(job.members, context)
    module.blueprints = [member.blueprint for member in job.members]
    module.augmentation = Augmentation()  # The batches bring theirs, drawn repeatably.
    if first.allows_packing and isinstance(module.networks[0], Mlp):
        module.run_as_one()
    return module


def _module_for(members: Sequence[Member], context: TrainingContext) -> PackModule:
    first = members[0]
    data = context.data_of(first)
    recipe, objective = first.recipe, first.objective
    dtype = torch.float64 if recipe.precision == "float64" else torch.float32
    preprocessing = None if first.trunk else data.preprocessing
    module: PackModule
    if objective.kind == "regression":
        networks = [initial_network(member, context.store) for member in members]
        return modules.Regressor(networks, recipe, preprocessing).to(dtype)

    counts = data.class_counts.clamp(min=1).to(dtype)
    shares = counts / counts.sum()
    if first.adaptation:
        assert first.parent
        train = data.train
        pretrained = context.runner.features(first.parent, train, data.preprocessing)
        return TrunkAdapter(
            cast(Encoder, initial_network(first, context.store)),
            pretrained.of_images(torch.arange(len(train))),
            train.strata,
            shares,
            first.adaptation,
            recipe,
            data.preprocessing,
        )
    if _is_sine_classifier(first):
        return modules.SineEnsembleClassifier(
            [_built(member) for member in members],
            recipe,
            shares,
            preprocessing,
            init=[member.init for member in members],
            seeds=[derive_seed("init", *member.stream) for member in members],
        ).to(dtype)

    networks = [initial_network(member, context.store) for member in members]
    if objective.kind == "one_vs_all":
        module = modules.OneVsAllClassifier(
            networks,
            shares,
            recipe,
            preprocessing,
            positive_classes=[member.objective.classes for member in members],
            unlabelled_negative=objective.unlabelled_negative,
        )
    elif objective.kind == "confidence":
        assert first.parent
        classifier = context.runner.stored_body(first.parent)
        module = modules.ConfidenceRegressor(networks[0], classifier, recipe, preprocessing)
    elif len(networks) > 1:
        module = modules.EnsembleClassifier(networks, recipe, shares, preprocessing)
    else:
        module = modules.AllVsAllClassifier(networks[0], recipe, shares, preprocessing)
    return module.to(dtype)


def _is_sine_classifier(member: Member) -> bool:
    architecture = member.blueprint.architecture
    is_sine = not architecture.factory and architecture.options.get("activation") == "sine"
    return is_sine and member.objective.kind == "all_vs_all" and not member.parent


def _built(member: Member) -> nn.Module:
    with seeded("init", *member.stream):
        try:
            # An adapted trunk's parent has the pretrained weights.
            return build(member.blueprint, pretrained=not member.adaptation).train()
        except OSError as error:
            raise OvnniError(f"Could not fetch the pretrained weights: {error}") from error


def initial_network(member: Member, store: Store) -> nn.Module:
    body = _built(member)
    if isinstance(body, Mlp | ConvNet) and not member.blueprint.architecture.factory:
        initialise(body, member.init, generator("init", *member.stream))
    if member.parent and member.objective.kind != "confidence":
        _warm_start(body, store.read(member.parent).part("weights"))
    return body.double() if member.recipe.precision == "float64" else body


def _warm_start(body: nn.Module, parent: dict[str, Tensor]) -> None:
    """Takes all the parent's weights but the output layer's, whose shape differs."""
    shapes = {name: tensor.shape for name, tensor in body.state_dict().items()}
    fitting = {name: tensor for name, tensor in parent.items() if shapes.get(name) == tensor.shape}
    body.load_state_dict(fitting, strict=False)


def training_batches(member: Member, context: TrainingContext, shard: int = 0) -> Batches:
    recipe, runner = member.recipe, context.runner
    train = context.data_of(member).train
    if member.adaptation:
        train = replace(train, labels=torch.arange(len(train)))
    source = _source(member, train, context)
    batches = Batches(source, recipe.batch_size, recipe.augmentation, member.seed, runner.device)
    batches.workers = runner.workers
    batches.shard, batches.shards = shard, member.replicas
    if len(source) // len(batches) < batches.shards:
        raise OvnniError(f"recipe.batch_size is too small to share among {batches.shards} devices.")
    return batches


def _source(member: Member, split: Split, context: TrainingContext) -> Images | FeatureRows:
    preprocessing, runner = context.data_of(member).preprocessing, context.runner
    if not member.trunk:
        return Images(context.resident(split, preprocessing, runner.device), preprocessing)
    features = runner.features(member.trunk, split, preprocessing)
    chunks, objective = torch.arange(len(split)).split(256), member.objective
    if cells := member.blueprint.architecture.options.get("cells"):
        grid = member.trunk.feature_shape[1:]
        by_chunk = [_cell_labels(split, chunk, grid, cells) for chunk in chunks]
        labels = torch.cat(by_chunk)
        is_used = is_known(labels).any(1)
    else:
        labels = torch.cat([split.read_labels(chunk, features.grid) for chunk in chunks]).flatten()
        is_used = is_known(labels) | objective.unlabelled_negative
    return FeatureRows(features, labels, is_used.nonzero()[:, 0])


def _cell_labels(split: Split, images: Tensor, grid: Sequence[int], cells: int) -> Tensor:
    """(N, cells^2), with a row for each cached position."""
    masks = split.read_labels(images, [cells * side for side in grid])
    by_cell = F.pixel_unshuffle(masks[:, None], cells)
    thinned = resize_labels(by_cell.flatten(0, 1), cached_grid(grid))
    return as_rows(thinned.unflatten(0, by_cell.shape[:2]))


def _validation_batches(member: Member, context: TrainingContext, train: Batches) -> Batches | None:
    if member.adaptation or not len(context.data_of(member).validation):
        return None
    source = _source(member, context.data_of(member).validation, context)
    size = train.batch_size // train.shards or 1
    most = max(size, round(VALIDATION_SHARE * train.samples))
    batches = replace(train, source=source, augmentation=Augmentation(), batch_size=size, most=most)
    return replace(batches, seed=0, epoch=0, shard=0, shards=1) if len(source) else None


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
