"""With no outliers at hand, a rough estimate of detection: known classes are held out in turn."""

from collections.abc import Mapping
from dataclasses import replace
from math import isnan
from statistics import fmean
from typing import Any

from ovnni.core.labels import OUTLIER, is_known
from ovnni.data.plan import DataPlan
from ovnni.evaluation.loop import evaluate
from ovnni.features.runner import Runner
from ovnni.methods import Method, Setup
from ovnni.workflows.fitting import fit
from ovnni.workflows.preparation import held_back

MAX_TURNS = {False: 6, True: 3}
"""For images, and for pixels."""
MAX_FLOPS = 1e13
"""Of all the turns' training. Whole networks soon cost too much for a rough figure."""


def turns(benchmark: DataPlan, setup: Setup, method: Method) -> dict[str, Setup]:
    """By the class that each lacks. An adapted trunk knows all classes, so its parent stands in."""
    counts = benchmark.class_counts
    present = [j for j in counts.argsort(stable=True).tolist() if counts[j]]
    if benchmark.outlier_sets or len(present) < 3 or setup.given or not len(benchmark.test):
        return {}
    count = min(len(present), MAX_TURNS[benchmark.is_segmentation])
    chosen = [present[(2 * n + 1) * len(present) // (2 * count)] for n in range(count)]
    trunk = setup.trunk.parent if setup.trunk and setup.trunk.adaptation else setup.trunk
    setups = {
        name: replace(
            setup,
            benchmark=_without(benchmark, j),
            trunk=trunk,
            folds=(),
            label=f"without {name}: ",
        )
        for j in sorted(chosen)
        for name in [benchmark.classes[j]]
    }
    flops = sum(member.flops for each in setups.values() for member in method.members(each))
    return setups if trunk or flops <= MAX_FLOPS else {}


def _without(benchmark: DataPlan, left_out: int) -> DataPlan:
    labels = [*range(left_out), OUTLIER, *range(left_out, len(benchmark.classes) - 1)]
    train, validation = (
        split.relabelled(labels) for split in (benchmark.train, held_back(benchmark))
    )
    return replace(
        benchmark,
        classes=tuple(name for j, name in enumerate(benchmark.classes) if j != left_out),
        train=train[is_known(train.strata).nonzero()[:, 0]],
        validation=validation[is_known(validation.strata).nonzero()[:, 0]],
        test=benchmark.test.relabelled(labels),
        has_held_out=True,
    )


def estimate(
    setups: Mapping[str, Setup], method: Method, runner: Runner, is_unadapted: bool
) -> dict[str, Any] | None:
    accepted, aurocs = {}, []
    for name, setup in setups.items():
        if len(setup.benchmark.validation):
            predictors = fit({"turn": method}, setup, runner)
            values = evaluate(predictors, setup.benchmark.scored, runner)["turn"].values
            if not isnan(values["held_out", "auroc"]):
                accepted[name] = values["held_out", "outliers_accepted_at_95"]
                aurocs.append(values["held_out", "auroc"])
    if not accepted:
        return None
    return {"accepted": accepted, "auroc": fmean(aurocs), "is_unadapted": is_unadapted}
