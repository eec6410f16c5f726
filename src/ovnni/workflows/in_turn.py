"""With no outliers at hand, a rough estimate of detection: known classes are held out in turn."""

from collections.abc import Sequence
from dataclasses import replace
from math import isnan
from statistics import fmean
from typing import Any, NamedTuple

from ovnni.core.labels import OUTLIER
from ovnni.data.plan import HELD_OUT, DataPlan
from ovnni.evaluation.loop import evaluate
from ovnni.features.runner import Runner
from ovnni.methods import Method, Setup
from ovnni.workflows.fitting import make_models
from ovnni.workflows.preparation import PlannedMethod, plan_methods

MAX_FLOPS = 1e13
"""Of all the turns' training. Whole networks soon cost too much for a rough figure."""


class Turn(NamedTuple):
    held_out: str
    plan: DataPlan
    planned: PlannedMethod


def held_out_in_turn(plan: DataPlan, setup: Setup, method: Method) -> list[Turn]:
    """An adapted trunk knows all classes, so its parent stands in."""
    counts = plan.training.class_counts
    present = [j for j in counts.argsort(stable=True).tolist() if counts[j]]
    if plan.outlier_sets or len(present) < 3 or setup.given:
        return []
    count = min(len(present), plan.task.max_held_out_in_turn)
    chosen = [present[(2 * n + 1) * len(present) // (2 * count)] for n in range(count)]
    trunk = setup.trunk.parent if setup.trunk and setup.trunk.adaptation else setup.trunk
    turns = []
    for label in sorted(chosen):
        name, smaller = plan.classes[label], _without(plan, label)
        of_turn = replace(setup, trunk=trunk, label=f"without {name}: ")
        (planned,) = plan_methods({name: method}, of_turn, smaller, may_cross_fit=False).values()
        if all(len(fold.data.validation) and len(fold.calibration) for fold in planned.fits.folds):
            turns.append(Turn(name, smaller, planned))
    flops = sum(member.flops for turn in turns for member in turn.planned.members)
    return turns if trunk or flops <= MAX_FLOPS else []


def _without(plan: DataPlan, left_out: int) -> DataPlan:
    labels = [*range(left_out), OUTLIER, *range(left_out, len(plan.classes) - 1)]
    return replace(
        plan,
        classes=tuple(name for j, name in enumerate(plan.classes) if j != left_out),
        train=plan.train.relabelled(labels).of_known_classes(),
        validation=plan.validation.relabelled(labels).of_known_classes(),
        calibration=plan.calibration.relabelled(labels).of_known_classes(),
        test=plan.test.relabelled(labels),
        has_held_out=True,
    )


def estimate(turns: Sequence[Turn], runner: Runner, is_unadapted: bool) -> dict[str, Any] | None:
    accepted, aurocs = {}, []
    for name, plan, planned in turns:
        models = make_models({"turn": planned}, plan, runner, keep=0.95)
        values = evaluate(models, plan.scored, runner)["turn"].values
        if not isnan(values[HELD_OUT, "auroc"]):
            accepted[name] = values[HELD_OUT, "outliers_accepted_at_95"]
            aurocs.append(values[HELD_OUT, "auroc"])
    if not accepted:
        return None
    return {"accepted": accepted, "auroc": fmean(aurocs), "is_unadapted": is_unadapted}
