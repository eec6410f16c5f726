"""What a run comes to, in plain words."""

from collections.abc import Mapping, Sequence
from math import isnan, sqrt
from typing import Any

from ovnni.core.labels import OUTLIER
from ovnni.data.plan import HELD_OUT, DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.tasks.task import Task

Z = 1.96
WEAK = 0.5


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """At 95%. Unlike a bootstrap, it does not shrink to nothing at 0 and 100%."""
    if not count:
        return 0.0, 1.0
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * sqrt(share * (1 - share) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def verdict(
    method: str,
    rows: Sequence[Result],
    by_class: Sequence[Mapping[str, Any]],
    plan: DataPlan,
    keep: float,
    estimate: Mapping[str, Any] | None,
) -> list[str]:
    results = {(row.outlier_set, row.metric): row for row in rows if row.method == method}
    is_pixels, unit, test = plan.task.has_masks, plan.task.unit, plan.test

    def format_with_interval(metric: str, groups: int, outlier_set: str = "") -> str:
        value, low, high = results[outlier_set, metric][3:]
        if isnan(value):
            return "an unmeasured share"
        if not is_pixels or isnan(low) or low == high:
            bounds = wilson_interval(value, groups)
            low, high = bounds if isnan(low) else (min(low, bounds[0]), max(high, bounds[1]))
        return f"{value:.1%} ({low:.0%} to {high:.0%})"

    known = len(test.group_numbers[test.strata != OUTLIER].unique())
    lines = []
    if known:
        kept = results["", "known_kept"].value
        share_kept = format_with_interval("known_kept", known)
        right = format_with_interval("accuracy", known)
        right_if_kept = format_with_interval(
            "accuracy_kept", 0 if isnan(kept) else round(kept * known)
        )
        lines += [
            f"Its threshold keeps {share_kept} of known {unit}, where {keep:.0%} was asked for.",
            f"It labels {right} of known {unit} rightly, and {right_if_kept} of those that it "
            "keeps.",
        ]
    for name in plan.outlier_sets:
        split = plan.scored.splits[name]
        is_counted = (split.strata == OUTLIER) | split.has_masks
        named = ", ".join(plan.settings.held_out) or name if name == HELD_OUT else name
        accepted = format_with_interval(
            "outliers_accepted", len(split.group_numbers[is_counted].unique()), name
        )
        line = f"It lets through {accepted} of the unknown {unit} ({named})."
        if results[name, "outliers_accepted"].value > WEAK:
            line += " That is most of them: do not rely on it to catch such unknowns."
        lines.append(line)
    if not plan.outlier_sets:
        lines.append(_estimated(estimate, unit))
    lines += _weak_classes(by_class, plan.task)
    return [*lines, "In brackets are 95% intervals."]


def _estimated(estimate: Mapping[str, Any] | None, unit: str) -> str:
    if not estimate:
        return "No unknowns were given, so how many would get through was not measured."
    trunk = ", on the trunk before it was adapted" if estimate["is_unadapted"] else ""
    shares = estimate["accepted"].values()
    return (
        f"No unknowns were given. As a rough estimate, {sum(shares) / len(shares):.0%} of the "
        f"{unit} of a new class would get through: with {len(shares)} known classes held out in "
        f"turn{trunk}, it was {min(shares):.0%} to {max(shares):.0%}."
    )


def _weak_classes(by_class: Sequence[Mapping[str, Any]], task: Task) -> list[str]:
    lines = []
    for measure, title in {
        task.class_metric: task.class_metric_title,
        "kept": "share kept",
    }.items():
        weak = sorted(
            (row[measure], row["class"]) for row in by_class if row["count"] and row[measure] < WEAK
        )
        if weak:
            listed = ", ".join(f"{name} {value:.0%}" for value, name in weak[:6])
            more = f", and {len(weak) - 6} more" if len(weak) > 6 else ""
            lines.append(f"Classes with a low {title}: {listed}{more}.")
    return lines
