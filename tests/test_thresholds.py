"""Thresholds and confidences on little data, and the trunk that adapts where there is more."""

import numpy as np
import pytest
import torch
from scipy.stats import expon, norm

import fake_data
import ovnni
from ovnni.core.prediction import Scores
from ovnni.data.images.reading import read_image
from ovnni.methods.adjustments import fit_class_levels, fit_confidence_map
from ovnni.methods.rule import Rule
from ovnni.model.calibration import Calibration, effective_size, threshold_for
from ovnni.training.watcher import Watcher
from running import SMALL_TRUNK, stored_members, train
from running import ovnni as command

pytestmark = pytest.mark.usefixtures("without_curves")

ON_PETS = (
    "dataset=folder",
    "dataset.root=pets",
    *SMALL_TRUNK,
    "method=[kernel_ovnni]",
    "bootstrap=0",
)


@pytest.mark.parametrize(("count", "expected"), [(39, 1), (58, 1), (59, 2), (99, 4)])
def test_the_conformal_rank(count, expected):
    assert threshold_for(torch.randperm(count).numpy(), 0.95) == expected


@pytest.mark.parametrize("count", [8, 20, 45, 90])
@pytest.mark.parametrize("tail", ["normal", "exponential"])
def test_the_threshold_keeps_about_the_promised_share_at_any_size(count, tail):
    random = np.random.default_rng(0)
    draws = (
        random.normal(size=(1500, count))
        if tail == "normal"
        else -random.exponential(size=(1500, count))
    )
    thresholds = np.array([threshold_for(row, 0.95, count) for row in draws])
    kept = norm.sf(thresholds) if tail == "normal" else expon.cdf(-thresholds)
    assert kept.mean() == pytest.approx(
        0.95, abs=0.005 if count > 38 else 0.06 if count < 10 else 0.02
    )


def test_one_odd_image_moves_neither_the_threshold_nor_the_confidence_much():
    certainty = torch.randn(25, generator=torch.manual_seed(0)).sort().values
    odd = torch.cat([torch.tensor([-40.0]), certainty[1:]])
    assert threshold_for(odd.numpy(), 0.95, 25) == threshold_for(certainty.numpy(), 0.95, 25)
    scores, labels = Scores(torch.tensor([[0.0, -1]]).expand(25, 2), odd), (odd < -30).long()
    confidence = fit_confidence_map(Rule(), scores, labels).adjust(scores).certainty.sigmoid()
    assert confidence[1:].min() > 0.85


@pytest.mark.parametrize(("groups", "size"), [(3, 30), (14, 12), (16, 3)])
@pytest.mark.parametrize("correlation", [0.05, 0.4])
def test_the_threshold_neither_fails_new_groups_nor_lets_all_through(groups, size, correlation):
    random, group = np.random.default_rng(0), np.arange(groups).repeat(size)
    own = random.normal(size=(300, len(group))) * np.sqrt(1 - correlation)
    shared = random.normal(size=(300, groups))[:, group] * np.sqrt(correlation)
    thresholds = [Calibration.of(row, 0.95, groups=group).threshold for row in own + shared]
    assert norm.sf(thresholds).mean() == pytest.approx(0.95, abs=0.012)


def test_copies_of_one_photo_count_once():
    certainty = np.random.default_rng(0).normal(size=40)
    assert effective_size(certainty.repeat(5), np.arange(40).repeat(5)) in (40, 41)
    assert effective_size(certainty, np.arange(40)) == 40


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (-1.5, 1), (-1, 1.5)])
def test_strangers_are_found_under_drift_and_clean_data_loses_hardly_any(shift, scale):
    random, found, lost = np.random.default_rng(0), [], []
    for _ in range(20):
        held = Calibration.of(random.normal(size=240), 0.95)
        known, strangers = (
            random.normal(shift, scale, 120),
            random.normal(shift - 4 * scale, 0.4, 12),
        )
        found.append(held.strangers_among(np.r_[known, strangers])[120:].mean())
        lost.append(held.strangers_among(known).mean())
    assert (np.mean(found) > 0.9, np.mean(lost) < 0.01) == (True, True)


def test_the_confidence_map_recovers_true_probabilities():
    draws = torch.manual_seed(0)
    certainty = 7 + 3 * torch.randn(20_000, generator=draws)
    probability = (0.6 * certainty - 2).sigmoid()
    labels = (torch.rand(20_000, generator=draws) > probability).long()
    scores = Scores(torch.tensor([[0.0, -1]]).expand(20_000, 2), certainty)
    fitted = fit_confidence_map(Rule(), scores, labels)
    assert (fitted.slope, fitted.offset) == pytest.approx((0.6, -2), rel=0.06)


def test_only_a_class_that_would_be_rejected_wholesale_is_lifted():
    labels = torch.tensor([0] * 3000 + [1] * 3000 + [2] * 100)
    certainty = torch.randn(len(labels), generator=torch.manual_seed(0)) - 3 * (labels == 2)
    scores = Scores(torch.eye(3)[labels], certainty)
    levelled = fit_class_levels(Rule(), scores, labels)
    lifted = levelled.adjust(scores).certainty
    assert levelled.lifts[:2].tolist() == [0, 0]
    assert float((lifted[labels == 2] >= lifted.quantile(0.05)).float().mean()) > 0.8


def test_a_few_dozen_images_all_train_and_give_a_threshold_for_rare_classes_too(tmp_path):
    fake_data.write_tints(tmp_path / "pets/train", {"red": 25, "green": 25, "blue": 5})
    fake_data.write_tints(
        tmp_path / "pets/test", dict.fromkeys(["red", "green", "blue"], 40), "test"
    )
    run = train(tmp_path, *ON_PETS)
    assert "too few images to adapt" in run.text
    assert "train on all 55 images" in run.text
    assert run.record["recommended"] == "kernel_ovnni"
    for row in run.record["by_class"]["kernel_ovnni"]:
        assert (row["count"], row["recall"] > 0.9, row["kept"] > 0.5) == (40, True, True), row
    assert run.results["kernel_ovnni", "", "known_kept"] > 0.8
    assert run.results["kernel_ovnni", "", "ece"] < 0.1
    assert "By class" in (run.out / "report.html").read_text()
    model = ovnni.load(run.out / "models/kernel_ovnni")
    assert len(model.calibration.certainties) == 55
    assert model(torch.randint(256, (8, 3, 16, 16), dtype=torch.uint8)).unknown.all()


def test_the_adapted_trunk_is_a_member_that_resumes_and_never_sees_the_thresholds_images(
    tmp_path, monkeypatch
):
    fake_data.write_tints(tmp_path / "pets/train", {"red": 12, "green": 12})
    fake_data.write_tints(tmp_path / "pets/val", {"red": 4, "green": 4}, "val")
    fake_data.write_tints(tmp_path / "pets/test", {"red": 4, "green": 4}, "test")
    overrides = *ON_PETS, "trunk.adapt.min_held_back=8", "trunk.adapt.layers=2"
    overrides += ("trunk.adapt.max_epochs=3",)
    unbroken = train(tmp_path / "unbroken", *overrides)
    members = stored_members(unbroken.store)
    before, after = (members[name].part("weights") for name in ("trunk", "adapted trunk"))
    changed = {
        name.split(".")[2]
        for name in before
        if "blocks" in name and not before[name].equal(after[name])
    }
    assert changed == {"4", "5"}

    with monkeypatch.context() as patch:
        patch.setattr(Watcher, "epoch_ended", lambda *_: exit(9))
        train(tmp_path, *overrides, fails=True)
    resumed = train(tmp_path, *overrides)
    assert "Resuming adapted trunk after epoch 1" in resumed.text
    assert resumed.results == pytest.approx(unbroken.results, nan_ok=True)

    fake_data.write_tints(tmp_path / "pets/val", {"red": 4, "green": 4}, "other")
    assert "reuse: trunk, adapted trunk" in train(tmp_path, *overrides).text
    model = ovnni.load(resumed.out / "models/kernel_ovnni")
    assert model.classes[model(read_image(tmp_path / "pets/test/red/0.png")[None]).label] == "red"


def test_a_single_number_as_the_size_keeps_the_images_shape(tmp_path):
    for name in ("a", "b"):
        for index in range(5):
            fake_data.save(
                fake_data.texture((name, index), (20, 80)), tmp_path / f"pets/{name}/{index}.png"
            )
    run = train(
        tmp_path,
        "dataset=folder",
        "dataset.root=pets",
        "dataset.size=28",
        "trunk=none",
        "method=[mcp]",
    )
    assert run.record["input_size"] == [14, 56]


def test_kernel_ovnni_draws_edges_within_a_trunks_patches(tmp_path):
    """Each 8x8 patch is split at one of three columns, which one label for a patch cannot
    follow."""
    for split, count in {"train": 20, "test": 6}.items():
        for index in range(count):
            random = fake_data.draws(split, index)
            edges = random.choice([2, 4, 6], (4, 4)).repeat(8, 0).repeat(8, 1)
            mask = (np.arange(32) % 8 < edges).astype("u1")
            image = random.normal(60 + 130 * mask[..., None], 5, (32, 32, 3)).astype("u1")
            fake_data.save(image, tmp_path / f"stripes/{split}/images/{index}.png")
            fake_data.save(mask, tmp_path / f"stripes/{split}/masks/{index}.png")
    run = train(
        tmp_path,
        *("dataset=masks", f"dataset.root={tmp_path / 'stripes'}", "dataset.classes=[dark,light]"),
        *SMALL_TRUNK,
        *("dataset.size=[64,64]", "dataset.near_copies=false", "method=[mcp,kernel_ovnni]"),
        "bootstrap=0",
    )
    assert run.results["kernel_ovnni", "", "miou"] > 0.9
    assert run.results["mcp", "", "miou"] < 0.7

    assert command("predict", run.out, "stripes/test/images", "--out", "maps").status == 0
    (answer,) = ovnni.load(run.out).predict([tmp_path / "stripes/test/images/5.png"])
    assert (answer.labels == mask).mean() > 0.95
