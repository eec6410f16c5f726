"""The W&B dashboard, as code. Its panels are built from a run, so they name keys that it logs."""

from math import isnan
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from ovnni.core.errors import OvnniError
from ovnni.report.run_record import RunRecord
from ovnni.report.tables import LABELS
from ovnni.report.tracking import LEARNING_RATE, figure_key, result_key

SHOWN = ("accuracy", "ece", "auroc", "aupr", "fpr95", "ece_pooled")


def workspace(run: RunRecord, entity: str, project: str) -> workspaces.Workspace:
    keys: dict[tuple[str, str], list[Any]] = {}
    for row in run.results:
        if row.metric in SHOWN and not isnan(row.value):
            key = result_key(row.method, row.metric, row.outlier_set)
            keys.setdefault((row.metric, row.outlier_set), []).append(key)
    curves = dict.fromkeys(curve for member in run.members for curve in member["curves"])
    if curves:
        curves[LEARNING_RATE] = None
    sections: dict[str, list[Any]] = {
        "Comparison": [
            panels.BarPlot(title=f"{LABELS[metric]} {outlier_set}".strip(), metrics=listed)
            for (metric, outlier_set), listed in keys.items()
        ],
        "Members": [
            panels.LinePlot(title=curve, x="epoch", metric_regex=f"^{curve}/", log_y=True)
            for curve in curves
        ],
        "Figures": [panels.MediaBrowser(media_keys=[figure_key(name)]) for name in run.figures],
    }
    if run.results:
        sections["Comparison"].insert(0, panels.WeavePanelSummaryTable(table_name="comparison"))
    if run.has_masks:
        sections["Masks"] = [panels.MediaBrowser(media_keys=["masks", "confidence_maps"])]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"ovnni: {run.name}",
        sections=[
            workspaces.Section(name=name, panels=listed, is_open=True)
            for name, listed in sections.items()
            if listed
        ],
    )


def publish(run: RunRecord, entity: str, project: str) -> str:
    if wandb.setup().settings.mode in ("offline", "disabled"):
        raise OvnniError("Publishing a dashboard needs W&B online. Unset WANDB_MODE.")
    try:
        return workspace(run, entity, project).save().url
    except wandb.errors.Error as error:
        raise OvnniError(
            f"W&B refused the dashboard: {error} Have you run `wandb login`?"
        ) from error
