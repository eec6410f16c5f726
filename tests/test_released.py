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
RUNS_OF_0_2 = [*RUNS, "adapted", "segmenter"]


def rerunner(release, top):
    """Runs one of the release's commands again, on a copy of its store and data."""
    for folder in ("store", "pets", "streets", "tints"):
        if (release / folder).exists():
            shutil.copytree(release / folder, top / folder)
    commands = json.loads((release / "commands.json").read_text())
    return lambda name, *overrides: train(top, *commands[name], *overrides)


@pytest.fixture
def rerun(released, tmp_path):
    return rerunner(released, tmp_path)


@pytest.fixture(params=["released", "released_0_2"])
def release(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("fixture", "run"),
    [*(("released", run) for run in RUNS), *(("released_0_2", run) for run in RUNS_OF_0_2)],
)
def test_every_model_gives_the_same_answers(fixture, run, request, without_bf16):
    released = request.getfixturevalue(fixture)
    saved = np.load(released / "predictions.npz")
    folders = list((released / "runs" / run / "models").iterdir())
    assert len(folders) >= 3
    for folder in folders:
        model = ovnni.load(folder, allow_imports=True).to("cpu")
        prediction = model(torch.from_numpy(saved["images"][:, : model.preprocessing.channels]))
        for field in ("label", "confidence", "unknown", "certainty", "log_scores"):
            expected = saved[f"{folder.relative_to(released)}/{field}"]
            np.testing.assert_allclose(
                getattr(prediction, field), expected, 2e-3, 2e-3, err_msg=f"{folder} {field}"
            )


def test_the_store_opens_whole(release):
    kinds = {item.kind for item in list_store(Store(release / "store"))}
    assert kinds - {"half-written"} == {"member", "features", "unfinished"}


def test_the_runs_open_and_report(release):
    for folder, record in find_runs([release / "runs"]).items():
        stored = Outcome(0, "", folder).record
        assert record.has_masks == stored["is_segmentation"]
        assert record.leads_with_verdict == stored.get("is_users", False)
        values = {row[:3]: row.value for row in record.results}
        assert values == pytest.approx(Outcome(0, "", folder).results, rel=1e-6, nan_ok=True)
    assert command("report", release / "runs", "--out", "joined").status == 0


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


@pytest.mark.parametrize("run", ["digits", "adapted", "segmenter"])
def test_a_run_of_0_2_is_repeated_from_its_store(run, released_0_2, tmp_path, without_bf16):
    old, new = Outcome(0, "", released_0_2 / "runs" / run), rerunner(released_0_2, tmp_path)(run)
    assert "Plan: 0 members to train" in new.text
    assert new.results == pytest.approx(old.results, abs=1e-4, nan_ok=True)


def test_the_graphs_of_0_2_still_run_and_survive_a_new_threshold(released_0_2, tmp_path):
    folder, saved = "runs/stricter/models/new", np.load(released_0_2 / "predictions.npz")
    ovnni.calibrate(released_0_2 / folder, keep=0.5, out="new")
    old, new = ovnni.load(released_0_2 / folder), ovnni.load("new")
    assert (old.runs_on_graphs, new.runs_on_graphs, new.training_images) == (True, True, None)
    assert new.threshold > old.threshold
    certainties = [answer.certainty for answer in new.predict(list(torch.tensor(saved["images"])))]
    np.testing.assert_allclose(certainties, saved[f"{folder}/certainty"], 0.05, 0.15)


def test_the_commands_say_that_they_cannot_check_an_older_model(release):
    model, pets = release / "runs/images/models/mcp", release / "pets"
    for name in ("evaluate", "calibrate"):
        outcome = command(name, model, pets, "--out", name)
        assert (outcome.status, "cannot check" in outcome.text) == (0, True), outcome.text
    again = command("evaluate", "calibrate", pets / "val", "--out", "again")
    assert "cannot check" in again.text
    assert "12 that set its threshold" in again.text


def test_features_that_0_2_cached_under_other_items_are_not_reused(released_0_2, without_bf16):
    def compared(store):
        trunk = ovnni.Architecture("encoder", {"model": "test_vit", "pretrained": False})
        options = {"trunk": trunk, "hardware": ovnni.Hardware("cpu"), "verbose": False}
        comparison = ovnni.compare(
            fake_data.tinted_datasets(), ["knn"], out="run", store=store, **options
        )
        return {row[:3]: row.value for row in comparison.record.results}

    shutil.copytree(released_0_2 / "python_store", "old")
    assert compared("old") == pytest.approx(compared("fresh"), abs=1e-4, nan_ok=True)
