"""The tables of a run, or of several runs that differ only in their seed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, median

from ovnni.evaluation.intervals import Result
from ovnni.report.cells import number, over_seeds, rows_of, with_marks
from ovnni.report.markup import Table
from ovnni.report.papers import PAPERS
from ovnni.report.run_record import RunRecord
from ovnni.report.study_tables import WITH_OWN_TABLES, study_tables
from ovnni.tasks import TASKS

LABELS = {
    "accuracy": "Accuracy",
    "miou": "mIoU",
    "ece": "ECE",
    "nll": "NLL",
    "brier": "Brier",
    "aurc": "AURC",
    "error_at_abstention_5": "Error, 5% abstained",
    "error_at_abstention_10": "10%",
    "error_at_abstention_25": "25%",
    "known_kept": "Known kept",
    "accuracy_kept": "Accuracy if kept",
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr95": "FPR95",
    "outliers_accepted_at_95": "Accepted at 95",
    "outliers_accepted_at_98": "Accepted at 98",
    "correct_auroc": "Right/wrong AUROC",
    "aupr_error": "AUPR error",
    "aupr_success": "AUPR success",
    "ece_pooled": "Pooled ECE",
    "outliers_accepted": "Outliers accepted",
    "auroc_per_image": "AUROC per image",
    "aupr_per_image": "AUPR per image",
    "fpr95_per_image": "FPR95 per image",
}
Cell = Callable[[str, str, str], str]
"""(method, metric, outlier set) -> text."""


def _grid(
    title: str, caption: str, run: RunRecord, metrics: Sequence[str], cell: Cell
) -> list[Table]:
    """A row for each method and, where a metric needs one, each outlier set. No table if empty."""
    present = {(row.metric, bool(row.outlier_set)) for row in run.results}
    metrics = [metric for metric in metrics if {(metric, True), (metric, False)} & present]
    metrics = [metric for metric in metrics if metric != "miou" or run.has_masks]
    sets = [*run.outlier_families, *run.outlier_sets]
    sets = sets if any((metric, True) in present for metric in metrics) else []
    rows = []
    for outlier_set in sets or [""]:
        for method in run.methods:
            cells = [cell(method, m, outlier_set if (m, True) in present else "") for m in metrics]
            if any(cells):
                rows.append([method, outlier_set, *cells] if sets else [method, *cells])
    names = ["Method", "Outliers"] if sets else ["Method"]
    header = [*names, *(LABELS[metric] for metric in metrics)]
    return [Table(title, caption, header, rows, len(names))] if rows else []


def headline(run: RunRecord) -> list[Table]:
    def cell(*key: str) -> str:
        row = run.row(*key)
        return number(row.value, row.metric) if row else ""

    metrics = ["accuracy", "miou", "ece", "auroc", "aupr", "fpr95", "ece_pooled"]
    if not run.outlier_sets:
        metrics.append("known_kept")
    caption = f"In %. {run.conditions} Seed {run.seed}."
    return with_marks(_grid("Results", caption, run, metrics, cell), [run])


def _context(runs: Sequence[RunRecord]) -> str:
    seeds = ", ".join(str(run.seed) for run in runs)
    spread = (
        f"Mean ± sample deviation over seeds {seeds}."
        if len(runs) > 1
        else f"Seed {seeds}; in brackets, the 95% interval over resampled test images or groups."
    )
    return f"{spread} {runs[0].conditions}"


def _differences(runs: Sequence[RunRecord], baseline: str) -> list[Table]:
    """Over those of the runs that have this baseline."""
    runs = [run for run in runs if run.baseline == baseline]
    gaps: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for row in (row for run in runs for row in run.differences):
        gaps[row.method, row.metric, row.outlier_set].append(row)

    def difference(*key: str) -> str:
        rows = gaps[key]
        is_clear = rows and (all(r.low > 0 for r in rows) or all(r.high < 0 for r in rows))
        return f"{over_seeds(rows, '+')} *" if is_clear else over_seeds(rows, "+")

    title = f"Difference from {'MCP' if baseline == 'mcp' else baseline}"
    caption = (
        "In points, paired on the same images. * marks a 95% interval that excludes zero in every "
        f"run. {_context(runs)}"
    )
    metrics = ["accuracy", "auroc", "aupr", "fpr95", "ece_pooled"]
    return _grid(title, caption, runs[0], metrics, difference)


def all_tables(runs: Sequence[RunRecord]) -> list[Table]:
    first, baselines = runs[0], dict.fromkeys(run.baseline for run in runs)

    def result(*key: str) -> str:
        return over_seeds(rows_of(runs, *key))

    def table(title: str, about: str, metrics: str) -> list[Table]:
        return _grid(title, f"{about} {_context(runs)}", first, metrics.split(), result)

    promise = TASKS[first.task].promise
    images = first.threshold_images or first.images["calibration"]
    chosen = f"{images:,} images to keep {first.keep:.1%}"
    tables = [
        *table(
            "Outlier detection",
            "In %. Outliers are the positives. 'Accepted at 95' is the share of outliers "
            "accepted when 95% of known data is kept.",
            "auroc aupr fpr95 outliers_accepted_at_95 outliers_accepted_at_98",
        ),
        *(each for baseline in baselines for each in _differences(runs, baseline)),
        *table("Known classes", "In %, but for NLL and Brier.", "accuracy miou ece nll brier aurc"),
        *table(
            "The saved threshold on the test data",
            f"In %. It was chosen on {chosen} of known data. {promise}",
            "known_kept accuracy_kept outliers_accepted",
        ),
        *_classes(first),
        *table(
            "Right against wrong",
            "In %. Outliers count as wrong.",
            "correct_auroc aupr_error aupr_success ece_pooled",
        ),
        *table(
            "Outlier detection per image",
            "In %, averaged over the images with both kinds of pixel.",
            "auroc_per_image aupr_per_image fpr95_per_image",
        ),
        *table(
            "Abstention",
            "The error in % on known data, with the least confident left out.",
            "error_at_abstention_5 error_at_abstention_10 error_at_abstention_25",
        ),
        *study_tables(runs),
        *_studies(runs),
        *_costs(runs),
        *_beside_paper(runs),
    ]
    return with_marks(tables, runs)


def _classes(run: RunRecord) -> list[Table]:
    if run.recommended not in run.by_class:
        return []
    task = TASKS[run.task]
    measure, title = task.class_metric, task.class_metric_title
    rows = []
    for row in run.by_class[run.recommended]:
        cells = ["" if row[name] is None else number(row[name], name) for name in (measure, "kept")]
        rows.append([row["class"], f"{row['count']:,}", *cells])
    header = ["Class", task.unit.capitalize(), title[0].upper() + title[1:], "Kept"]
    caption = f"{run.recommended} on the test data, in %. Seed {run.seed}. {run.conditions}"
    return [Table("By class", caption, header, rows)]


def _studies(runs: Sequence[RunRecord]) -> list[Table]:
    rows = []
    for method, outlier_set, name, *_ in runs[0].results:
        if name not in LABELS and not name.startswith(WITH_OWN_TABLES):
            mean = fmean(run.value(method, name, outlier_set) for run in runs)
            rows.append([method, outlier_set, name, f"{mean:.3f}"])
    header = ["Method", "Outliers", "Measure", "Mean"]
    return [Table("Studies", runs[0].conditions, header, rows, 3)] if rows else []


def _costs(runs: Sequence[RunRecord]) -> list[Table]:
    rows = []
    for method, cost in runs[0].costs.items():
        costs = [run.costs[method] for run in runs if method in run.costs]
        training = median(cost.training_seconds for cost in costs)
        inference = 1000 * median(cost.inference_seconds for cost in costs)
        rows.append([method, str(cost.networks), f"{training:,.1f}", f"{inference:,.3f}"])
    caption = (
        f"On {runs[0].device}. Training adds up each member's own time, whichever run trained it, "
        f"and leaves out a trunk's pass over the data. {runs[0].conditions}"
    )
    header = ["Method", "Networks", "Training (s)", "Inference (ms per image)"]
    return [Table("Cost", caption, header, rows)] if rows else []


def _beside_paper(runs: Sequence[RunRecord]) -> list[Table]:
    first, rows = runs[0], []
    paper = PAPERS.get(first.paper or "")
    if not paper or paper.outlier_set not in ["", *first.outlier_sets]:
        return []

    def measured(method: str, metric: str) -> str:
        outlier_set = "" if first.row(method, metric) else paper.outlier_set
        return number(fmean(run.value(method, metric, outlier_set) for run in runs), metric)

    for method in filter(paper.rows.__contains__, first.methods):
        rows.append([method, "ours", *(measured(method, metric) for metric in paper.metrics)])
        rows.append(["", "paper", *map(str, paper.rows[method])])
    caption = f"In %. {paper.source} Ours are the mean of {len(runs)} seed(s): {first.conditions}"
    header = ["Method", "Source", *(LABELS[metric] for metric in paper.metrics)]
    return [Table("Beside the paper", caption, header, rows, 2)] if rows else []
