"""Running the real command, in this process for speed or in another where that matters."""

import contextlib
import csv
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from forking import quick_python
from ovnni.cli.main import main
from ovnni.methods import METHODS
from ovnni.report.console import Console
from ovnni.store.members import Store, read_entry

ROOT = Path(__file__).parents[1]
TINY = ("architecture.hidden=[16]", "recipe.epochs=2", "bootstrap=0")
SMALL_TRUNK = (
    *("dataset.size=[16,16]", "trunk.model=test_vit", "trunk.pretrained=false"),
    *("architecture.hidden=[16]", "recipe.steps=60", "recipe.learning_rate=0.01"),
)
PIXEL_METHODS = [name for name, method in METHODS.items() if method.is_for_pixels]
PATIENCE = 3600
"""Seconds. Only a hang takes this long, however busy the machine is."""


@dataclass
class Outcome:
    status: int
    text: str
    out: Path = Path()
    store: Path = Path()

    @property
    def results(self):
        rows = read_csv(self.out / "results.csv")
        rows = [row for row in rows if not row["metric"].startswith("member_at_chance")]
        return {(r["method"], r["outlier_set"], r["metric"]): float(r["value"]) for r in rows}

    @property
    def record(self):
        return json.loads((self.out / "run.json").read_text())


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def ovnni(*arguments):
    printed, status = io.StringIO(), 0
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, printed.getvalue())


def places(top, out="run"):
    """On the CPU, where results repeat exactly, unless a test overrides that."""
    return [
        "trainer.accelerator=cpu",
        f"paths.data={top / 'data'}",
        f"paths.store={top / 'store'}",
        f"hydra.run.dir={top / out}",
    ]


def train(top, *overrides, out="run", fails=False):
    outcome = ovnni("train", *places(top, out), *overrides)
    assert bool(outcome.status) == fails, outcome.text
    return Outcome(outcome.status, outcome.text, top / out, top / "store")


def planned_keys(top, *overrides):
    """The keys of the members that the command would train or reuse. It trains none."""
    with (
        mock.patch.object(Console, "planned", side_effect=Crash) as planned,
        contextlib.suppress(Crash),
    ):
        train(top, *overrides, out="planned")
    (plan,) = planned.call_args.args
    return sorted(member.key for member in [*plan.to_train, *plan.reused])


def start(top, *overrides, launcher=(), cold=False, **options):
    """A `cold` start is that of a new interpreter, which spends seconds on its imports."""
    python = sys.executable if cold else quick_python()
    command = [python, *launcher, "-m", "src.train", *places(top), *overrides]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=ROOT, **pipes, **options)


def finish(process, top):
    try:
        text, _ = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return Outcome(process.returncode, text, top / "run", top / "store")


def train_in_subprocess(top, *overrides, **options):
    outcome = finish(start(top, *overrides, **options), top)
    assert outcome.status == 0, outcome.text
    return outcome


def assert_results_follow_from_the_records(run, method):
    """A barely trained network has no figures to expect, but they must be those of its answers."""
    records, results = np.load(run.out / f"records/{method}.npy"), run.results
    if "ranked" in records.dtype.names:  # Pixels are counted by group, in bins of rising doubt.
        counts = records["ranked"].sum(0)
        group, doubt = np.nonzero(counts)
        weight, tolerance = counts[group, doubt], 0.01
    else:
        group, doubt = records["group"], -records["certainty"]
        weight, tolerance = np.ones(len(group)), 1e-5
        assert ((group == 0) == (records["label"] == records["truth"])).all()
    is_known = group < 2  # Right, wrong, and then each outlier set.
    accuracy = np.average(group[is_known] == 0, weights=weight[is_known])
    assert results[method, "", "accuracy"] == pytest.approx(accuracy, abs=1e-5)
    for number, name in enumerate(run.record["outlier_sets"], 2):
        rows = is_known | (group == number)
        auroc = roc_auc_score(~is_known[rows], doubt[rows], sample_weight=weight[rows])
        assert results[method, name, "auroc"] == pytest.approx(auroc, abs=tolerance)


def stored_members(store):
    """By name. Reading them verifies their checksums."""
    entries = map(read_entry, Store(store).files("members"))
    return {entry.info["name"]: entry for entry in entries}


class Crash(BaseException):
    pass


def crash_on_call(monkeypatch, owner, name, number):
    original, calls = getattr(owner, name), []

    def crashing(*arguments):
        calls.append(arguments)
        if len(calls) == number:
            raise Crash
        return original(*arguments)

    monkeypatch.setattr(owner, name, crashing)
