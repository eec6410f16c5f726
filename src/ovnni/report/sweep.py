"""Runs side by side, and the sine paper's curve over the initial deviation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isnan, log, nan
from statistics import fmean, stdev

import numpy as np

from ovnni.core.digests import digest
from ovnni.report.cells import marked, number, rows_of
from ovnni.report.markup import Table
from ovnni.report.run_record import RunRecord, chance_note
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
            rows.append([title, budget, marked(method, runs), *cells])
    header = ["Run", "Budget", "Method", "Accuracy", *(f"AUROC: {name}" for name in sets)]
    caption = "In %, and the mean over each run's seeds."
    for title, runs in groups.items():
        if note := chance_note(runs):
            caption += f" † {title}: {note}"
    return [Table("Overview", caption, header, rows, text_columns=3)] if rows else []


def failures_table(failures: Mapping[str, str]) -> list[Table]:
    rows, caption = [list(row) for row in failures.items()], "They are in none of the tables."
    return [Table("Failed jobs", caption, ["Job", "Error"], rows, 2)] if rows else []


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
    has_seeds = any(len(runs) > 1 for runs in family)
    scale = {"signed": "[-1, 1]", "unit": "[0, 1]"}.get(first.settings.get("dataset.pixels", ""))
    caption = f"Detection against the initial deviation; higher is better. {_about_bars(family)}"
    if scale:
        caption += f" Pixels are in {scale}."
    caption += f" {first.conditions}"
    for sigma, runs in zip(sigmas, family, strict=True):
        if note := chance_note(runs):
            caption += f" At {sigma:g}: {note}"
    with figures.figure(name, caption, len(first.outlier_sets), legend=True) as axes:
        for ax, outlier_set in zip(axes, first.outlier_sets, strict=True):
            for method in first.methods:
                points = [[_point(run, method, outlier_set) for run in runs] for runs in family]
                middle, *ends = np.transpose(
                    [_over_seeds(p) if has_seeds else p[0] for p in points]
                )
                ax.errorbar(sigmas, middle, np.abs(ends - middle), capsize=2, **look(method))
                if has_seeds:
                    dots = [
                        (x, y) for x, seeds in zip(sigmas, points, strict=True) for y, *_ in seeds
                    ]
                    ax.scatter(*np.transpose(dots), s=9, color=look(method)["color"], alpha=0.4)
            ax.set(title=outlier_set, xscale="log", xlabel="Initial deviation, init.sigma")
            ax.set(ylabel="-log(1 - AUROC)")
            ax.set_xticks(sigmas, [f"{sigma:g}" for sigma in sigmas])
            ax.minorticks_off()


def _about_bars(family: Sequence[Sequence[RunRecord]]) -> str:
    if any(len(runs) > 1 for runs in family):
        return "Dots are seeds, lines their means, and bars one sample deviation between them."
    rows = [row for (run,) in family for row in run.results if not isnan(row.low)]
    if any(row.metric == POOL_METRIC for row in rows):
        return "Bars are two deviations over ensembles drawn from a pool, at one seed."
    if any(row.metric == "auroc" for row in rows):
        return "Bars are 95% intervals over the test images, at one seed."
    return "Each point is one seed's."


def _point(run: RunRecord, method: str, outlier_set: str) -> Sequence[float]:
    """Its height, and the ends of its bar."""
    if pooled := run.row(method, POOL_METRIC, outlier_set):
        return pooled.with_interval
    single = run.row(method, "auroc", outlier_set)
    return list(map(neg_log_error, single.with_interval)) if single else [nan] * 3


def _over_seeds(points: Sequence[Sequence[float]]) -> Sequence[float]:
    heights = [height for height, *_ in points]
    mean = fmean(heights)
    deviation = stdev(heights) if len(heights) > 1 and not isnan(mean) else nan
    return mean, mean - deviation, mean + deviation
