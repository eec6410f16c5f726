"""One conformance suite for every registered method, on the models and results of real runs."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, jaccard_score, roc_auc_score

import ovnni
from ovnni.data.images.reading import read_image
from ovnni.methods import METHODS
from running import PIXEL_METHODS, assert_results_follow_from_the_records, read_csv, stored_members
from running import ovnni as command

IMAGE_METHODS = [*METHODS, "mcp_scaled", "ovnni_scaled"]
pytestmark = pytest.mark.xdist_group("runs")


@pytest.mark.parametrize(
    ("run", "method"),
    [*(("image_run", m) for m in IMAGE_METHODS), *(("pixel_run", m) for m in PIXEL_METHODS)],
)
def test_a_saved_predictor_keeps_the_contract(run, method, request, tmp_path):
    moved = shutil.copytree(request.getfixturevalue(run).out / "models" / method, tmp_path / "m")
    assert sorted(path.name for path in moved.iterdir()) == ["model.json", "weights.safetensors"]
    predictor = ovnni.load(moved)
    images = torch.randint(256, (3, 3, 19, 23), dtype=torch.uint8, generator=torch.manual_seed(0))
    trailing, state = (19, 23) if run == "pixel_run" else (), torch.get_rng_state()
    prediction = predictor(images)

    assert torch.equal(state, torch.get_rng_state())
    assert prediction.log_scores.shape == (3, len(predictor.classes), *trailing)
    assert {each.shape for each in prediction[:4]} == {(3, *trailing)}
    assert prediction.certainty.isfinite().all()
    assert (prediction.log_scores <= 1e-5).all()
    assert 0 <= prediction.confidence.min() <= prediction.confidence.max() <= 1
    assert (
        prediction.confidence.flatten()[prediction.certainty.flatten().argsort()].diff() >= -1e-7
    ).all()
    assert torch.equal(prediction.label, prediction.log_scores.argmax(1))
    assert torch.equal(prediction.unknown, prediction.certainty < predictor.threshold)
    with torch.inference_mode():
        alone = predictor(images[2:] / 255)
    # Distances between a barely trained network's features magnify float32's rounding.
    torch.testing.assert_close(alone.confidence, prediction.confidence[2:], rtol=0, atol=5e-4)


@pytest.mark.parametrize("method", IMAGE_METHODS)
def test_predict_gives_evaluations_confidences_at_any_batch_size(method, image_run, tmp_path):
    records = np.load(image_run.out / "records" / f"{method}.npy")
    records = records[records["part"] == 0]
    for size in (1, 7):
        arguments = image_run.out / "models" / method, image_run.out.parent / "pets/test"
        assert command("predict", *arguments, "--out", tmp_path, "--batch-size", size).status == 0
        rows = read_csv(tmp_path / "predictions.csv")
        assert list(rows[0])[:4] == ["file", "label", "confidence", "unknown"]
        assert [float(row["confidence"]) for row in rows] == pytest.approx(
            records["confidence"], abs=1e-4
        )
        assert [row["unknown"] == "True" for row in rows] == records["unknown"].tolist()

    results, is_outlier = image_run.results, np.array(["/yellow/" in row["file"] for row in rows])
    right = np.array([f"/{row['label']}/" in row["file"] for row in rows])[~is_outlier]
    assert results[method, "", "accuracy"] == pytest.approx(right.mean())
    assert right.mean() > 0.6
    assert results[method, "held_out", "auroc"] == pytest.approx(
        roc_auc_score(is_outlier, -records["certainty"])
    )
    assert (method, "noise", "auroc") in results
    assert_results_follow_from_the_records(image_run, method)


@pytest.mark.parametrize("method", PIXEL_METHODS)
def test_pixel_results_equal_scikit_learn_on_the_saved_models_maps(method, pixel_run):
    predictor, test = (
        ovnni.load(pixel_run.out / "models" / method),
        pixel_run.out.parent / "streets/test",
    )
    predictions = [
        predictor(read_image(path)[None]) for path in sorted((test / "images").iterdir())
    ]
    truth = np.concatenate(
        [np.ravel(Image.open(path)) for path in sorted((test / "masks").iterdir())]
    )
    label, certainty = (
        np.concatenate([getattr(p, n).ravel() for p in predictions]) for n in ("label", "certainty")
    )
    known, scored, results = np.isin(truth, [0, 1, 3]), truth != 255, pixel_run.results
    miou = jaccard_score(truth[known], np.array([0, 1, 3])[label[known]], average="macro")
    assert results[method, "", "miou"] == pytest.approx(miou, abs=1e-3)
    for name, oracle in {"auroc": roc_auc_score, "aupr": average_precision_score}.items():
        assert results[method, "held_out", name] == pytest.approx(
            oracle(truth[scored] == 2, -certainty[scored]), abs=1e-3
        )


def test_methods_share_members_and_differ_from_one_another(image_run):
    costs = image_run.record["costs"]
    assert [costs[name]["networks"] for name in ("mcp", "ova", "ovnni", "fast_ovnni")] == [
        1,
        3,
        4,
        1,
    ]
    assert [each["name"] for each in image_run.record["members"]].count("all-vs-all") == 1
    scores = {
        np.load(path)["certainty"].round(3).tobytes()
        for path in (image_run.out / "records").iterdir()
    }
    assert len(scores) == len(IMAGE_METHODS)


def test_tradis_networks_differ_and_each_has_its_own_batch_norm_statistics(image_run):
    first, second, *_ = (
        n.body.layers for n in ovnni.load(image_run.out / "models/tradi").rule.networks
    )
    assert (first[0].weight - second[0].weight).abs().mean() > 1e-3
    assert not torch.allclose(first[1].running_var, second[1].running_var)
    assert torch.equal(first[1].weight, second[1].weight)


def test_confidnet_learns_on_a_classifier_that_stays_as_it_was(image_run):
    members, rule = (
        stored_members(image_run.store),
        ovnni.load(image_run.out / "models/confidnet").rule,
    )
    losses = members["ConfidNet head"].info["curves"]["train_loss"]
    assert losses[-1] < losses[0] / 2
    torch.testing.assert_close(
        rule.classifier.body.state_dict(), members["all-vs-all"].part("weights")
    )


def test_temperature_scaling_divides_the_logits(image_run):
    plain, scaled = (ovnni.load(image_run.out / "models" / name) for name in ("mcp", "mcp_scaled"))
    images = torch.rand(5, 3, 8, 8, generator=torch.manual_seed(0))
    expected = (plain(images).log_scores / scaled.rule.temperature).softmax(1).amax(1)
    torch.testing.assert_close(scaled(images).confidence, expected)
    assert abs(scaled.rule.temperature - 1) > 0.01
