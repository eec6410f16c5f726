"""A result as the text of a table's cell."""

from collections.abc import Sequence
from dataclasses import replace
from math import isnan
from statistics import fmean, stdev

from ovnni.evaluation.intervals import Result
from ovnni.report.markup import Table
from ovnni.report.run_record import RunRecord, chance_note


def number(value: float, metric: str, sign: str = "") -> str:
    if isnan(value):
        return "undefined"
    is_plain = metric in ("nll", "brier") or metric.startswith("set_size")
    return f"{value:{sign}.3f}" if is_plain else f"{100 * value:{sign}.2f}"


def _with_interval(row: Result, sign: str = "") -> str:
    value, low, high = (number(value, row.metric, sign) for value in row.with_interval)
    return value if isnan(row.low) else f"{value} [{low}, {high}]"


def over_seeds(rows: Sequence[Result], sign: str = "") -> str:
    if len(rows) < 2:
        return _with_interval(rows[0], sign) if rows else ""
    values, metric = [row.value for row in rows], rows[0].metric
    if any(map(isnan, values)):
        return "undefined"
    return f"{number(fmean(values), metric, sign)} ± {number(stdev(values), metric)}"


def marked(method: str, runs: Sequence[RunRecord]) -> str:
    return f"{method} †" if any(method in run.at_chance for run in runs) else method


def with_marks(tables: Sequence[Table], runs: Sequence[RunRecord]) -> list[Table]:
    """Marks the rows that rest on a member at chance, and names it in the caption."""
    if not (note := chance_note(runs)):
        return list(tables)
    marked_tables = []
    for table in tables:
        rows = table.rows
        if table.header[0] == "Method":
            rows = [[marked(method, runs), *cells] for method, *cells in rows]
        marked_tables.append(replace(table, rows=rows, caption=f"{table.caption} † {note}"))
    return marked_tables


def rows_of(runs: Sequence[RunRecord], *key: str) -> list[Result]:
    """The result with this method, metric and outlier set, from every run that has it."""
    return [row for run in runs if (row := run.row(*key))]
