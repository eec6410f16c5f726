"""95% percentile-bootstrap intervals over groups of images, and paired differences."""

from collections.abc import Iterator, Mapping, Sequence
from math import isnan
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ovnni.core.labels import FIRST_OUTLIER_SET
from ovnni.data.plan import DataPlan
from ovnni.evaluation.records import Evaluation, totaller
from ovnni.metrics.scoreboard import Values, summarise

DEFAULT_BASELINE = "mcp"


class Result(NamedTuple):
    """A line of results.csv."""

    method: str
    outlier_set: str
    metric: str
    value: float
    low: float = float("nan")
    high: float = float("nan")

    @property
    def with_interval(self) -> tuple[float, float, float]:
        return self.value, self.low, self.high


def with_intervals(
    evaluations: Mapping[str, Evaluation], plan: DataPlan, replicates: int, baseline: str
) -> tuple[list[Result], list[Result]]:
    """The results, and each method's difference from the baseline on the same resamples."""
    errors = {name: _errors(evaluations[name], plan, replicates) for name in evaluations}
    values = {name: _with_means(evaluations[name].values, plan) for name in evaluations}
    results, differences = [], []
    for name in evaluations:
        for column, (key, value) in enumerate(values[name].items()):
            _, metric = key
            low, high = _interval(value, errors[name][:, column])
            most = np.inf if metric in ("nll", "brier") else 1.0
            results.append(Result(name, *key, value, max(low, 0.0), min(high, most)))
            if baseline in evaluations and name != baseline:
                gap = value - values[baseline][key]
                paired = errors[name][:, column] - errors[baseline][:, column]
                differences.append(Result(name, *key, gap, *_interval(gap, paired)))
    return results, differences


def _with_means(values: Values, plan: DataPlan) -> Values:
    means = {
        (family, metric): fmean(values[name, metric] for name in sets)
        for family, sets in plan.outlier_families.items()
        for outlier_set, metric in values
        if outlier_set == sets[0]
    }
    return values | means


def _errors(evaluation: Evaluation, plan: DataPlan, replicates: int) -> np.ndarray:
    """(replicates, metrics): how far each resample is from the whole. Both come from the records'
    coarse ranks, so that their coarseness cancels."""
    sets, records = plan.outlier_sets, evaluation.records
    totals = totaller(records, FIRST_OUTLIER_SET + len(sets), len(plan.classes))
    groups = np.concatenate([split.group_numbers for split in plan.scored.splits.values()])
    whole, *resampled = (
        list(_with_means(summarise(totals(rows), sets), plan).values())
        for rows in resamples(records["part"], groups, replicates)
    )
    return np.reshape(resampled, (replicates, len(whole))) - np.array(whole)


def resamples(parts: np.ndarray, groups: np.ndarray, replicates: int) -> Iterator[np.ndarray]:
    """All rows, and then resamples of whole groups, within the test split and each outlier set."""
    yield np.arange(len(parts))
    _, group_of_row = np.unique(np.stack([parts, groups]), axis=1, return_inverse=True)
    rows, sizes = np.argsort(group_of_row, kind="stable"), np.bincount(group_of_row)
    firsts = sizes.cumsum() - sizes
    part_of_group = parts[rows[firsts]]
    starts = part_of_group.searchsorted(part_of_group, "left")
    ends = part_of_group.searchsorted(part_of_group, "right")
    draws = np.random.default_rng(0)
    for _ in range(replicates):
        drawn = draws.integers(starts, ends)
        offsets = firsts[drawn] - (sizes[drawn].cumsum() - sizes[drawn])
        yield rows[np.arange(sizes[drawn].sum()) + offsets.repeat(sizes[drawn])]


def interval_of(values: Sequence[float]) -> tuple[float, float, float]:
    """From a measure on each of `resamples`: its value, and its interval."""
    return float(values[0]), *_interval(float(values[0]), np.subtract(values[1:], values[0]))


def _interval(value: float, errors: np.ndarray) -> tuple[float, float]:
    errors = errors[~np.isnan(errors)]
    if isnan(value) or len(errors) < 2:
        return float("nan"), float("nan")
    low, high = np.quantile(errors, [0.025, 0.975])
    # Resampling biases the ECE upward, which could leave the estimate outside its own interval.
    return value + min(float(low), 0), value + max(float(high), 0)
