"""Sweeps, reruns, and settings that must not go unused."""

import errno
import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from math import log
from pathlib import Path
from statistics import fmean, stdev
from unittest import mock

import pytest
import yaml
from matplotlib.axes import Axes

import fake_data
import ovnni
from ovnni.cli.failures import explain
from ovnni.cli.overrides import _with_quotes
from ovnni.core.files import path_text
from ovnni.data.formats import digits
from ovnni.evaluation.intervals import Result
from ovnni.report.changes import changes
from ovnni.report.console import Console
from ovnni.report.page import seed_groups
from ovnni.report.run_record import RunRecord
from ovnni.report.style import Figures
from ovnni.report.sweep import draw_sweeps
from ovnni.store.members import Store
from running import SMALL_TRUNK, TINY, Outcome, planned_keys, read_csv, stored_members, train
from running import ovnni as command

pytestmark = [pytest.mark.xdist_group("sweeps"), pytest.mark.usefixtures("without_curves")]
QUICK = (*TINY, "trainer.accelerator=cpu", "dataset.limit=200", "method=[mcp]")


def sweep(*overrides):
    return command("train", "-m", *QUICK, *overrides, "--out", "sweep")


@pytest.fixture(scope="module")
def base_run(tmp_path_factory):
    """Its paths are relative, as most people's are."""
    top = tmp_path_factory.mktemp("project")
    fake_data.class_folders(top / "[2024] pets, all")
    data = "dataset=folder", "dataset.root=[2024] pets, all", "dataset.held_out=[yellow]"
    settings = "trunk=none", "dataset.size=[4,4]", "method=[mcp,energy]", "baseline=energy"
    own = "+rate=0.02", "recipe.learning_rate=${rate}"
    with chdir(top):
        outcome = command("train", *QUICK[:4], *data, *settings, *own, "--out", "runs/first")
    assert outcome.status == 0, outcome.text
    return Outcome(0, outcome.text, top / "runs/first", top / "store")


@pytest.fixture
def record(base_run):
    return RunRecord.load(base_run.out)


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ("architecture.activation=sine init.sigma=5", "method=[sine_ensemble]"),
        ("method=[sine_ensemble] init.convolutions=1", "no such layer. init.sigma"),
        (
            "method=[sine_ensemble] recipe.weight_decay=1",
            "method.sine_ensemble.recipe.weight_decay",
        ),
        ("+method.mcp.recipe.epochs=1", "Set ++method.mcp.recipe.epochs"),
        ("method=[ova] +method.ova.recipe.class_weights=true", "other kinds of member"),
        ("recipe.one_vs_all_decay=1", "The others take recipe.weight_decay"),
        ("trainer.max_epochs=3", "Use recipe.epochs."),
        ("+trainer.fast_dev_run=true", "+budget=smoke"),
        ("+trainer.limit_train_batches=2", "dataset.limit"),
        ("trainer.gradient_clip_val=1", "recipe.gradient_clip,"),
        ("+ckpt_path=last.ckpt", "resumes by itself"),
        ("baseline=ovnni", "Unknown baseline 'ovnni'"),
    ],
)
def test_a_setting_that_would_change_nothing_names_the_one_that_would(overrides, advice, tmp_path):
    assert advice in train(tmp_path, *QUICK, *overrides.split(), fails=True).text
    assert not list(tmp_path.glob("store/members/*"))


def test_the_named_setting_takes_effect(tmp_path):
    sine = *QUICK, "method=[sine_ensemble]", "ensemble_size=1"
    decayed = planned_keys(tmp_path, *sine, "++method.sine_ensemble.recipe.weight_decay=1")
    assert decayed != planned_keys(tmp_path, *sine, "recipe.weight_decay=0")


def test_an_unused_setting_stops_a_users_experiment_and_compare_too(tmp_path):
    Path("mine/experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [override /method: [mcp]]\ninit: {sigma: 3}"
    Path("mine/experiment/idea.yaml").write_text(text)
    outcome = train(tmp_path, "+experiment=idea", "--config-dir", "mine", fails=True)
    assert "init.sigma would change nothing" in outcome.text
    options = {"network": ovnni.Architecture("mlp"), "init": ovnni.Init(3), "verbose": False}
    with pytest.raises(ovnni.OvnniError, match=r"init\.sigma would change nothing"):
        ovnni.compare(digits.load(), ["mcp"], out="run", **options)


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ("method=[sine_ensemble] recipe.weight_decay=0,1", "++method.sine_ensemble.recipe"),
        ("ensemble_size=2,3", "whatever ensemble_size may be"),
    ],
)
def test_a_sweep_of_alike_jobs_stops_before_the_first(overrides, advice):
    outcome = sweep(*overrides.split())
    assert (outcome.status, "would all be alike" in outcome.text) == (1, True), outcome.text
    assert advice in outcome.text
    assert not Path("sweep").exists()


def test_a_sweep_sets_the_earlier_one_aside_whole():
    tuning = "method=[knn]", "dataset.development=true", "paths.store=Smith, J/store"
    assert sweep(*tuning, "method.knn.k=20,10,1").status == 0
    earlier = {path: path.read_bytes() for path in Path("sweep").rglob("[!.]*.*")}
    Path("sweep/notes.txt").write_text("mine")
    assert "Best of 2," in sweep(*tuning, "method.knn.k=20,10").text
    (aside,) = Path().glob("sweep.earlier-*")
    assert {path: (aside / path.relative_to("sweep")).read_bytes() for path in earlier} == earlier
    assert sorted(path.name for path in Path("sweep").glob("[0-9n]*")) == ["0", "1", "notes.txt"]
    assert "k=1 " not in Path("sweep/tables.md").read_text()
    assert len(stored_members(Path("Smith, J/store"))) == 1
    assert "must not hold" in sweep("tuned=sweep/tuned.json", "seed=0,1").text


def test_a_sweep_does_not_adopt_other_runs(base_run):
    shutil.copytree(base_run.out, "sweep/mine")
    assert "mine is not from a sweep" in sweep("seed=0,1").text


def test_failed_jobs_are_all_named_and_the_rest_reported():
    outcome = sweep("recipe.learning_rate=1e30,0.05,-1")
    assert outcome.status == 1
    assert command("report", "sweep", "--out", "again").status == 0
    summary = outcome.text.partition("Error: 2 of the sweep's jobs failed")[2]
    for text in (summary, *(Path(f, "report.html").read_text() for f in ("sweep", "again"))):
        for part in ("job 0 recipe.learning_rate=1e+30", "diverged", "job 2", "must be a number"):
            assert part in text
    accuracy = Outcome(0, "", Path("sweep/1")).results["mcp", "", "accuracy"]
    assert f"| mcp | {100 * accuracy:.2f} |" in Path("sweep/tables.md").read_text()


def test_settings_that_are_off_in_different_ways_are_told_apart(record):
    def titles(*changed):
        runs = [replace(record, settings=record.settings | settings) for settings in changed]
        return list(seed_groups({Path(str(n)): run for n, run in enumerate(runs)}))

    assert titles({"weight": 0}, {"weight": None}) == ["folder weight=0", "folder weight=null"]
    assert titles({"method.vim": {}}, {}) == ["folder method.vim={}", "folder"]
    assert titles({"new_option": 0}, {}) == ["folder"]


def test_a_member_at_chance_is_named_beside_what_rests_on_it(tmp_path):
    blown_up = "+method.ovnni.recipe={optimizer:sgd,learning_rate:30}"
    methods = "method=[mcp,ovnni]", "dataset.held_out=[3,4,5,6,7,8,9]", "recipe.learning_rate=0.05"
    run = train(tmp_path, *TINY, *methods, blown_up)
    name = "optimizer all-vs-all"
    assert run.results["ovnni", "", "accuracy"] < 0.5 < run.results["mcp", "", "accuracy"]
    assert list(run.record["at_chance"]) == ["ovnni"]
    assert f"ovnni,,member_at_chance: {name},1,," in (run.out / "results.csv").read_text()
    assert f"Warning: These members ended at chance: {name}" in run.text
    tables = (run.out / "tables.md").read_text()
    assert tables.count(f"ended at chance: {name}") == tables.count("## ")
    assert ("| ovnni † |" in tables, "| ovnni |" in tables, "mcp †" in tables) == (1, 0, 0)


def test_heads_that_have_learnt_their_pixels_are_not_at_chance(tmp_path):
    fake_data.mask_folders(tmp_path / "streets")
    data = (
        "dataset=masks",
        "dataset.root=streets",
        "dataset.size=[32,48]",
        "dataset.held_out=[blue]",
    )
    with mock.patch("ovnni.workflows.train.Saver"):
        run = train(tmp_path, *SMALL_TRUNK, *data, "method=[ova,kernel_ovnni]", "bootstrap=0")
    assert any(member["name"].startswith("fine") for member in run.record["members"])
    assert run.record["at_chance"] == {}


@pytest.mark.parametrize("seeds", [1, 2])
def test_the_sigma_curves_bars_are_what_the_caption_says(seeds, record, tmp_path):
    def run(sigma, auroc):
        results = [Result("mcp", "held_out", "auroc", auroc)]
        return replace(record, settings={"init.sigma": sigma}, results=results)

    aurocs, figures = [0.9, 0.99][:seeds], Figures(tmp_path)
    with mock.patch.object(Axes, "errorbar", autospec=True, side_effect=Axes.errorbar) as drawn:
        draw_sweeps(figures, [[run(sigma, auroc) for auroc in aurocs] for sigma in (0.1, 1)])
    ax, _, middle, errors = drawn.call_args.args
    heights = [-log(1 - auroc) for auroc in aurocs]
    assert list(middle) == pytest.approx([fmean(heights)] * 2)
    bar = stdev(heights) if seeds > 1 else float("nan")
    assert list(errors.flat) == pytest.approx([bar] * 4, nan_ok=True)
    assert ("bars" in figures.captions["sigma.png"].lower()) == (seeds > 1)
    if seeds > 1:
        assert list(ax.collections[-1].get_offsets()[:, 1]) == pytest.approx(2 * heights)


def test_prune_leaves_what_a_running_job_reuses(tmp_path, base_run):
    shutil.copytree(base_run.store, "store")
    (other,) = Store(tmp_path / "store").files("members")
    train(tmp_path, *QUICK)
    Path("store/features").mkdir()
    Path("store/features/in_use.features").touch()
    Path("store/locks/run-killed.claim").write_text(other.stem)
    prune = "store", "prune", "--older-than", "-1"
    with mock.patch.object(Console, "planned", side_effect=lambda _: command(*prune)):
        train(tmp_path, *QUICK, out="second")
    assert (other.exists(), Path("store/features/in_use.features").exists()) == (False, True)
    assert len(stored_members(tmp_path / "store")) == 1
    command(*prune)
    assert not [*Path("store").glob("[mf]*/*"), *Path("store/locks").glob("run-*")]


@pytest.mark.parametrize(
    ("typed", "passed"),
    [
        ("dataset.outliers=[2024] junk", "dataset.outliers='[2024] junk'"),
        ("dataset.outliers=[a b]", "dataset.outliers=['a b']"),
        ("dataset.root=[old]", "dataset.root='[old]'"),
        ("dataset.root=Smith, J", "dataset.root='Smith, J'"),
        ("dataset.root=one,two", "dataset.root=one,two"),
    ],
)
def test_a_path_stays_one_path_in_a_sweep(typed, passed):
    Path("Smith, J").mkdir()
    assert _with_quotes(typed, is_sweep=True) == passed


def test_a_command_outlives_the_reader_of_its_output():
    script = (
        "import sys; from ovnni.cli import commands, main;"
        "commands.store = lambda _: [sys.stdin.read(), print(99999 * 'x'), open('done', 'w')];"
        "main.main(['store'])"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.close()
        process.stdin.close()
        assert process.stderr.read() == b""
    assert (process.returncode, Path("done").exists()) == (0, True)


def test_names_survive_a_system_whose_file_names_are_ascii(monkeypatch):
    monkeypatch.setattr(os, "fsencode", lambda text: text.encode("ascii", "surrogateescape"))
    listed = "玻璃".encode().decode("ascii", "surrogateescape")
    assert path_text(f"{path_text(listed)}/{listed}") == "玻璃/玻璃"


def test_a_full_temporary_folder_is_named():
    assert "set TMPDIR" in explain(OSError(errno.ENOSPC, "No space left on device"))


def test_differences_are_from_the_baseline(base_run):
    results = base_run.results
    gaps = {
        (r["method"], r["metric"]): r["value"] for r in read_csv(base_run.out / "differences.csv")
    }
    assert {method for method, _ in gaps} == {"mcp"}
    assert float(gaps["mcp", "ece"]) == pytest.approx(
        results["mcp", "", "ece"] - results["energy", "", "ece"], abs=1e-6
    )
    assert "## Difference from energy" in (base_run.out / "tables.md").read_text()


@pytest.mark.parametrize("how", ["file", "--config-path", "--config-dir", "experiment"])
def test_a_runs_own_config_gives_the_same_run(how, base_run, tmp_path):
    saved = (base_run.out / "config.yaml").read_text()
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/again.yaml").write_text(f"# @package _global_\n{saved}")
    arguments = {
        "file": ["runs/first/config.yaml"],
        "experiment": ["--config-dir", tmp_path, "+experiment=again"],
    }.get(how, [how, "runs/first", "--config-name", "config"])
    with chdir(base_run.store.parent), mock.patch("ovnni.workflows.train.run") as run:
        run.side_effect = ovnni.OvnniError("Far enough.")
        assert "Far enough" in command("train", *arguments, "--out", tmp_path / "again").text
    assert yaml.safe_load(run.call_args.args[0].config_text) == yaml.safe_load(saved)


def test_a_saved_config_can_be_swept_with_other_methods(base_run, tmp_path):
    changed = "method=[energy]", "seed=0,1", f"paths.store={tmp_path / 'store'}"
    with chdir(base_run.store.parent):
        command("train", "runs/first/config.yaml", "-m", *changed, "--out", tmp_path / "sweep")
    first, second = (Outcome(0, "", tmp_path / "sweep" / job).results for job in "01")
    assert first == {key: value for key, value in base_run.results.items() if key[0] == "energy"}
    assert first != second


def test_a_rerun_works_from_anywhere_and_says_what_differs(base_run, tmp_path):
    same = command("rerun", base_run.out, "paths.store=fresh", "--out", "same")
    assert same.text.count(": the same.") == 5, same.text
    assert Outcome(0, "", tmp_path / "same").results == base_run.results
    assert len(stored_members(tmp_path / "fresh")) == 1

    shutil.copytree(base_run.store.parent, "moved")
    saved = base_run.record | {"working_directory": str(tmp_path / "gone")}
    saved["versions"]["torch"] = "1.0"
    Path("moved/runs/first/run.json").write_text(json.dumps(saved))
    next(Path("moved").glob("*pets*/**/yellow/*.png")).unlink()
    text = command("rerun", "moved/runs/first", "--out", "other").text
    for line in ("Code: the same", "test or outlier images", "torch was 1.0", "figures differ"):
        assert line in text


def test_a_rerun_names_changed_code_and_held_back_data(record):
    then = replace(record, code={"idea": "a", "helper": "b"}, held_back_digest="other")
    text = "\n".join(changes(then, replace(record, code={"idea": "a", "helper": "c"})))
    assert "Code: helper has changed." in text
    assert "Data: the validation or calibration images or their labels differ." in text


@pytest.mark.parametrize(("fixture", "version"), [("released", "0.1.0"), ("released_0_2", "0.2.0")])
def test_a_released_run_is_rerun_from_its_store(fixture, version, request):
    for part in ("store", "runs/digits"):
        shutil.copytree(request.getfixturevalue(fixture) / part, Path("old", part))
    text = command("rerun", "old/runs/digits", "--out", "new").text
    for line in ("Plan: 0 members", "Settings: the same", "Data: the same", f"ovnni was {version}"):
        assert line in text
    old, new = (Outcome(0, "", Path(folder)).results for folder in ("old/runs/digits", "new"))
    assert new == pytest.approx(old, abs=1e-4)


def test_wandb_curves_agree_across_a_sweep_and_runs_are_named_by_their_values(monkeypatch):
    runs = {}

    def init(name, **_):
        return runs.setdefault(name, mock.Mock(offline=False))

    monkeypatch.setitem(sys.modules, "wandb", mock.Mock(init=init))
    namesakes = (
        "method=[mcp,energy]",
        "+method.mcp.recipe.epochs=1",
        "+method.energy.recipe.epochs=2",
    )
    swept = "recipe.learning_rate=0.01,0.02", "recipe.schedule=cosine"
    outcome = sweep(*namesakes, "recipe.epochs=2", *swept, "logger=wandb", "logger.mode=offline")
    assert outcome.status == 0, outcome.text
    for rate in (0.01, 0.02):
        rows = [
            call.args[0] for call in runs[f"default recipe.learning_rate={rate}"].log.mock_calls
        ]
        curves = {key for row in rows for key in row if key.startswith("train_loss")}
        assert curves == {"train_loss/epochs all-vs-all", "train_loss/epochs all-vs-all (2)"}
        key = "learning_rate/epochs all-vs-all (2)"
        assert [row[key] for row in rows if key in row] == pytest.approx([rate, rate / 2])
