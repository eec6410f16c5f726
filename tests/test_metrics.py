import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve

import scored_masks
from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.prediction import Prediction
from ovnni.metrics import Calibration, OutlierDetection, Undefined
from ovnni.metrics.counting import count_cells
from ovnni.metrics.outcomes import Outcomes
from ovnni.metrics.per_image import PER_IMAGE, detection_per_image
from ovnni.metrics.scoreboard import Scoreboard

SCORES = st.one_of(
    st.sampled_from([-3e38, -1.0, -0.0, 0.0, 0.5, 1.0, 61.0, 64.0, 3e38]),
    st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False),
)


def expected_detection(scores, is_outlier):
    scores = np.asarray(scores, float)
    fpr, tpr, _ = oracle.roc_curve(is_outlier, scores, drop_intermediate=False)
    accepted, kept, _ = oracle.roc_curve(~is_outlier, -scores, drop_intermediate=False)
    return {
        "auroc": oracle.roc_auc_score(is_outlier, scores),
        "aupr": oracle.average_precision_score(is_outlier, scores),
        "fpr95": fpr[np.argmax(tpr >= 0.95)],
        "outliers_accepted_at_95": accepted[np.argmax(kept >= 0.95)],
        "outliers_accepted_at_98": accepted[np.argmax(kept >= 0.98)],
    }


def expected_ece(confidence, correct):
    confidence = np.asarray(confidence, float)
    accuracy, mean = calibration_curve(correct, confidence, pos_label=True, n_bins=15)
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, 16)[1:-1], confidence))
    return np.abs(accuracy - mean) @ counts[counts > 0] / len(confidence)


def fed(metric, values, flags, batch=10**9):
    for pair in zip(
        torch.as_tensor(values).split(batch), torch.as_tensor(flags).split(batch), strict=True
    ):
        metric.update(*pair)
    return metric.compute()


@given(
    st.lists(SCORES, min_size=1, max_size=60),
    st.lists(SCORES, min_size=1, max_size=60),
    st.integers(1, 50),
)
def test_detection_equals_scikit_learn_for_ties_extremes_and_any_batching(known, outliers, batch):
    scores = np.array(known + outliers, "f4")
    is_outlier = np.arange(len(scores)) >= len(known)
    found = fed(OutlierDetection(), scores, is_outlier, batch)
    assert found == pytest.approx(expected_detection(scores, is_outlier))


@given(
    st.lists(st.tuples(st.floats(0, 1, width=32), st.booleans()), min_size=1, max_size=80),
    st.integers(1, 50),
)
def test_calibration_equals_scikit_learn_for_any_batching(samples, batch):
    confidence, correct = map(list, zip(*samples, strict=True))
    assert fed(Calibration(), confidence, correct, batch) == pytest.approx(
        expected_ece(confidence, correct)
    )


@pytest.mark.parametrize("streaming", [False, True])
def test_large_scores_are_not_squashed(streaming):
    assert fed(OutlierDetection(streaming), [61.0, 64.0], [0, 1])["auroc"] == 1


def test_float64_scores_keep_their_precision():
    scores = torch.tensor([1, 1 + 1e-12], dtype=torch.float64)
    assert fed(OutlierDetection(), scores, [0, 1])["auroc"] == 1


def test_streaming_is_close_to_exact_on_scores_of_both_signs():
    random = np.random.default_rng(0)
    is_outlier = random.random(600_000) < 0.05
    scores = (3 * random.normal(size=len(is_outlier)) + 4 * is_outlier - 2).astype("f4")
    found = fed(OutlierDetection(streaming=True), scores, is_outlier, 400_001)
    expected = expected_detection(scores, is_outlier)
    assert found == pytest.approx(expected, abs=1e-3)
    assert found["auroc"] == pytest.approx(expected["auroc"], abs=1e-6)


def test_streaming_gives_no_figure_when_its_bins_cannot_tell_the_scores_apart():
    scores = 0.1 + 1e-6 * torch.arange(20)
    found = fed(OutlierDetection(streaming=True), scores, torch.arange(20) >= 10)
    assert "too close" in found["auroc"].reason


@pytest.mark.parametrize("streaming", [False, True])
def test_no_outliers_is_undefined_and_nan_is_an_error(streaming):
    auroc = pickle.loads(
        pickle.dumps(fed(OutlierDetection(streaming), [0.1, 0.2], [0, 0])["auroc"])
    )
    assert math.isnan(auroc)
    assert auroc.reason == "there are no outliers"
    with pytest.raises(OvnniError, match="NaN"):
        fed(OutlierDetection(streaming), [0.1, math.nan], [0, 1])
    with pytest.raises(OvnniError, match="only 0 and 1"):
        fed(OutlierDetection(streaming), [0.1, 0.2], [0, 255])


def test_ece_stays_right_past_what_float32_can_count():
    metric, confidence = Calibration(), torch.full((4_000_000,), 0.9)
    for _ in range(10):
        metric.update(confidence, torch.arange(len(confidence)) % 5 > 0)
    assert metric.compute() == pytest.approx(0.1, abs=1e-6)


def test_a_confidence_just_over_one_is_rounding_and_far_over_is_an_error():
    assert fed(Calibration(), [1.0000001, 0.5], [1, 1]) == pytest.approx(0.25)
    with pytest.raises(OvnniError, match="outside"):
        fed(Calibration(), [3.0], [1])


def outcomes_of(logits, truth, outlier_set=0):
    confidence, label = logits.softmax(1).max(1)
    prediction = Prediction(label, confidence, confidence < 0.6, confidence.logit(), logits - 1)
    return (Outcomes.by_image if truth.ndim > 1 else Outcomes.of)(prediction, truth, outlier_set)


@given(st.integers(0, 1000), st.integers(1, 70))
def test_scoreboard_equals_scikit_learn_with_void_and_two_outlier_sets(seed, batch):
    draws = torch.Generator().manual_seed(seed)
    truth = torch.arange(120) % 5 - 2
    logits = torch.randn(120, 3, generator=draws) + 1.5 * (truth[:, None] == torch.arange(3))
    far = torch.randn(30, 3, generator=draws)
    board = Scoreboard(["near", "far"], 3, pixels=False)
    for pair in zip(logits.split(batch), truth.split(batch), strict=True):
        board.update(outcomes_of(*pair))
    board.update(outcomes_of(far, torch.full((30,), OUTLIER), 1))

    probabilities, labels = logits[truth >= 0].softmax(1).numpy(), truth[truth >= 0].numpy()
    confidence, predicted = probabilities.max(1), probabilities.argmax(1)
    right = predicted == labels
    risks = np.cumsum(~right[np.argsort(-confidence)]) / np.arange(1, 73)
    expected = {
        ("", "accuracy"): oracle.accuracy_score(labels, predicted),
        ("", "miou"): oracle.jaccard_score(labels, predicted, average="macro"),
        ("", "ece"): expected_ece(confidence, right),
        ("", "nll"): oracle.log_loss(labels, probabilities),
        ("", "brier"): np.square(probabilities - np.eye(3)[labels]).sum(1).mean(),
        ("", "aurc"): risks.mean(),
        ("", "error_at_abstention_25"): risks[53],
        ("", "known_kept"): (confidence >= 0.6).mean(),
        ("", "accuracy_kept"): right[confidence >= 0.6].mean(),
    }
    for name, theirs in {"near": logits[truth == OUTLIER], "far": far}.items():
        pooled = np.r_[confidence, theirs.softmax(1).amax(1)]
        is_outlier, correct = np.arange(len(pooled)) >= 72, np.r_[right, [False] * len(theirs)]
        expected |= {(name, k): v for k, v in expected_detection(-pooled, is_outlier).items()}
        expected[name, "correct_auroc"] = oracle.roc_auc_score(correct, pooled)
        expected[name, "aupr_success"] = oracle.average_precision_score(correct, pooled)
        expected[name, "aupr_error"] = oracle.average_precision_score(~correct, -pooled)
        expected[name, "ece_pooled"] = expected_ece(pooled, correct)
        expected[name, "outliers_accepted"] = (pooled[is_outlier] >= 0.6).mean()
    found = board.compute()
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_aurc_of_a_tie_is_the_mean_over_its_orders():
    board = Scoreboard([], 2, pixels=False)
    board.update(outcomes_of(torch.tensor([[3.0, 0], [1, 0], [1, 0]]), torch.tensor([0, 0, 1])))
    wrong_last, wrong_first = (0 + 0 + 1 / 3) / 3, (0 + 1 / 2 + 1 / 3) / 3
    assert board.compute()["", "aurc"] == pytest.approx((wrong_last + wrong_first) / 2)


def test_a_perfect_mask_with_void_and_an_absent_class_has_miou_one():
    truth = torch.tensor([[[0, 1], [VOID, 1]]])
    logits = 5.0 * torch.nn.functional.one_hot(torch.tensor([[[0, 1], [2, 1]]]), 4).movedim(-1, 1)
    board = Scoreboard(["held_out"], 4, pixels=True)
    board.update(outcomes_of(logits, truth))
    found = board.compute()
    assert found["", "miou"] == found["", "accuracy"] == 1
    assert isinstance(found["held_out", "auroc"], Undefined)
    assert isinstance(found["held_out", "auroc_per_image"], Undefined)


def test_per_image_metrics_average_the_images_that_have_both_kinds_of_pixel():
    draws, board, aurocs = torch.Generator().manual_seed(0), Scoreboard(["x"], 3, pixels=True), []
    for lowest in (OUTLIER, 0, OUTLIER):
        logits = torch.randn(1, 3, 20, 20, generator=draws)
        truth = torch.randint(lowest, 3, (1, 20, 20), generator=draws)
        board.update(outcomes_of(logits, truth))
        if lowest == OUTLIER:
            scores = -logits.softmax(1).amax(1)[truth != VOID]
            aurocs.append(oracle.roc_auc_score(truth[truth != VOID] == OUTLIER, scores))
    assert board.compute()["x", "auroc_per_image"] == pytest.approx(np.mean(aurocs), abs=1e-5)


@given(st.integers(1, 4), st.integers(1, 60), st.data())
def test_each_images_detection_equals_scikit_learn_for_ties_and_extremes(images, pixels, data):
    def drawn(values):
        flat = data.draw(st.lists(values, min_size=images * pixels, max_size=images * pixels))
        return torch.tensor(flat).view(images, pixels)

    scores, truth = drawn(SCORES), drawn(st.sampled_from([0, OUTLIER, VOID]))
    found = detection_per_image(scores, truth == 0, truth == OUTLIER)
    for row, score, labels in zip(found.tolist(), scores.numpy(), truth.numpy(), strict=True):
        if 0 in labels and OUTLIER in labels:
            expected = expected_detection(score[labels != VOID], labels[labels != VOID] == OUTLIER)
            assert row == pytest.approx([*(expected[name] for name in PER_IMAGE), 1])
        else:
            assert row == [0, 0, 0, 0]


@pytest.mark.parametrize("device", scored_masks.DEVICES)
@pytest.mark.parametrize("shape", [(0,), (7,), (1, 5000), (3, 7), (2, 3, 5000)])
def test_each_rows_histogram_equals_numpys_without_the_negative_cells(device, shape):
    draws = torch.Generator().manual_seed(0)
    cells = torch.randint(-3, 5, shape, generator=draws, dtype=torch.int32)
    weights = torch.rand(shape, generator=draws, dtype=torch.float64)
    is_in_cell = cells.numpy()[..., None] == np.arange(5)
    counts = count_cells(cells.to(device), 5).cpu()
    sums = count_cells(cells.to(device), 5, weights.to(device)).cpu()
    assert (counts.dtype, sums.dtype) == (torch.int64, torch.float64)
    np.testing.assert_array_equal(counts, is_in_cell.sum(-2))
    np.testing.assert_allclose(sums, (is_in_cell * weights.numpy()[..., None]).sum(-2))


def evaluated_masks(device, monkeypatch, factor, pixels):
    monkeypatch.setattr("ovnni.evaluation.loop.batch_factor", lambda *_: factor)
    monkeypatch.setattr("ovnni.evaluation.callbacks.pixels_at_once", lambda *_: pixels)
    return scored_masks.evaluated(device)


@pytest.mark.parametrize("device", scored_masks.DEVICES)
def test_pixel_metrics_in_whole_batches_equal_scikit_learn(device, monkeypatch):
    evaluation = evaluated_masks(device, monkeypatch, 2, 10**6)
    probabilities, confidence, truth, image = scored_masks.pixels()
    predicted = probabilities.argmax(1)
    known, kept = truth >= 0, confidence >= scored_masks.LEAST_CONFIDENCE
    right, in_test = predicted == truth, image < len(scored_masks.SIZES)
    labels, of_known = truth[known], probabilities[known]
    exact = {
        ("", "accuracy"): oracle.accuracy_score(labels, predicted[known]),
        ("", "miou"): oracle.jaccard_score(labels, predicted[known], average="macro"),
        ("", "ece"): expected_ece(confidence[known], right[known]),
        ("", "nll"): oracle.log_loss(labels, of_known),
        ("", "brier"): np.square(of_known - np.eye(3)[labels]).sum(1).mean(),
        ("", "known_kept"): kept[known].mean(),
        ("", "accuracy_kept"): right[known & kept].mean(),
    }
    streamed = {}
    for name, in_set in {"held_out": in_test, "far": ~in_test}.items():
        outliers = in_set & (truth == OUTLIER)
        pooled = known | outliers
        exact[name, "ece_pooled"] = expected_ece(confidence[pooled], right[pooled])
        exact[name, "outliers_accepted"] = kept[outliers].mean()
        detection = expected_detection(-confidence[pooled], outliers[pooled])
        streamed |= {(name, metric): value for metric, value in detection.items()}
    images = [(image == index) & (truth != VOID) for index in range(len(scored_masks.SIZES))]
    mixed = [pixels for pixels in images if 0 < known[pixels].sum() < pixels.sum()]
    by_image = [expected_detection(-confidence[pixels], ~known[pixels]) for pixels in mixed]
    for name in PER_IMAGE:
        exact["held_out", f"{name}_per_image"] = np.mean([values[name] for values in by_image])

    found = evaluation.values
    assert {key: found[key] for key in exact} == pytest.approx(exact, abs=1e-5)
    assert {key: found[key] for key in streamed} == pytest.approx(streamed, abs=1e-3)
    assert isinstance(found["far", "auroc_per_image"], Undefined)
    for rejected, chosen in enumerate([kept & (truth != VOID), ~kept & (truth != VOID)]):
        rows = np.where(known, truth, 3)[chosen]
        confusion = oracle.confusion_matrix(rows, predicted[chosen])[:, :3]
        assert (evaluation.confusion[..., rejected] == confusion).all()
    sizes = np.bincount(image[truth != VOID])
    assert (evaluation.records["ranked"].sum((1, 2)) == sizes).all()


@pytest.mark.parametrize("device", scored_masks.DEVICES)
@pytest.mark.parametrize(("factor", "pixels"), [(1, 10**6), (8, 10**6), (2, 1000), (3, 50)])
def test_any_batching_or_banding_of_masks_gives_the_same(device, factor, pixels, monkeypatch):
    one_by_one = evaluated_masks(device, monkeypatch, 1, None)
    batched = evaluated_masks(device, monkeypatch, factor, pixels)
    assert batched.values == pytest.approx(one_by_one.values, abs=1e-5, nan_ok=True)
    assert (batched.confusion == one_by_one.confusion).all()
    for name in one_by_one.records.dtype.names:
        # A band's resizing rounds differently, which breaks some ties within an image.
        tolerance = 1e-3 if name == "per_image" else 1e-6
        np.testing.assert_allclose(batched.records[name], one_by_one.records[name], tolerance)
