"""What a released version stored opens whole, gives the same numbers, and is reused."""

import json
import shutil

import numpy as np
import pytest
import torch

import fake_data
import ovnni
from ovnni.report.page import find_runs, seed_groups
from ovnni.store.housekeeping import list_store
from ovnni.store.members import Store
from running import Outcome, train
from running import ovnni as command

pytestmark = [pytest.mark.xdist_group("released"), pytest.mark.usefixtures("without_curves")]
RUNS = ["digits", "images", "pixels", "own_network"]


@pytest.fixture
def rerun(released, tmp_path):
    """Runs one of the release's commands again, on a copy of its store and data."""
    for folder in ("store", "pets", "streets"):
        shutil.copytree(released / folder, tmp_path / folder)
    commands = json.loads((released / "commands.json").read_text())
    return lambda name, *overrides: train(tmp_path, *commands[name], *overrides)


@pytest.mark.parametrize("run", RUNS)
def test_every_model_gives_the_same_answers(run, released):
    saved = np.load(released / "predictions.npz")
    folders = list((released / "runs" / run / "models").iterdir())
    assert len(folders) >= 3
    for folder in folders:
        model = ovnni.load(folder, allow_imports=True)
        prediction = model(torch.from_numpy(saved["images"][:, : model.preprocessing.channels]))
        for field in ("label", "confidence", "unknown", "certainty", "log_scores"):
            expected = saved[f"{folder.relative_to(released)}/{field}"]
            np.testing.assert_allclose(
                getattr(prediction, field), expected, 2e-3, 2e-3, err_msg=f"{folder} {field}"
            )


def test_the_store_opens_whole(released):
    kinds = {item.kind for item in list_store(Store(released / "store"))}
    assert kinds - {"half-written"} == {"member", "features", "unfinished"}


def test_the_runs_open_and_report(released):
    for folder, record in find_runs([released / "runs"]).items():
        values = {row[:3]: row.value for row in record.results}
        assert values == pytest.approx(Outcome(0, "", folder).results, rel=1e-6, nan_ok=True)
    assert command("report", released / "runs", "--out", "joined").status == 0


def test_a_run_is_repeated_from_the_store_and_pools_with_a_new_seed(released, rerun):
    old, new = Outcome(0, "", released / "runs/digits"), rerun("digits")
    assert "Plan: 0 members to train" in new.text
    assert new.results == pytest.approx(old.results, abs=1e-4)
    other_seed = rerun("digits", "seed=1")
    (group,) = seed_groups(find_runs([old.out, other_seed.out])).values()
    assert [record.seed for record in group.values()] == [0, 1]


@pytest.mark.parametrize("run", ["images", "pixels"])
def test_every_methods_members_are_reused(run, released, rerun):
    # The defaults of dataset=folder and dataset=masks have changed since. These are the old ones.
    as_then = {"images": ["recipe.class_weights=false"], "pixels": ["trunk.mixed_precision=false"]}
    old, new = Outcome(0, "", released / "runs" / run), rerun(run, *as_then[run])
    assert "Plan: 0 members to train" in new.text
    for key in [("ovnni", "", "nll"), ("tradi", "", "nll"), ("mahalanobis", "held_out", "auroc")]:
        assert new.results[key] == pytest.approx(old.results[key], abs=2e-3)
    shards = {path.name for path in (released / "store/features").iterdir()}
    assert shards <= {path.name for path in (new.store / "features").iterdir()}
    assert run == "images" or any(
        path.name.split(".")[0] + ".features" in shards for path in new.store.rglob("*.images")
    )


def test_predict_says_where_an_old_model_now_reads_a_file_differently(released, tmp_path):
    fake_data.save(np.zeros((4, 4, 4), "u1"), tmp_path / "clear.png")
    outcome = command("predict", released / "runs/images/models/mcp", "clear.png", "--out", "out")
    assert "clear.png is read on white" in outcome.text


def test_an_unfinished_training_resumes(rerun):
    assert "Resuming all-vs-all after epoch" in rerun("interrupted").text
