"""No command loses a file of the user's, and each writes whole or not at all."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import fake_data
import ovnni
from ovnni.core.drafts import is_set_aside
from ovnni.core.files import write_text
from ovnni.core.output_kinds import MAPS, MODEL, PREDICTIONS, RUN
from ovnni.core.outputs import Output
from ovnni.review import suggestions
from running import TINY, read_csv
from running import ovnni as command

pytestmark = [pytest.mark.xdist_group("released"), pytest.mark.usefixtures("without_curves")]
SEED = 0
TRAIN = (
    *("train", *TINY, "dataset=folder", "dataset.root=photos", "dataset.size=[4,4]"),
    *("trunk=none", "method=[mcp]", "trainer.accelerator=cpu", "dataset.near_copies=false"),
)
COMMANDS = {
    "train": (*TRAIN, "--out"),
    "predict": ("predict", "model", "photos/red", "--out"),
    "segment": ("predict", "segmenter", "streets/images", "--out"),
    "suggest": ("suggest", "model", "photos/red", "--count", 2, "--out"),
    "evaluate": ("evaluate", "model", "photos", "--out"),
    "calibrate": ("calibrate", "model", "--keep", 0.5, "--out"),
    "export": ("export", "model", "--onnx"),
    "report": ("report", "old_run", "--out"),
}
REPORT_FILES = ("report.html", "tables.md", "tables.tex")
OUTPUT_NAMES = [
    *("predictions.csv", "suggestions.csv", "results.csv", "report.html", "tables.md"),
    *("config.yaml", "model.onnx", "legend.csv", "masks/0.png", "figures/roc.png"),
]


@pytest.fixture
def project(released_0_2, tmp_path, monkeypatch):
    """A user's models and data. Tracing is left out of exports, since it takes seconds."""
    runs = released_0_2 / "runs"
    shutil.copytree(runs / "images/models/mcp", "model")
    shutil.copytree(runs / "segmenter/models/mcp", "segmenter")
    shutil.copytree(runs / "digits", "old_run")
    for tint in ("red", "green"):
        fake_data.write_images(tmp_path / "photos" / tint, tint, 10, "new")
    fake_data.write_pair(Path("streets/images/0.png"), Path("streets/masks/0.png"), [0, 1])
    program = mock.Mock(save=lambda path: path.write_bytes(os.urandom(8)))
    monkeypatch.setattr("ovnni.model.export.traced", lambda *_, **__: program)
    for name in ("_passed_in_float32", "_advice_on_defaults", "without_origins"):
        monkeypatch.setattr(f"ovnni.model.export.{name}", lambda *_: [])
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def run_into(name, folder, file="model.onnx"):
    return command(*COMMANDS[name], Path(folder, file) if name == "export" else folder)


def assert_kept(users_files, may_move=()):
    """Files among those that `may_move` can also be set aside, under their own names."""
    aside = {(path.name, data) for path, data in contents(".").items() if is_set_aside(path)}
    for path, data in users_files.items():
        is_in_place = path.is_file() and path.read_bytes() == data
        assert is_in_place or (path in may_move and (path.name, data) in aside), path


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_loses_a_file_of_the_users(name, project):
    draws = random.Random(f"{SEED} {name}")
    for file in OUTPUT_NAMES:
        write_text(Path("mine", file), f"my {file}")
    users_files = contents(".")
    for folder in ("model", "photos", "streets", "streets/masks", "mine", "mine/masks/0.png"):
        for file in sorted(Path(folder).glob("*.*")) if name == "export" else ():
            assert run_into(name, folder, file.name).status == 1
        run_into(name, folder, "new.onnx")
        assert_kept(users_files)

    assert run_into(name, "out").status == 0
    assert run_into(name, "out").status == (name == "calibrate")
    outputs = sorted(path for path in contents("out") if not path.name.startswith("."))
    added = Path("out/notes.txt"), draws.choice(outputs).with_name("added.txt")
    for path in added:
        path.write_text("added")
    if name not in ("train", "evaluate", "calibrate"):
        assert run_into(name, "out").status == 0
    edited = draws.sample(outputs, min(2, len(outputs)))
    for path in edited:
        path.write_bytes(path.read_bytes() + b" ")
    users_files |= {path: path.read_bytes() for path in (*added, *edited)}
    is_run = name in ("train", "evaluate")
    assert run_into(name, "out").status == (not is_run)
    assert_kept(users_files, may_move=[added[1], *edited] if is_run else ())
    assert not list(project.rglob("*.unfinished"))


@pytest.mark.parametrize("name", ["predict", "segment", "suggest", "export"])
def test_outputs_without_a_manifest_are_set_aside(name, project):
    run_into(name, "out")
    (manifest,) = Path("out").glob(".ovnni-*.json")
    manifest.unlink()
    if name == "segment":
        Path("out/.ovnni-predict").touch()
    if name == "export":
        Path("out/model.onnx").write_bytes(b"\n\rpreprocessing\x12")
    before = contents("out")
    assert "is now in" in run_into(name, "out").text
    (aside,) = Path("out").glob("ovnni.earlier-*")
    assert sorted(contents(aside).values()) == sorted(before.values())
    assert "is now in" not in run_into(name, "out").text


@pytest.mark.parametrize("release", ["released", "released_0_2"])
def test_a_released_run_takes_a_new_report(release, request):
    shutil.copytree(request.getfixturevalue(release) / "runs/digits", "run")
    Path("run/tables.md").write_text("edited")
    before = contents("run")
    assert [command("report", "run").status for _ in range(2)] == [0, 0]
    assert_kept(before, may_move=[Path("run", file) for file in REPORT_FILES])
    assert "mcp" in Path("run/tables.md").read_text()
    assert len(list(Path("run").glob("*.earlier-*"))) == 1


@pytest.mark.parametrize("file", ["report.html", "tuned.json", "multirun.yaml"])
def test_a_sweep_stops_for_a_file_of_the_users_before_its_first_job(file):
    write_text(Path("sweep", file), "mine")
    outcome = command("train", "-m", *TINY, "seed=0,1", "--out", "sweep")
    assert (outcome.status, file in outcome.text) == (1, True)
    assert contents(".") == {Path("sweep", file): b"mine"}


def test_a_model_folder_takes_neither_a_run_nor_an_export_over_its_files(project):
    assert "holds a model" in run_into("train", "model").text
    assert not Path("store").exists()
    assert "holds a model" in run_into("export", "model", "trunk.onnx").text
    assert run_into("export", "model").status == 0


def test_calibrate_refuses_its_folder_before_it_reads_any_image(project):
    with pytest.raises(ovnni.OvnniError, match="exists already"):
        ovnni.calibrate("model", "no such folder", out="photos")


def write(kind, files, out="out"):
    with Output(out, kind).writing() as draft:
        for name, text in files.items():
            write_text(draft / name, text)


def visible(folder):
    files = contents(folder).items()
    return {p.relative_to(folder).as_posix(): data for p, data in files if "/." not in p.as_posix()}


def test_of_two_writers_at_once_the_later_one_is_left_whole():
    with Output("out", MAPS).writing() as slower:
        write_text(slower / "masks/a.png", "slower")
        write(MAPS, {"predictions.csv": "faster", "masks/deep/b.png": "faster"})
        write_text(slower / "predictions.csv", "slower")
    assert visible("out") == {"masks/a.png": b"slower", "predictions.csv": b"slower"}
    assert not Path("out/masks/deep").exists()


def test_a_file_edited_during_the_work_stays_and_so_does_the_finished_draft():
    write(PREDICTIONS, {"predictions.csv": "first"})
    with pytest.raises(ovnni.OvnniError, match="is kept in"):  # noqa: PT012, SIM117
        with Output("out", PREDICTIONS).writing() as draft:
            write_text(draft / "predictions.csv", "second")
            write_text(Path("out/predictions.csv"), "edited")
    assert sorted(visible("out").values()) == [b"edited", b"second"]
    assert Path("out/predictions.csv").read_text() == "edited"


def test_a_manifest_vouches_for_nothing_outside_its_folder():
    write(PREDICTIONS, {"predictions.csv": "same"})
    Path("mine.csv").write_text("same")
    manifest = json.loads(Path("out/.ovnni-predict.json").read_text())
    manifest["sha256"]["../mine.csv"] = manifest["sha256"]["predictions.csv"]
    Path("out/.ovnni-predict.json").write_text(json.dumps(manifest))
    write(PREDICTIONS, {"predictions.csv": "new"})
    assert Path("mine.csv").exists()


def a_run(name):
    record = json.dumps({"format_version": 3, "results": name})
    return {"run.json": record, "results.csv": name, "models/mcp/model.json": name}


def hold_open(monkeypatch, file):
    """As on Windows, where neither an open file nor a folder above it can be renamed."""
    rename, file = Path.rename, file.resolve()

    def refusing(source, target):
        if file.is_relative_to(source):
            raise PermissionError(f"{source} is in use")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", refusing)


def test_a_run_arrives_while_a_log_is_open_in_its_folder(monkeypatch):
    write_text(Path("out/wandb/debug.log"), "log")
    hold_open(monkeypatch, Path("out/wandb/debug.log"))
    for name in ("first", "second"):
        write(RUN, a_run(name))
        assert Path("out/results.csv").read_text() == name
    assert Path("out/wandb/debug.log").exists()


def test_a_move_that_fails_leaves_the_earlier_run_and_the_finished_one(monkeypatch):
    write(RUN, a_run("first"))
    first = visible("out")
    hold_open(monkeypatch, Path("out/results.csv"))
    with pytest.raises(ovnni.OvnniError, match="in use") as failure:
        write(RUN, a_run("second"))
    (kept,) = Path("out").glob("out.finished-*")
    assert str(kept) in str(failure.value)
    assert visible(kept) == {name: text.encode() for name, text in a_run("second").items()}
    shutil.rmtree(kept)
    assert (visible("out"), list(Path().iterdir())) == (first, [Path("out")])


KILLED_WRITER = """import os, pathlib, signal, sys
from ovnni.core.output_kinds import MODEL
from ovnni.core.outputs import Output
def kill(*_): os.kill(os.getpid(), signal.SIGKILL)
with Output("killed", MODEL).writing() as draft:
    (draft / "model.json").write_text("draft")
    pathlib.Path.rename = kill
    if sys.argv[1] == "False": kill()"""


@pytest.mark.parametrize("is_finished", [False, True])
def test_the_next_writer_clears_what_a_killed_one_left_unless_it_was_finished(is_finished):
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, str(is_finished)])
    assert (killed.returncode, len(contents(".")) > 0) == (-signal.SIGKILL, True)
    write(MODEL, {"model.json": "new"})
    assert not list(Path().glob(".*"))
    assert sorted(contents(".").values()) == [b"draft"] * is_finished + [b"new"]


@pytest.mark.parametrize("model", ["model", "segmenter"])
def test_names_are_written_as_they_are_however_long(model, project):
    names = ["cafe\u0301.png", "x" * 251 + ".png", "x" * 251 + ".bmp", "é" * 125 + ".png"]
    for name in names:
        fake_data.save(np.zeros((8, 8, 3), "u1"), Path("in", name))
    assert command("predict", model, "in", "--out", "out").status == 0
    rows = read_csv(Path("out/predictions.csv"))
    assert sorted(row["file"] for row in rows) == sorted(f"in/{name}" for name in names)
    if model == "segmenter":
        assert {Path("out", row["mask"]) for row in rows} == set(contents("out/masks"))
        assert len(contents("out/masks")) == len(names)


def test_an_image_whose_maps_cannot_be_named_does_not_stop_the_others(project):
    for name in ("a.bmp", "a.png/b.png", "c.png"):
        fake_data.save(np.zeros((8, 8, 3), "u1"), Path("in", name))
    outcome = command("predict", "segmenter", "in", "--out", "out")
    assert (outcome.status, "1 files were left out" in outcome.text) == (1, True)
    assert len(read_csv(Path("out/predictions.csv"))) == 2


def test_damaged_model_files_give_a_message(project):
    Path("model/pictures.safetensors").write_text("junk")
    assert "pictures.safetensors is damaged" in run_into("evaluate", "out").text
    description = json.loads(Path("model/model.json").read_text())
    for damaged in ({"threshold": "high"}, {"keep": None}, {"provenance": []}):
        Path("model/model.json").write_text(json.dumps(description | damaged))
        assert f"'{next(iter(damaged))}' is missing or damaged" in run_into("predict", "out").text


def test_a_model_of_symbolic_links_runs_on_its_graphs(released_0_2):
    folder = released_0_2 / "runs/stricter/models/new"
    Path("linked").mkdir()
    for path in folder.iterdir():
        Path("linked", path.name).symlink_to(path)
    model, image = ovnni.load("linked"), np.zeros((16, 16, 3), "u1")
    assert model.runs_on_graphs
    assert model.predict(image) == ovnni.load(folder).predict(image)


def test_a_threshold_no_better_than_chance_is_not_saved(project, released_0_2):
    model, images = ovnni.load("model"), sorted(released_0_2.glob("pets/*/*/*.png"))
    surest = np.argsort([answer.certainty for answer in model.predict(images)])[-10:]
    Path("hard").mkdir()
    for index in surest:
        shutil.copy(images[index], f"hard/{index}.png")
    with pytest.raises(ovnni.OvnniError, match="no better than chance"):
        ovnni.calibrate("model", outliers="hard", accept=0.1, out="out")
    with pytest.raises(ovnni.OvnniError, match="at least 99 unknown images"):
        ovnni.calibrate("model", outliers="hard", accept=0.01, out="out")
    assert not Path("out").exists()


def test_unknown_images_beyond_the_candidates_join_their_class(monkeypatch):
    monkeypatch.setattr(suggestions, "MAX_CANDIDATES", 30)
    draws, kinds = torch.manual_seed(0), torch.tensor([0, 0, 0, 1, 1, 2] * 20)
    embeddings = torch.eye(16)[kinds] + 0.05 * torch.randn(120, 16, generator=draws)
    certainty = torch.rand(120, generator=draws) + 9 * (kinds == 2)
    clusters = suggestions.suggest(embeddings, certainty, kinds < 2, 2).clusters
    assert clusters.tolist() == torch.tensor([1, 2, 0])[kinds].tolist()


def test_suggest_states_its_limits(project, monkeypatch):
    monkeypatch.setattr("ovnni.workflows.suggest.MAX_CANDIDATES", 5)
    assert "the 5 least certain are candidates" in run_into("suggest", "out").text
    refused = command("suggest", "model", "photos", "--count", 6, "--out", "out")
    assert (refused.status, "at most 5" in refused.text) == (1, True)
