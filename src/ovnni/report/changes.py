"""What differs between a run and its repetition."""

from collections.abc import Mapping
from math import isnan
from typing import Any

from ovnni.report.run_record import RunRecord

DIGESTS = ("data", "networks")
ROUNDING = 1e-6


def changes(then: RunRecord, now: RunRecord) -> list[str]:
    """A line for each kind of difference, and one for the results."""
    shared = [key for key in then.settings if key in now.settings and key not in DIGESTS]
    settings = [{"seed": run.seed, **{k: run.settings[k] for k in shared}} for run in (then, now)]
    packages = [{**run.versions, "device": run.device} for run in (then, now)]
    found = {
        "Settings": _changed_values(*settings),
        "Code": _changed_code(then, now),
        "Data": _changed_data(then, now),
        "Packages": _changed_values(*packages),
        "Results": _changed_results(then, now),
    }
    return [f"  {kind}: {'; '.join(lines) or 'the same'}." for kind, lines in found.items()]


def _changed_values(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} was {then[name]} and is {now[name]}"
        for name in then
        if name in now and then[name] != now[name]
    ]


def _changed_code(then: RunRecord, now: RunRecord) -> list[str]:
    lines = []
    for module in sorted({*then.code, *now.code}):
        if module not in then.code:
            lines.append(f"{module} is used, and was not recorded then")
        elif then.code[module] != now.code.get(module):
            lines.append(f"{module} {'has changed' if module in now.code else 'is not used now'}")
    if then.settings["networks"] != now.settings["networks"]:
        lines.append("the networks are built differently")
    return lines


def _changed_data(then: RunRecord, now: RunRecord) -> list[str]:
    counts = [
        {f"the number of {k} images": n for k, n in run.images.items()} for run in (then, now)
    ]
    lines = _changed_values(*counts)
    if then.settings["data"] != now.settings["data"]:
        lines.append("the training, test or outlier images or their labels differ")
    if then.held_back_digest not in ("", now.held_back_digest):
        lines.append("the validation or calibration images or their labels differ")
    return lines


def _changed_results(then: RunRecord, now: RunRecord) -> list[str]:
    gaps = {}
    for old in then.results:
        new = now.row(old.method, old.metric, old.outlier_set)
        if new and (isnan(old.value) != isnan(new.value) or abs(new.value - old.value) > ROUNDING):
            name = " ".join(filter(None, [old.method, old.metric, old.outlier_set]))
            gap = abs(new.value - old.value)
            gaps[f"{name}, which was {old.value:.6g} and is {new.value:.6g}"] = gap
    lines = []
    if gaps:
        largest = max(gaps, key=gaps.__getitem__)
        lines.append(f"{len(gaps)} of {len(then.results)} figures differ, most of all {largest}")
    if then.methods != now.methods:
        lines.append(f"the methods were {', '.join(then.methods)} and are {', '.join(now.methods)}")
    return lines
