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
