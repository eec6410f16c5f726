"""Which images each fit of a method sees, and which it scores for the threshold."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ovnni.data.plan import DataPlan, TrainingData, assert_disjoint
from ovnni.data.split import Split
from ovnni.data.splits.drawing import fold_numbers

FOLDS = 4
MAX_CROSS_FITTED = 400
"""With more images than this held back, those that are left train the heads well enough."""
MAX_ALL_CROSS_FITTED = 250
"""Up to this many images, a fifth of them would be too few for a steady threshold."""


@dataclass(frozen=True)
class Fold:
    data: TrainingData
    calibration: Split
    """Nothing in this fit learns from them. They are its validation images too, or apart from
    those."""
    label: str = ""

    def __post_init__(self) -> None:
        roles = {"train": self.data.train, "calibration": self.calibration}
        if self.data.validation is not self.calibration:
            roles["validation"] = self.data.validation
        assert_disjoint(roles)


@dataclass(frozen=True, eq=False)
class Fits:
    final: TrainingData
    """For the model that is saved."""
    folds: tuple[Fold, ...]
    """Their scores give that model its confidence and its threshold."""

    @property
    def calibration(self) -> Split:
        return Split.joined([fold.calibration for fold in self.folds])


def apart(plan: DataPlan) -> Fits:
    """One fit, with each split in its own role."""
    return Fits(plan.training, (Fold(plan.training, plan.calibration),))


def pooled(plan: DataPlan) -> Fits:
    """One fit, whose scores on all that is held back give the confidence and the threshold."""
    data = replace(plan.training, validation=plan.held_back)
    return Fits(plan.training, (Fold(data, data.validation),))


def can_cross_fit(plan: DataPlan) -> bool:
    return not plan.train.has_masks and len(plan.held_back) <= MAX_CROSS_FITTED


def cross_fitted(plan: DataPlan, *, is_trunk_adapted: bool, needs_validation: bool) -> Fits:
    """For heads, which are cheap. The final ones train on the held-back images too, and each of
    those is scored by heads that were trained without its fold. An adapted trunk knows the other
    images, so they cannot be scored.

    If a fit `needs_validation`, as a callback that stops early does, it gives up a further fold."""
    everything = Split.joined([plan.train, plan.held_back])
    is_scored = torch.arange(len(everything)) >= len(plan.train)
    if not is_trunk_adapted and len(everything) <= MAX_ALL_CROSS_FITTED:
        is_scored[:] = True
    fold_of_image = torch.full((len(everything),), -1)
    fold_of_image[is_scored] = fold_numbers(everything.where(is_scored), FOLDS)
    is_in_fold = [fold_of_image == number for number in range(int(fold_of_image.max()) + 1)]
    if needs_validation and len(is_in_fold) < 2:
        return apart(plan)

    def without(is_left_out: Tensor, validation: Split) -> TrainingData:
        return replace(plan.training, train=everything.where(~is_left_out), validation=validation)

    folds = []
    for number, is_in_this in enumerate(is_in_fold):
        calibration, is_in_previous = everything.where(is_in_this), is_in_fold[number - 1]
        if needs_validation:
            data = without(is_in_this | is_in_previous, everything.where(is_in_previous))
        else:
            data = without(is_in_this, calibration)
        folds.append(Fold(data, calibration, f"fold {number + 1}: "))
    is_validation = is_in_fold[-1] & needs_validation
    return Fits(without(is_validation, everything.where(is_validation)), tuple(folds))
