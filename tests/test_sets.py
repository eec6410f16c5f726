"""Conformal prediction sets."""

import json

import numpy as np
import pytest

from ovnni.core.prediction_sets import KINDS, PredictionSets, conformal_scores, true_class_scores
from running import ovnni as command
from running import read_csv


def test_conformal_scores_and_the_quantile_by_hand():
    log_p, halfway = np.log([[0.2, 0.7, 0.1]]), np.array([0.05])
    expected = [[0.2, 0.8, 2], [0.7, 0.35, 1], [0.1, 0.95, 3]]
    np.testing.assert_allclose(conformal_scores(log_p, halfway)[0], expected)
    nine = np.array([[p, 1 - p, 3, 0] for p in np.arange(1, 10) / 10 + 0.05])
    assert PredictionSets(nine, 3, "lac", 0.8).limits == pytest.approx([0.75])
    assert PredictionSets(nine, 3, "raps", 0.9).limits == pytest.approx([0.86])
    assert PredictionSets(nine, 3, "lac", 0.9)(log_p, halfway).tolist() == [[True, True, False]]
    assert PredictionSets(nine, 3, "lac", 0.91)(log_p, halfway).all()


@pytest.mark.parametrize("kind", KINDS)
def test_sets_cover_as_asked_over_repeats_and_by_class_only_if_conditional(kind):
    draws, covered = np.random.default_rng(0), []
    for _ in range(100):
        labels = draws.choice(4, 1000, p=[0.4, 0.25, 0.2, 0.15])
        logits = draws.normal(size=(1000, 4)) + np.diag([3, 2, 2, 0.5])[labels]
        scores = logits, logits.max(1)
        sets = PredictionSets(true_class_scores(*scores, labels)[:500], 4, kind, 0.9)
        is_in = sets(*scores)[np.arange(1000), labels][500:]
        covered.append([is_in.mean(), *(is_in[labels[500:] == j].mean() for j in range(4))])
    overall, *by_class = np.mean(covered, 0)
    assert overall == pytest.approx(0.903, abs=0.008)
    assert (min(by_class) > 0.885) == kind.endswith("by_class")


@pytest.mark.xdist_group("trunk")
def test_predict_gives_the_sets_that_the_run_measured(trunk_run, tmp_path):
    test = trunk_run.out.parent / "pets/test"
    arguments = trunk_run.out, *(test / name for name in ("red", "green", "blue")), "--out", "out"
    for kind in ("aps", "lac_by_class"):
        assert command("predict", *arguments, "--sets", kind).status == 0
        rows = read_csv(tmp_path / "out/predictions.csv")
        sets = {row["file"]: json.loads(row["set"]) for row in rows}
        measured = {
            "coverage": np.mean([file.split("/")[-2] in each for file, each in sets.items()]),
            "size": np.mean(list(map(len, sets.values()))),
        }
        for name, value in measured.items():
            expected = trunk_run.results["kernel_ovnni", "", f"set_{name}_{kind}"]
            assert value == pytest.approx(expected, abs=0.06)
    assert command("calibrate", trunk_run.out, test / "red", "--out", "unlabelled").status == 0
    refused = command("predict", "unlabelled", test, "--out", "out", "--coverage", 0.8)
    assert "scores of labelled images" in refused.text
