"""The tables of anomaly sets, prediction sets and shift."""

from collections.abc import Sequence
from statistics import fmean

from ovnni.data.corruptions import CORRUPTIONS, STRENGTHS
from ovnni.report.cells import number, over_seeds, rows_of
from ovnni.report.markup import Table
from ovnni.report.run_record import RunRecord

WITH_OWN_TABLES = ("pixel_", "component_", "set_", "shift_")
ON_ANOMALIES = {
    "pixel_auroc": "AUROC",
    "pixel_aupr": "AUPR",
    "pixel_fpr95": "FPR95",
    "pixel_known_kept": "Known kept",
    "pixel_outliers_accepted": "Anomalies accepted",
    "component_siou": "sIoU",
    "component_ppv": "PPV",
    "component_f1": "Mean F1",
}
OF_SETS = {"coverage": "Coverage", "least_class_coverage": "Least of a class", "size": "Size"}
UNDER_SHIFT = {"accuracy": "Accuracy", "ece": "ECE", "known_kept": "Known kept"}


def study_tables(runs: Sequence[RunRecord]) -> list[Table]:
    return [table for table in (_anomalies(runs), _sets(runs), _shift(runs)) if table.rows]


def _anomalies(runs: Sequence[RunRecord]) -> Table:
    rows = [
        [method, name, *(over_seeds(rows_of(runs, method, shown, name)) for shown in ON_ANOMALIES)]
        for method, name, metric, *_ in runs[0].results
        if metric == "pixel_auroc"
    ]
    caption = (
        "In %. Each set's anomalies against its own known pixels. Kept and accepted are at the "
        f"saved threshold, and the components at the set's best pixel F1. {runs[0].conditions}"
    )
    return Table("Anomaly sets", caption, ["Method", "Set", *ON_ANOMALIES.values()], rows, 2)


def _sets(runs: Sequence[RunRecord]) -> Table:
    rows = [
        [method, kind, *(over_seeds(rows_of(runs, method, f"set_{n}_{kind}")) for n in OF_SETS)]
        for method, _, metric, *_ in runs[0].results
        if (kind := metric.removeprefix("set_coverage_")) != metric
    ]
    caption = (
        f"On known test images: coverage in %, and the mean number of classes. {runs[0].conditions}"
    )
    return Table("Prediction sets", caption, ["Method", "Kind", *OF_SETS.values()], rows, 2)


def _shift(runs: Sequence[RunRecord]) -> Table:
    def mean(method: str, measure: str, strength: int) -> str:
        names = [f"shift_{measure}_{kind}_{strength}" for kind in CORRUPTIONS]
        return number(fmean(run.value(method, name) for run in runs for name in names), measure)

    strengths = [0, *STRENGTHS]
    rows = [
        [method, label, *(mean(method, measure, strength) for strength in strengths)]
        for measure, label in UNDER_SHIFT.items()
        for method in runs[0].methods
        if runs[0].row(method, "shift_ece_noise_1")
    ]
    caption = f"In %, by strength, as the mean over {', '.join(CORRUPTIONS)}. {runs[0].conditions}"
    return Table("Under shift", caption, ["Method", "Measure", *map(str, strengths)], rows, 2)
