"""The verdict, images.csv, and what can be done with a saved model."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy.stats import binomtest

import fake_data
import ovnni
from ovnni.review.measurements import wilson_interval
from ovnni.review.suggestions import suggest
from ovnni.tasks.answers import ScoredImage
from ovnni.tasks.classify import BETWEEN, CLASSIFY, UNLIKE
from running import SMALL_TRUNK, Outcome, read_csv, train
from running import ovnni as command

pytestmark = pytest.mark.xdist_group("trunk")
KNOWN = ("red", "green", "blue")


@pytest.mark.parametrize("hits", [0, 7, 30])
def test_intervals_are_wilsons(hits):
    oracle = binomtest(hits, 30).proportion_ci(method="wilson")
    assert wilson_interval(hits / 30, 30) == pytest.approx(tuple(oracle), abs=1e-4)


def test_the_verdict_comes_first_and_images_csv_bears_it_out(trunk_run):
    rows = read_csv(trunk_run.out / "images.csv")
    assert sorted(row["file"] for row in rows) == sorted(
        map(str, trunk_run.out.parent.glob("pets/*/*/*"))
    )
    assert {row["split"] for row in rows if row["truth"] == "yellow"} == {"test", "held_out"}
    test = [row for row in rows if row["split"] == "test"]
    rejected = sum(row["unknown"] == "True" for row in test if row["truth"] in KNOWN)
    accepted = sum(row["unknown"] == "False" for row in test if row["truth"] == "yellow")
    verdict = trunk_run.text.partition(": models/kernel_ovnni, on pets.")[2].partition("Method")[0]
    assert f"rejects {rejected} of 120 known images (" in verdict
    assert f"lets through {accepted} of 40 unknown images (" in verdict
    assert "0.0% to 0.0%" not in verdict
    most_doubted = max(rows, key=lambda row: float(row["label_doubt"] or -9))
    assert ("onerror" in most_doubted["file"], most_doubted["likelier_label"]) == (True, "red")
    red = next(
        row
        for row in read_csv(trunk_run.out / "classes.csv")
        if (row["method"], row["class"]) == ("kernel_ovnni", "red")
    )
    assert float(red["recall"]) == pytest.approx(
        np.mean([row["label"] == "red" for row in test if row["truth"] == "red"])
    )


def test_without_outliers_detection_is_estimated_from_known_classes(tmp_path):
    fake_data.write_tints(tmp_path / "pets", dict.fromkeys(KNOWN, 20))
    run = train(
        tmp_path, "dataset=folder", "dataset.root=pets", *SMALL_TRUNK, "method=[mahalanobis]"
    )
    assert "As a rough estimate" in run.text
    assert (set(run.record["estimate"]["accepted"]), run.record["estimate"]["auroc"] > 0.9) == (
        set(KNOWN),
        True,
    )
    assert not (run.out / "models/mahalanobis/pictures.safetensors").exists()


def assert_same_figures(run, out, method):
    expected = {
        key: value
        for key, value in run.results.items()
        if key[0] == method and not key[2].startswith("set_")
    }
    assert Outcome(0, "", out).results == pytest.approx(expected, abs=1e-3, nan_ok=True)


def test_evaluate_on_the_runs_test_folder_gives_its_figures(trunk_run, tmp_path):
    outcome = command("evaluate", trunk_run.out, trunk_run.out.parent / "pets/test", "--out", "out")
    assert "count as unknown: yellow" in outcome.text
    assert_same_figures(trunk_run, tmp_path / "out", "kernel_ovnni")
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["out"]
    assert (
        "folder of its own" in command("evaluate", trunk_run.out, "x", "--out", trunk_run.out).text
    )


def test_a_segmenter_is_evaluated_calibrated_and_asked_for_suggestions(small_pixel_run, tmp_path):
    model = small_pixel_run.out, "--allow-imports"
    data = shutil.copytree(small_pixel_run.out.parent / "streets/test", tmp_path / "data")
    assert command("evaluate", *model, data, "--out", "out").status == 0
    assert_same_figures(small_pixel_run, tmp_path / "out", "kernel_ovnni")
    for known in (data, data / "images"):
        shutil.rmtree("new", ignore_errors=True)
        assert (
            command("calibrate", model[0], known, model[1], "--keep", "60%", "--out", "new").status
            == 0
        )
    answers = ovnni.load("new", allow_imports=True).predict(sorted((data / "images").iterdir()))
    assert np.mean([answer.unknown.mean() for answer in answers]) == pytest.approx(0.4, abs=0.08)
    assert command("suggest", *model, data / "images", "--count", 2, "--out", "next").status == 0
    assert len(read_csv(tmp_path / "next/suggestions.csv")) == 2


def kept_share(model, folder):
    outcome = command("predict", model, folder, "--out", "predicted")
    rows = read_csv(folder.parent / "predicted/predictions.csv")
    return np.mean([row["unknown"] == "False" for row in rows]), outcome.text


def test_calibrate_moves_the_share_kept_and_restores_it_after_drift(trunk_run, tmp_path):
    for name in ("new", "dark", "dark_known"):
        fake_data.write_tints(tmp_path / name, dict.fromkeys(KNOWN, 60), name)
    for path in tmp_path.glob("dark*/*/*.png"):
        ImageEnhance.Brightness(Image.open(path)).enhance(0.4).save(path)
    assert command("calibrate", trunk_run.out, "--keep", 0.8, "--out", "strict").status == 0
    assert (tmp_path / "strict/trunk.onnx").exists()
    share, text = kept_share("strict", tmp_path / "new")
    assert (0.7 < share < 0.97, "far more" in text) == (True, False)  # Folds err toward keeping.
    assert command("evaluate", "strict", "new", "--out", "checked").status == 0
    galleries = json.loads((tmp_path / "checked/galleries.json").read_text())
    assert len(galleries[-1]["items"][0]["neighbours"]) == 2
    ovnni.calibrate(trunk_run.out, trunk_run.out.parent / "pets/test", keep=0.8, out="on_data")
    assert kept_share("on_data", tmp_path / "new")[0] == pytest.approx(0.8, abs=0.1)
    share, text = kept_share(trunk_run.out, tmp_path / "dark")
    assert (share < 0.6, "far more" in text) == (True, True)
    ovnni.calibrate(trunk_run.out, "dark_known", out="for_the_dark")
    assert kept_share("for_the_dark", tmp_path / "dark")[0] == pytest.approx(0.95, abs=0.06)
    assert (
        "exists already"
        in command("calibrate", trunk_run.out, "--keep", 0.8, "--out", "strict").text
    )


def test_a_threshold_aimed_at_outliers_says_so(trunk_run, tmp_path):
    for name in ("seen", "new"):
        fake_data.write_tints(tmp_path / name, {"yellow": 120}, name)
    assert (
        command(
            "calibrate", trunk_run.out, "--outliers", "seen", "--accept", 0.3, "--out", "aimed"
        ).status
        == 0
    )
    assert kept_share("aimed", tmp_path / "new")[0] == pytest.approx(0.3, abs=0.15)
    assert "seen (120 images" in ovnni.load("aimed").provenance["threshold_used_outliers"]
    assert "either" in command("calibrate", trunk_run.out, "--accept", 0.3, "--out", "x").text


def test_an_old_model_works_as_far_as_it_can_and_says_what_it_lacks(released):
    run, test = released / "runs/images", released / "pets/test"
    assert (
        "did not save its calibration scores"
        in command("calibrate", run, "--keep", 0.5, "--out", "new").text
    )
    record = ovnni.evaluate(run, test, out="out")
    assert "holds no calibration scores" in record.notes[0]
    expected = Outcome(0, "", run).results["fast_ovnni", "held_out", "auroc"]
    assert record.value("fast_ovnni", "auroc", "held_out") == pytest.approx(expected)
    assert ovnni.calibrate(ovnni.calibrate(run, released / "pets/val"), keep=0.5).keep == 0.5


def test_the_reason_for_unknown():
    torn, sure = np.log([0.5, 0.49, 0.01]), np.log([0.98, 0.01, 0.01])
    reasons = [
        CLASSIFY.answer(ScoredImage(0, 0.5, certainty, log_scores), "abc", 0, 4).reason
        for log_scores, certainty in [(torn, 1), (torn, -1), (torn, -9), (sure, -1)]
    ]
    assert reasons == ["", BETWEEN, UNLIKE, UNLIKE]


def test_suggestions_cover_each_new_class_before_they_repeat_one():
    draws, kinds = torch.manual_seed(0), torch.arange(300) % 6
    embeddings = torch.eye(16)[kinds] + 0.1 * torch.randn(300, 16, generator=draws)
    certainty = torch.randn(300, generator=draws) - torch.tensor([0, 0, 0, 0, 5, 9])[kinds]
    picks, clusters = suggest(embeddings, certainty, certainty < -2.5, 5)
    assert set(kinds[picks[:2]].tolist()) == {4, 5}
    assert {tuple(kinds[clusters == n].unique().tolist()) for n in (1, 2)} == {(4,), (5,)}


def test_suggest_names_unknown_images_first(trunk_run, tmp_path):
    outcome = command(
        "suggest", trunk_run.out, trunk_run.out.parent / "pets/test", "--count", 6, "--out", "out"
    )
    rows = read_csv(tmp_path / "out/suggestions.csv")
    assert (outcome.status, len(rows), rows[0]["new_class"]) == (0, 6, "1")
    assert "/yellow/" in rows[0]["file"]


def test_a_class_without_labels_is_suggested_though_the_model_is_sure_of_it():
    draws, kinds = torch.manual_seed(0), torch.arange(330) % 6
    embeddings = torch.eye(16)[kinds] + 0.1 * torch.randn(330, 16, generator=draws)
    certainty = torch.randn(300, generator=draws) + (kinds[:300] == 5)
    labelled = embeddings[300:][kinds[300:] != 5]
    picks, _ = suggest(embeddings[:300], certainty, certainty < -9, 300, labelled)
    assert kinds[picks[0]] == 5
    assert sorted(picks) == list(range(300))
