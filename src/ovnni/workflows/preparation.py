"""From a data plan to what each method trains on: the inputs that a network expects, the trunk, and
the method's fits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import ceil

from ovnni.core.errors import OvnniError
from ovnni.core.member import Adaptation, Architecture, Blueprint, Member, Objective, Recipe
from ovnni.data.plan import DataPlan
from ovnni.data.splits.folds import Fits, Fold, apart, can_cross_fit, cross_fitted, pooled
from ovnni.methods import Method, Setup
from ovnni.networks.factory import pretrained_interpolation, pretrained_scale
from ovnni.networks.survey import patch_size

RELATED_IMAGES_AS_ONE = 3
"""Before there are scores to tell how alike a group's images are."""


@dataclass(frozen=True)
class PlannedMethod:
    method: Method
    setup: Setup
    """On the final fit's data."""
    fits: Fits

    def setup_of(self, fold: Fold) -> Setup:
        return replace(self.setup, data=fold.data, label=self.setup.label + fold.label)

    @cached_property
    def members(self) -> list[Member]:
        """Of the model that is saved."""
        return self.method.members(self.setup)

    @property
    def members_of_folds(self) -> list[Member]:
        refitted = [
            fold for fold in self.fits.folds if fold.data.train is not self.fits.final.train
        ]
        return [m for fold in refitted for m in self.method.members(self.setup_of(fold))]


def with_inputs_for(
    plan: DataPlan, trunk: Architecture | None, architecture: Architecture | None
) -> DataPlan:
    """With the pixel scale that pretrained weights expect, and sides of whole patches."""
    preprocessing, first, notes = plan.preprocessing, trunk or architecture, list(plan.notes)
    if not first:
        return plan
    if scale := pretrained_scale(first):
        if preprocessing.channels != len(scale[0]):
            scale = tuple((sum(values) / len(values),) for values in scale)
        preprocessing = replace(preprocessing, mean=scale[0], deviation=scale[1])
    if trunk:
        preprocessing = replace(preprocessing, interpolation=pretrained_interpolation(trunk))
    if first.name in ("encoder", "timm"):
        patch = patch_size(Blueprint(first, preprocessing.shape, 0))
        height, width = (patch * max(1, round(side / patch)) for side in preprocessing.size)
        if isinstance(plan.settings.size, Sequence) and (height, width) != preprocessing.size:
            if plan.task.has_masks:
                raise OvnniError(f"For this trunk, dataset.size must be in multiples of {patch}.")
            notes.append(f"Inputs are {width}x{height}, to fit the network's patches of {patch}.")
        preprocessing = replace(preprocessing, size=(height, width))
    return replace(plan, preprocessing=preprocessing, notes=notes)


def can_adapt(plan: DataPlan, adaptation: Adaptation) -> bool:
    """An adapted trunk knows its training images, so only the others can set a threshold."""
    _, sizes = plan.held_back.group_numbers.unique(return_counts=True)
    return int((sizes / RELATED_IMAGES_AS_ONE).ceil().sum()) >= adaptation.min_held_back


def adapted(trunk: Member, adaptation: Adaptation, setup: Setup, precision: str) -> Member:
    """The member that `trunk` becomes by training on the setup's classes."""
    data = setup.data
    steps_per_epoch = ceil(len(data.train) / adaptation.batch_size)
    epochs = max(1, min(adaptation.max_epochs, round(adaptation.steps / steps_per_epoch)))
    augmentation = adaptation.augmentation
    if data.preprocessing.levels:  # In measured images, brightness is signal.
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
        data=data.digest,
        seed=setup.seed,
        replicas=setup.replicas,
        flops=3 * trunk.flops * epochs * len(data.train),
    )


def plan_methods(
    methods: Mapping[str, Method], setup: Setup, plan: DataPlan, *, may_cross_fit: bool = True
) -> dict[str, PlannedMethod]:
    """A method's fits follow from its own needs alone, so none changes another's data. Those with
    the same needs share one object, and so their passes."""

    @cache
    def fits_for(reads_validation: bool, has_callbacks: bool) -> Fits:
        if reads_validation or not plan.policy.pools_held_back:
            return apart(plan)
        if may_cross_fit and setup.trunk and can_cross_fit(plan):
            is_adapted = bool(setup.trunk.adaptation)
            return cross_fitted(plan, is_trunk_adapted=is_adapted, needs_validation=has_callbacks)
        return apart(plan) if has_callbacks else pooled(plan)

    planned = {}
    for name, method in methods.items():
        callbacks = method.recipe.get("callbacks", setup.recipe.callbacks)
        fits = fits_for(method.reads_validation, bool(callbacks))
        planned[name] = PlannedMethod(method, replace(setup, data=fits.final), fits)
    return planned


def how_they_are_fitted(planned: Mapping[str, PlannedMethod]) -> list[str]:
    """For a plan that pools its held-back images."""
    names_by_fits = defaultdict(list)
    for name, method in planned.items():
        names_by_fits[method.fits].append(name)
    notes = []
    for fits, names in names_by_fits.items():
        scored, trained = len(fits.calibration), len(fits.final.train)
        if fits.folds[0].data.train is not fits.final.train:
            which = f"{trained:,}" if len(fits.final.validation) else f"all {trained:,}"
            note = (
                f"The heads train on {which} images that are not for testing. Thresholds come from "
                f"{scored:,} images, each scored by heads that did not see it."
            )
        elif fits.folds[0].data is fits.final:
            note = (
                f"Thresholds come from the {scored:,} calibration images alone, since a callback "
                "or the method's own rule may learn from the validation images."
            )
        else:
            note = f"Thresholds come from all {scored:,} validation and calibration images."
        notes.append(f"For {', '.join(names)}: {note}" if len(names_by_fits) > 1 else note)
    return notes
