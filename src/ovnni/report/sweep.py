"""Runs side by side, and the sine paper's curve over the initial deviation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import log
from statistics import fmean

import numpy as np

from ovnni.core.digests import digest
from ovnni.report.cells import number, rows_of
from ovnni.report.markup import Table
from ovnni.report.run_record import RunRecord
from ovnni.report.style import Figures, look

SIGMA = "init.sigma"
POOL_METRIC = "neg_log_auroc_error"
SMALLEST_ERROR = 1e-7
"""Keeps -log(1 - AUROC) finite when detection is perfect."""


def neg_log_error(auroc: float) -> float:
    return -log(max(1 - auroc, SMALLEST_ERROR))


def sweep_table(groups: Mapping[str, Sequence[RunRecord]]) -> list[Table]:
    sets = list(dict.fromkeys(name for runs in groups.values() for name in runs[0].outlier_sets))
    columns = [("accuracy", ""), *(("auroc", name) for name in sets)]
    rows = []
    for title, runs in groups.items():
        for method in runs[0].methods:
            by_column = [[row.value for row in rows_of(runs, method, *key)] for key in columns]
            cells = [number(fmean(values), "auroc") if values else "" for values in by_column]
            budget = f"{runs[0].budget}, ABLATION" if runs[0].is_ablation else runs[0].budget
            rows.append([title, budget, method, *cells])
    header = ["Run", "Budget", "Method", "Accuracy", *(f"AUROC: {name}" for name in sets)]
    caption = "In %, and the mean over each run's seeds."
    return [Table("Overview", caption, header, rows, text_columns=3)] if rows else []


def draw_sweeps(figures: Figures, groups: Sequence[Sequence[RunRecord]]) -> None:
    """A figure for each family of runs that differ in `init.sigma` alone."""
    families = defaultdict(list)
    for runs in groups:
        others = {key: value for key, value in runs[0].settings.items() if key != SIGMA}
        if runs[0].settings.get(SIGMA) and runs[0].outlier_sets and runs[0].results:
            families[digest(others)].append(runs)
    for count, family in enumerate(runs for runs in families.values() if len(runs) > 1):
        family.sort(key=lambda runs: runs[0].settings[SIGMA])
        _draw_sigma_curves(figures, f"sigma_{count + 1}" if count else "sigma", family)


def _draw_sigma_curves(figures: Figures, name: str, family: list[Sequence[RunRecord]]) -> None:
    first, sigmas = family[0][0], [runs[0].settings[SIGMA] for runs in family]
    has_pool = any(row.metric == POOL_METRIC for row in first.results)
    bars = "two deviations over ensembles drawn from a pool" if has_pool else "95% intervals"
    scale = {"signed": "[-1, 1]", "unit": "[0, 1]"}.get(first.settings.get("dataset.pixels", ""))
    caption = f"Detection against the initial deviation; higher is better, and bars are {bars}."
    if scale:
        caption += f" Pixels are in {scale}."
    caption += f" {first.conditions}"
    with figures.figure(name, caption, len(first.outlier_sets), legend=True) as axes:
        for ax, outlier_set in zip(axes, first.outlier_sets, strict=True):
            for method in first.methods:
                points = [_point(runs, method, outlier_set) for runs in family]
                middle, *ends = np.transpose(points)
                errors = np.abs(ends - middle)
                ax.errorbar(sigmas, middle, errors, capsize=2, **look(method))
            ax.set(title=outlier_set, xscale="log", xlabel="Initial deviation, init.sigma")
            ax.set(ylabel="-log(1 - AUROC)")
            ax.set_xticks(sigmas, [f"{sigma:g}" for sigma in sigmas])
            ax.minorticks_off()


def _point(runs: Sequence[RunRecord], method: str, outlier_set: str) -> list[float]:
    points = []
    for run in runs:
        if pooled := run.row(method, POOL_METRIC, outlier_set):
            points.append(list(pooled.with_interval))
        elif single := run.row(method, "auroc", outlier_set):
            points.append(list(map(neg_log_error, single.with_interval)))
    return [fmean(column) for column in zip(*points, strict=True)]
