"""The figures that every run gets."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ovnni.core.labels import FIRST_OUTLIER_SET, RIGHT, WRONG
from ovnni.data.plan import DataPlan
from ovnni.evaluation.records import Evaluation, totaller
from ovnni.metrics.calibration import BINS
from ovnni.metrics.scoreboard import Totals
from ovnni.model.model import Model
from ovnni.report.panels import draw_panels, panel_images
from ovnni.report.style import BLACK, GREY, SILVER, Figures, in_legible_groups, look

EDGES = np.linspace(0, 1, BINS + 1)
MAX_CONFUSED = 30
MIN_PER_BIN = 10
ByMethod = Mapping[str, Totals]


def draw_all(
    figures: Figures,
    evaluations: Mapping[str, Evaluation],
    models: Mapping[str, Model],
    plan: DataPlan,
    device: torch.device,
) -> None:
    if not evaluations:
        return
    totals = {}
    sets = plan.outlier_sets
    for name, evaluation in evaluations.items():
        records = evaluation.records
        total = totaller(records, FIRST_OUTLIER_SET + len(sets), len(plan.classes))
        totals[name] = total(np.arange(len(records)))
    if plan.task.has_masks:
        draw_panels(figures, models, plan, panel_images(records), device)
    for ending, methods in in_legible_groups(totals).items():
        some = {name: totals[name] for name in methods}
        if sets:
            roc_curves(figures, f"roc{ending}", some, sets)
        confidence_histograms(figures, f"confidence{ending}", some, sets)
        reliability_curves(figures, f"reliability{ending}", some, sets)
        accuracy_curves(figures, f"accuracy_against_confidence{ending}", some, sets)


def confusion_matrix(
    figures: Figures, confusion: np.ndarray, classes: Sequence[str], method: str
) -> None:
    """Of many classes, those with most mistakes."""
    table = np.column_stack([confusion[:, :, 0], confusion[:, :, 1].sum(1)])
    mistakes = table[:-1].sum(1) - table.diagonal()[:-1]
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MAX_CONFUSED])
    names = [name if len(name) <= 20 else f"{name[:19]}…" for name in (classes[j] for j in shown)]
    rows = [*shown, -1] if table[-1].any() else list(shown)
    shares = 100 * _shares(table, table.sum(1, keepdims=True))[rows][:, [*shown, -1]]
    caption = f"What {method} answers, in % of each true class, at its saved threshold."
    if len(shown) < len(classes):
        caption += f" These are the {len(shown)} classes with most mistakes."
    side = 2.4 + 0.3 * len(shown)
    with figures.figure("confusion", caption, 1, size=(side, side)) as (ax,):
        ax.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        ax.set_xticks(range(len(shown) + 1), [*names, "unknown"], rotation=45, ha="right")
        ax.set_yticks(range(len(rows)), [*names, "unknowns"][: len(rows)])
        ax.set(xlabel="Answer", ylabel="Truth")
        for (row, column), share in np.ndenumerate(shares):
            if share >= 0.5:
                colour = "white" if share > 55 else "black"
                ax.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, size=8)


def _shares(counts: np.ndarray, of: np.ndarray | float) -> np.ndarray:
    return np.divide(counts, of, out=np.full(counts.shape, np.nan), where=np.asarray(of) > 0)


def roc_curves(figures: Figures, name: str, totals: ByMethod, sets: Sequence[str]) -> None:
    caption = "ROC curves, with a logarithmic axis because the useful thresholds reject little."
    with figures.figure(name, caption, len(sets), size=(3.6, 3.2), legend=True) as axes:
        for group, (ax, title) in enumerate(zip(axes, sets, strict=True), FIRST_OUTLIER_SET):
            for index, (method, sums) in enumerate(totals.items()):
                ranked = sums["ranked"][:, ::-1].cumsum(1)
                known, outliers = ranked[RIGHT] + ranked[WRONG], ranked[group]
                rejected, caught = (100 * _shares(n, n[-1]) for n in (known, outliers))
                grid = np.geomspace(0.1, 100, 240)
                curve = np.interp(grid, np.r_[0, rejected], np.r_[0, caught])
                ax.plot(grid, curve, markevery=(7 * index % 40, 40), **look(method))
            ax.set(title=title, xscale="log", xlim=(0.1, 100), ylim=(0, 101))
            ax.set(xlabel="Known data rejected (%)", ylabel="Outliers caught (%)")
            ax.xaxis.set_major_formatter("{x:g}")


def confidence_histograms(
    figures: Figures, name: str, totals: ByMethod, sets: Sequence[str]
) -> None:
    caption = (
        "Confidence of right predictions, wrong ones and outliers. Each histogram sums to 100%."
    )
    outlines = {WRONG: {"color": GREY, "linestyle": "--", "label": "known, wrong"}}
    if sets:
        outlines[FIRST_OUTLIER_SET] = {"color": BLACK, "label": f"outliers: {sets[0]}"}
    with figures.figure(name, caption, len(totals), 4, (2.7, 2.3), legend=True) as axes:
        for ax, (method, sums) in zip(axes, totals.items(), strict=True):
            shares = 100 * _shares(sums["binned"], sums["binned"].sum(1, keepdims=True))
            ax.stairs(shares[RIGHT], EDGES, fill=True, color=SILVER, label="known, right")
            for group, style in outlines.items():
                ax.stairs(shares[group], EDGES, linewidth=1.3, **style)
            ax.set(title=method, xlabel="Confidence", ylabel="Share (%)", ylim=(0, 102))


def _views(sets: Sequence[str]) -> dict[str, list[int]]:
    """Each panel's title, and the groups that it counts."""
    pooled = {f"With {name}": [RIGHT, WRONG, FIRST_OUTLIER_SET] for name in sets[:1]}
    return {"Known data": [RIGHT, WRONG], **pooled}


def reliability_curves(figures: Figures, name: str, totals: ByMethod, sets: Sequence[str]) -> None:
    views = _views(sets)
    caption = (
        "Reliability: accuracy in each of 15 bins that holds ten or more. Outliers count as wrong."
    )
    with figures.figure(name, caption, len(views), size=(3.8, 3.4), legend=True) as axes:
        for ax, (title, groups) in zip(axes, views.items(), strict=True):
            ax.plot([0, 1], [0, 100], color="#cccccc", linewidth=1)
            for method, sums in totals.items():
                counts = sums["binned"][groups].sum(0)
                filled = counts >= MIN_PER_BIN
                confidence = sums["confidence"][groups].sum(0)[filled] / counts[filled]
                accuracy = 100 * sums["binned"][RIGHT, filled] / counts[filled]
                ax.plot(confidence, accuracy, **look(method))
            ax.set(title=title, xlabel="Mean confidence", ylabel="Accuracy (%)")


def accuracy_curves(figures: Figures, name: str, totals: ByMethod, sets: Sequence[str]) -> None:
    views = _views(sets)
    caption = "Accuracy of the predictions above each confidence. Outliers count as wrong."
    with figures.figure(name, caption, len(views), size=(3.8, 3.4), legend=True) as axes:
        for ax, (title, groups) in zip(axes, views.items(), strict=True):
            for method, sums in totals.items():
                above = sums["binned"][:, ::-1].cumsum(1)[:, ::-1]
                accuracy = 100 * _shares(above[RIGHT], above[groups].sum(0))
                ax.plot(EDGES[:-1], accuracy, **look(method))
            ax.set(title=title, xlabel="Confidence threshold", ylabel="Accuracy above it (%)")
