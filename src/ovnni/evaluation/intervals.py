"""95% percentile-bootstrap intervals over groups of images, and paired differences from MCP."""

from collections.abc import Iterator, Mapping
from math import isnan
from typing import NamedTuple

import numpy as np

from ovnni.data.benchmark import Benchmark
from ovnni.evaluation.loop import Evaluation
from ovnni.evaluation.records import totaller
from ovnni.metrics.outcomes import FIRST_OUTLIER_SET
from ovnni.metrics.scoreboard import summarise

BASELINE = "mcp"


class Row(NamedTuple):
    """A line of results.csv."""

    method: str
    outlier_set: str
    metric: str
    value: float
    low: float = float("nan")
    high: float = float("nan")


def with_intervals(
    evaluations: Mapping[str, Evaluation], benchmark: Benchmark, replicates: int
) -> tuple[list[Row], list[Row]]:
    """The results, and each method's difference from MCP on the same resamples."""
    errors = {name: _errors(each, benchmark, replicates) for name, each in evaluations.items()}
    results, differences = [], []
    for name, evaluation in evaluations.items():
        for column, (key, value) in enumerate(evaluation.values.items()):
            low, high = _interval(value, errors[name][:, column])
            most = np.inf if key[1] in ("nll", "brier") else 1.0
            results.append(Row(name, *key, value, max(low, 0.0), min(high, most)))
            if BASELINE in evaluations and name != BASELINE:
                gap = value - evaluations[BASELINE].values[key]
                paired = errors[name][:, column] - errors[BASELINE][:, column]
                differences.append(Row(name, *key, gap, *_interval(gap, paired)))
    return results, differences


def _errors(evaluation: Evaluation, benchmark: Benchmark, replicates: int) -> np.ndarray:
    """(replicates, metrics): how far each resample is from the whole. Both come from the records'
    coarse ranks, so that their coarseness cancels."""
    sets, records = benchmark.outlier_sets, evaluation.records
    totals = totaller(records, FIRST_OUTLIER_SET + len(sets), len(benchmark.classes))
    groups = np.concatenate([split.group_numbers for split in benchmark.scored.splits.values()])
    whole, *resampled = (
        list(summarise(totals(rows), sets).values())
        for rows in _resamples(records["part"], groups, replicates)
    )
    return np.reshape(resampled, (replicates, len(whole))) - np.array(whole)


def _resamples(parts: np.ndarray, groups: np.ndarray, replicates: int) -> Iterator[np.ndarray]:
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


def _interval(value: float, errors: np.ndarray) -> tuple[float, float]:
    errors = errors[~np.isnan(errors)]
    if isnan(value) or len(errors) < 2:
        return float("nan"), float("nan")
    low, high = np.quantile(errors, [0.025, 0.975])
    # Resampling biases the ECE upward, which could leave the estimate outside its own interval.
    return value + min(float(low), 0), value + max(float(high), 0)
