"""The best settings of each method in a sweep on development outliers, kept in tuned.json."""

from collections import defaultdict
from collections.abc import Sequence
from math import isnan
from pathlib import Path
from statistics import fmean
from typing import Any

from ovnni.core.digests import digest
from ovnni.core.files import write_json
from ovnni.core.output_kinds import TUNED
from ovnni.report.run_record import RunRecord

TUNED_FILE = TUNED.main_file


def write_tuned(runs: Sequence[RunRecord], folder: Path) -> dict[str, Any]:
    """By mean AUROC over outlier sets and over runs with equal settings. Returns each method's
    choice; there is none if any run scored test data."""
    if not all(run.is_development and run.outlier_sets for run in runs):
        return {}
    methods = {name: best for name in runs[0].costs if (best := _best(name, runs))}
    if methods:
        held_out = sorted({name for run in runs for name in run.held_out})
        tuned = {"format_version": 1, "held_out": held_out, "methods": methods}
        write_json(folder / TUNED_FILE, tuned)
    return methods


def _best(method: str, runs: Sequence[RunRecord]) -> dict[str, Any] | None:
    tried, aurocs = {}, defaultdict(list)
    for run in (run for run in runs if method in run.costs):
        own = {k: v for k, v in run.settings.items() if k.startswith(f"method.{method}.")}
        auroc = fmean(run.value(method, "auroc", name) for name in run.outlier_sets)
        if not isnan(auroc):
            tried[digest(own)] = own
            aurocs[digest(own)].append(auroc)
    if len(tried) < 2:
        return None
    best = max(tried, key=lambda key: fmean(aurocs[key]))
    return {"settings": tried[best], "auroc": fmean(aurocs[best]), "tried": len(tried)}
