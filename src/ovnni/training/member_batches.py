"""The batches that a member trains and is validated on."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.errors import OvnniError
from ovnni.core.labels import is_known
from ovnni.core.member import Augmentation, Member
from ovnni.core.prediction import as_rows
from ovnni.core.resizing import resize_labels
from ovnni.data.split import Split
from ovnni.features.cache import cached_grid
from ovnni.training.batches import Batches, FeatureRows, Images
from ovnni.training.context import TrainingContext

VALIDATION_SHARE = 0.1
"""The learning curves use at most this many validation samples for each training one."""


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


def validation_batches(member: Member, context: TrainingContext, train: Batches) -> Batches | None:
    if member.adaptation or not len(context.data_of(member).validation):
        return None
    source = _source(member, context.data_of(member).validation, context)
    size = train.batch_size // train.shards or 1
    most = max(size, round(VALIDATION_SHARE * train.samples))
    batches = replace(train, source=source, augmentation=Augmentation(), batch_size=size, most=most)
    return replace(batches, seed=0, epoch=0, shard=0, shards=1) if len(source) else None
