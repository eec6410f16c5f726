"""A run's folder is whole, and nothing that was there is lost."""

import sys

import numpy as np
import pytest

import fake_data
from ovnni.workflows import train as experiment
from running import TINY, finish, ovnni, start, train

pytestmark = pytest.mark.usefixtures("without_curves")


def models(folder):
    return sorted(path.name for path in (folder / "models").iterdir())


def test_a_second_run_sets_the_first_aside_whole_and_leaves_the_users_files(tmp_path):
    first = train(tmp_path, *TINY, "method=[mcp]")
    before = {p.relative_to(first.out): p.read_bytes() for p in first.out.rglob("*") if p.is_file()}
    (first.out / "notes.txt").write_text("mine")
    second = ovnni("train", *TINY, "--out", "run", "method=[energy]")
    (aside,) = tmp_path.glob("run.earlier-*")
    assert str(aside) in second.text
    assert {p.relative_to(aside): p.read_bytes() for p in aside.rglob("*") if p.is_file()} == before
    assert (models(first.out), (first.out / "notes.txt").read_text()) == (["energy"], "mine")
    assert ovnni("report", tmp_path, "--out", "joined").status == 0
    assert "mcp" not in (tmp_path / "joined/tables.md").read_text()


@pytest.mark.parametrize("out", [".", "project"])
def test_a_project_is_no_run_folder(out, tmp_path):
    (tmp_path / out).mkdir(exist_ok=True)
    (tmp_path / out / "config.yaml").write_text("mine")
    outcome = ovnni("train", *TINY, f"hydra.run.dir={out}")
    assert (outcome.status, (tmp_path / out / "config.yaml").read_text()) == (1, "mine")
    assert "a folder of its own" in outcome.text
    assert not (tmp_path / "store").exists()


def test_a_crash_while_saving_leaves_the_earlier_run_or_nothing(tmp_path, monkeypatch):
    first = train(tmp_path, *TINY, "method=[mcp]")
    results = first.results
    monkeypatch.setattr(experiment, "write_report", lambda *_: 1 / 0)
    for out in ("run", "new"):
        with pytest.raises(ZeroDivisionError):
            train(tmp_path, *TINY, "method=[energy]", out=out)
    assert (models(first.out), first.results) == (["mcp"], results)
    assert not (tmp_path / "new").exists()


@pytest.mark.xdist_group("forks")
def test_two_runs_into_one_folder_both_end_whole(tmp_path):
    processes = [start(tmp_path, *TINY, f"method=[{name}]") for name in ("mcp", "energy")]
    assert [finish(process, tmp_path).status for process in processes] == [0, 0]
    folders = [tmp_path / "run", *tmp_path.glob("run.earlier-*")]
    assert sorted(map(models, folders)) == [["energy"], ["mcp"]]
    for folder in folders:
        assert f"\n{models(folder)[0]}," in (folder / "results.csv").read_text()


PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
"""A direct child would inherit the test process's own peak."""


@pytest.mark.skipif(sys.platform != "linux", reason="counts memory as Linux does")
def test_4k_masks_of_100_classes_are_evaluated_in_bounded_memory(tmp_path):
    for split, count in {"train": 1, "val": 2, "test": 1}.items():
        for index in range(count):
            size = (2160, 3840) if split == "test" else (20, 20)
            labels = np.random.default_rng(index).permutation(100).astype("u1").reshape(10, 10)
            mask = labels.repeat(size[0] // 10, 0).repeat(size[1] // 10, 1)
            fake_data.save(mask + len(split), tmp_path / f"big/{split}/images/{index}.png")
            fake_data.save(mask, tmp_path / f"big/{split}/masks/{index}.png")
    (tmp_path / "big/classes.txt").write_text("\n".join(f"c{j}" for j in range(100)))
    process = start(
        tmp_path,
        *("dataset=masks", f"dataset.root={tmp_path / 'big'}", "dataset.held_out=[c7]"),
        *("dataset.size=[16,16]", "trunk=none", "architecture=enet", "dataset.near_copies=false"),
        *("recipe.epochs=1", "bootstrap=0", "method=[mcp]"),
        launcher=["-c", PEAK_MEMORY],
        cold=True,
    )
    outcome = finish(process, tmp_path)
    assert outcome.status == 0, outcome.text
    assert (
        int(outcome.text.split()[-1]) < 3e6
    )  # Kilobytes. The classes' scores alone would take 3.3 GB.
