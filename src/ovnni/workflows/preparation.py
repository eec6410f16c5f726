"""From a benchmark to a run's `Setup`: the pixels that a trunk expects, and which images train."""

from dataclasses import replace
from math import ceil

import torch

from ovnni.core.member import Adaptation, Architecture, Member, Objective, Recipe
from ovnni.data.plan import DataPlan
from ovnni.data.split import Split
from ovnni.data.splits.drawing import fold_numbers
from ovnni.methods import Setup
from ovnni.networks.factory import pretrained_interpolation, pretrained_scale

FOLDS = 4
MAX_CROSS_FITTED = 400
"""With more images than this held back, those that are left train the heads well enough."""
MAX_ALL_CROSS_FITTED = 250
"""Up to this many images, a fifth of them would be too few for a steady threshold."""


def with_pretrained_pixels(
    benchmark: DataPlan, trunk: Architecture | None, architecture: Architecture | None
) -> DataPlan:
    preprocessing, first = benchmark.preprocessing, trunk or architecture
    if first and (scale := pretrained_scale(first)):
        if preprocessing.channels != len(scale[0]):
            scale = tuple((sum(values) / len(values),) for values in scale)
        preprocessing = replace(preprocessing, mean=scale[0], deviation=scale[1])
    if trunk:
        preprocessing = replace(preprocessing, interpolation=pretrained_interpolation(trunk))
    return replace(benchmark, preprocessing=preprocessing)


def held_back(benchmark: DataPlan) -> Split:
    return Split.joined([benchmark.validation, benchmark.calibration])


def can_adapt(benchmark: DataPlan, adaptation: Adaptation) -> bool:
    """An adapted trunk knows its training images, so only the others can set a threshold."""
    return len(held_back(benchmark).group_numbers.unique()) >= adaptation.min_held_back


def adapted(trunk: Member, adaptation: Adaptation, setup: Setup, precision: str) -> Member:
    """The member that `trunk` becomes by training on the benchmark's classes."""
    benchmark = setup.benchmark
    steps_per_epoch = ceil(len(benchmark.train) / adaptation.batch_size)
    epochs = max(1, min(adaptation.max_epochs, round(adaptation.steps / steps_per_epoch)))
    augmentation = adaptation.augmentation
    if benchmark.preprocessing.levels:  # In measured images, brightness is signal.
        augmentation = replace(augmentation, jitter=0)
    recipe = Recipe(
        epochs,
        adaptation.batch_size,
        "adamw",
        adaptation.learning_rate,
        "warm_cosine",
        weight_decay=0.05,
        precision=precision,
        augmentation=augmentation,
    )
    return replace(
        trunk,
        name="adapted trunk",
        objective=Objective("adaptation"),
        recipe=recipe,
        adaptation=adaptation,
        parent=trunk,
        data=benchmark.digest,
        seed=setup.seed,
        replicas=setup.replicas,
        flops=3 * trunk.flops * epochs * len(benchmark.train),
    )


def with_folds(setup: Setup) -> Setup:
    """For the user's data, where images are scarce. All that is held back gives one set of scores,
    for the confidence and the threshold alike. Where heads are cheap, they also train on those
    images, and each image's score comes from heads that were trained without it."""
    benchmark, trunk = setup.benchmark, setup.trunk
    always_train, scored = benchmark.train, held_back(benchmark)
    if benchmark.is_segmentation or not trunk or len(scored) > MAX_CROSS_FITTED:
        return replace(
            setup, folds=(replace(setup, benchmark=replace(benchmark, validation=scored)),)
        )

    everything, nothing = Split.joined([always_train, scored]), scored[torch.arange(0)]
    is_scored = torch.arange(len(everything)) >= len(always_train)
    if not trunk.adaptation and len(everything) <= MAX_ALL_CROSS_FITTED:
        is_scored[:] = True
    fold_of_image = torch.full((len(everything),), -1)
    fold_of_image[is_scored] = fold_numbers(everything[is_scored.nonzero()[:, 0]], FOLDS)
    folds = []
    for number in fold_of_image[is_scored].unique().tolist():
        train = everything[(fold_of_image != number).nonzero()[:, 0]]
        validation = everything[(fold_of_image == number).nonzero()[:, 0]]
        fold = replace(benchmark, train=train, validation=validation)
        folds.append(replace(setup, benchmark=fold, label=f"fold {number + 1}: "))
    whole = replace(benchmark, train=everything, validation=nothing)
    return replace(setup, benchmark=whole, folds=tuple(folds))
