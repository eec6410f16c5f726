"""Finds the members that training left no better than guessing, whatever their loss was."""

from collections import defaultdict
from collections.abc import Iterable
from math import ceil
from statistics import fmean

import torch
from torch import Tensor

from ovnni.core.labels import is_known
from ovnni.core.member import Member
from ovnni.core.prediction import as_rows
from ovnni.data.plan import DataPlan
from ovnni.features.runner import Runner
from ovnni.metrics.detection import auroc
from ovnni.metrics.ranking import exact_counts

LEAST_AUROC = 0.6
"""Of a member's outputs for their own classes, on images that it trained on."""
SAMPLED_IMAGES, SAMPLED_MASKS, ROWS_PER_BATCH = 512, 8, 16_384
LEAST_ROWS = 3
"""A class with fewer images or pixels in the sample says nothing about a member."""


def members_at_chance(members: Iterable[Member], plan: DataPlan, runner: Runner) -> set[Member]:
    networks = {
        member: runner.network(member)
        for member in members
        if member.objective.kind in ("all_vs_all", "one_vs_all")
    }
    if not networks:
        return set()
    step = ceil(len(plan.train) / (SAMPLED_MASKS if plan.task.has_masks else SAMPLED_IMAGES))
    sample = plan.train[torch.arange(0, len(plan.train), step)]
    scores, labels = defaultdict(list), defaultdict(list)
    for batch in runner.batches(sample, plan.preprocessing, networks.values()):
        with batch.sharing():
            for member, network in networks.items():
                logits = network(batch.inputs)
                truth = sample.read_labels(batch.indices, logits.shape[2:]).flatten().cpu()
                stride = ceil(len(truth) / ROWS_PER_BATCH)
                scores[member].append(_class_scores(member, as_rows(logits)[::stride]))
                labels[member].append(truth[::stride])
    return {
        member
        for member in networks
        if _is_at_chance(member, torch.cat(scores[member]), torch.cat(labels[member]))
    }


def _class_scores(member: Member, rows: Tensor) -> Tensor:
    """A head may have an output for each class and cell."""
    logits = rows.float().unflatten(1, (member.blueprint.outputs, -1)).mean(2).cpu()
    return logits.log_softmax(1) if member.objective.kind == "all_vs_all" else logits


def _is_at_chance(member: Member, scores: Tensor, labels: Tensor) -> bool:
    aurocs = []
    for column, label in enumerate(member.objective.classes or range(scores.shape[1])):
        sides = is_known(labels) & (labels != label), labels == label
        if min(int(side.sum()) for side in sides) >= LEAST_ROWS:
            aurocs.append(auroc(*exact_counts([scores[side, column].numpy() for side in sides])))
    return bool(aurocs) and fmean(aurocs) < LEAST_AUROC
