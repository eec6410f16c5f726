"""Other people's benchmarks in their real layouts, shift, and tuning on development outliers."""

import json
import pickle
from statistics import fmean

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

import fake_data
import ovnni
from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.resizing import to_unit
from ovnni.data.corruptions import CORRUPTIONS, STRENGTHS, corrupted
from ovnni.data.formats import anomalies, openood
from ovnni.data.images.reading import read_image
from ovnni.metrics.components import ANOMALIES, Smallest, component_metrics, component_scores
from running import TINY, Outcome, places, train
from running import ovnni as command

SMOKE = "+budget=smoke", "bootstrap=20"


def drawn(*rows):
    return np.array([list(row) for row in rows])


def test_component_scores_by_hand():
    truth = drawn(
        "AA..AA....",
        "AA..AA..a.",
        "..........",
        "A....??...",
        ".A........",
    )
    flagged = drawn(
        ".####...#.",
        "........#.",
        "........#.",
        "...####...",
        ".........#",
    )
    labels = np.select([np.isin(truth, ["A", "a"]), truth == "?"], [OUTLIER, VOID], 0)
    sious, ppvs = component_scores(flagged == "#", labels, Smallest(predicted=2, true=2))
    # The bar touches two blocks, and has two pixels on neither. The diagonal pair is missed.
    assert sious == pytest.approx([1 / 6, 1 / 6, 0])
    assert ppvs == pytest.approx([2 / 4, 0, 0])


def test_mean_f1_by_hand():
    metrics = component_metrics(np.array([0.8, 0.5, 0.1]), np.array([0.9, 0.6, 0.2]))
    # Up to 0.5: 2 found, 1 missed, 1 false. To 0.6: 1, 2, 1. Beyond: 1, 2, 2.
    assert metrics["component_f1"] == pytest.approx((6 * 4 / 6 + 2 * 2 / 5 + 3 * 2 / 6) / 11)


LAYOUTS = {
    "road": (
        "RoadAnomaly_jpg/frames/a.{}.jpg",
        "RoadAnomaly_jpg/frames/a.{}.labels/labels_semantic.png",
        2,
    ),
    "obstacles": (
        "dataset_ObstacleTrack/images/validation_{}.webp",
        "dataset_ObstacleTrack/labels_masks/validation_{}_labels_semantic.png",
        1,
    ),
    "fishyscapes": (
        "leftImg8bit/test/04_Weg_8/04_Weg_8_000000_0000{}0_leftImg8bit.png",
        "0007_04_Weg_8_000000_0000{}0_labels.png",
        1,
    ),
    "own": ("images/{}.png", "masks/{}.png", 255),
}


def write_anomalies(top, layout):
    image, mask, value = LAYOUTS[layout]
    paths = [(top / image.format(index), top / mask.format(index)) for index in range(3)]
    for pair in paths:
        fake_data.write_pair(
            *pair, [0, 1, 2], (64, 96), paint=lambda stored: ((stored == 2) * value).astype("u1")
        )
    return paths


@pytest.mark.xdist_group("trunk")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_anomaly_set_is_scored_as_scikit_learn_would(layout, small_pixel_run, tmp_path):
    images, masks = zip(*write_anomalies(tmp_path / "set", layout), strict=True)
    assert anomalies.load(tmp_path / "set").has_small_objects == (layout == "obstacles")
    model = small_pixel_run.out, "--allow-imports"
    outcome = command("evaluate", *model, "--anomalies", "set", "--out", "out")
    assert "Mean F1" in outcome.text
    answers = ovnni.load(model[0], allow_imports=True).predict(images)
    truth = np.ravel([np.asarray(Image.open(path)) > 0 for path in masks])
    doubt = -np.ravel([answer.certainty for answer in answers])
    expected = {
        "pixel_auroc": roc_auc_score(truth, doubt),
        "pixel_aupr": average_precision_score(truth, doubt),
        "pixel_known_kept": 1 - np.ravel([answer.unknown for answer in answers])[~truth].mean(),
    }
    results = Outcome(0, "", tmp_path / "out").results
    for metric, value in expected.items():
        assert results["kernel_ovnni", "set", metric] == pytest.approx(value, abs=2e-3)


def test_the_obstacle_track_leaves_out_the_frames_that_its_benchmark_does(tmp_path):
    image, mask, _ = LAYOUTS["obstacles"]
    for number in (1, 2, 18, 19, 20, 21, 29, 30):
        pair = tmp_path / image.format(number), tmp_path / mask.format(number)
        fake_data.write_pair(*pair, [0, 1], (16, 24))
    obstacles = anomalies.load(tmp_path / "dataset_ObstacleTrack")
    assert {path.stem for path in obstacles.split.sources} == {
        f"validation_{number}" for number in (1, 2, 18, 20, 30)
    }
    assert "3 frames are left out" in obstacles.notes[0]


def component_figures(model, images, masks):
    """At the threshold with the best F1 over all pixels, as the benchmark defines it."""
    doubts = [-answer.certainty for answer in model.predict(images)]
    truths = [np.asarray(Image.open(path)) > 0 for path in masks]
    precision, recall, thresholds = precision_recall_curve(np.ravel(truths), np.ravel(doubts))
    best = thresholds[(precision * recall / (precision + recall + 1e-12))[:-1].argmax()]
    scores = [
        component_scores(np.asarray(doubt >= best), np.where(truth, OUTLIER, 0), ANOMALIES)
        for doubt, truth in zip(doubts, truths, strict=True)
    ]
    return component_metrics(*map(np.concatenate, zip(*scores, strict=True)))


def test_cityscapes_runs_with_an_anomaly_set_and_shift(tmp_path):
    for split, count in {"train": 8, "val": 2}.items():
        for index in range(count):
            top, name = tmp_path / "data/cityscapes", f"{split}/ulm/ulm_00000{index}_000019"
            paths = (
                top / f"leftImg8bit/{name}_leftImg8bit.png",
                top / f"gtFine/{name}_gtFine_labelIds.png",
            )
            fake_data.write_pair(*paths, [0, 7, 8, 26])
    road = write_anomalies(tmp_path / "data/road_anomaly", "road")
    studies = "study=[anomalies,shift]", "study.shift.images=2"
    run = train(tmp_path, "dataset=cityscapes", "method=[sml]", *studies, *SMOKE)
    assert len(run.record["classes"]) == 19
    model = ovnni.load(run.out / "models/sml")
    for metric, value in component_figures(model, *zip(*road, strict=True)).items():
        assert run.results["sml", "road_anomaly", metric] == pytest.approx(value, abs=5e-3)
    kept = []
    for index, path in enumerate(sorted(top.glob("leftImg8bit/val/*/*"))):
        mask = np.asarray(Image.open(sorted(top.glob("gtFine/val/*/*"))[index]))
        image = corrupted(
            to_unit(model.preprocessing.resize(read_image(path)[None]))[0], "jpeg", 5, index
        )
        unknown = (
            model.module.finish(model.module.scores(image[None]), mask.shape).unknown[0].numpy()
        )
        kept += (~unknown[mask > 0]).tolist()
    assert run.results["sml", "", "shift_known_kept_jpeg_5"] == pytest.approx(fmean(kept), abs=2e-3)


def test_cifar_100_has_cifar_10_and_svhn_as_outliers(tmp_path):
    fake_data.cifar10(tmp_path / "data")
    folder, random = tmp_path / "data/cifar-100-python", fake_data.draws("cifar100")
    folder.mkdir()
    files = {"meta": {b"fine_label_names": [b"kind%d" % j for j in range(100)]}}
    for name, count in {"train": 6, "test": 1}.items():
        pixels = random.integers(0, 256, (100 * count, 3072), "u1")
        files[name] = {b"data": pixels, b"fine_labels": [*range(100)] * count}
    for name, content in files.items():
        (folder / name).write_bytes(pickle.dumps(content, protocol=2))
    run = train(tmp_path, "dataset=cifar100", "method=[mcp]", *SMOKE)
    assert (run.record["classes"][99], run.record["outlier_sets"]) == (
        "kind99",
        ["cifar10", "svhn"],
    )


def write_openood(top, benchmark):
    outliers = [name for family in openood.FAMILIES[benchmark].values() for name in family]
    lists = [f"{role}_{benchmark}" for role in ("train", "val", "test")]
    for listed in [*lists, *(f"test_{name}" for name in outliers), "val_tin"]:
        is_classic = "cifar" in benchmark or listed == "test_textures"
        images, lines = top / ("images_classic" if is_classic else "images_largescale"), []
        for index in range(8 if listed in lists else 3):
            name = f"{listed}/an image {index}.png"
            fake_data.save(fake_data.scene(name, [index % 2], (40, 60))[0], images / name)
            lines.append(f"{name} {index % 2 if listed in lists else -1}\n")
        path = top / f"benchmark_imglist/{benchmark}/{listed}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines))


@pytest.mark.parametrize(("benchmark", "side"), [("cifar100", 32), ("imagenet200", 224)])
def test_openood_reports_near_and_far_means(benchmark, side, tmp_path):
    write_openood(tmp_path / "data/openood", benchmark)
    run = train(
        tmp_path, "dataset=openood", f"dataset.benchmark={benchmark}", "method=[mcp]", *SMOKE
    )
    assert run.record["input_size"] == [side, side]
    for family, sets in openood.FAMILIES[benchmark].items():
        mean = fmean(run.results["mcp", name, "auroc"] for name in sets)
        assert run.results["mcp", family, "auroc"] == pytest.approx(mean)
    assert list(openood.load(tmp_path / "data/openood", benchmark, True).outliers) == ["tin"]


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_a_corruption_repeats_and_grows_with_its_strength(kind):
    image = torch.from_numpy(np.array(fake_data.texture(kind))).permute(2, 0, 1) / 255
    changes = [float((corrupted(image, kind, n, 0) - image).abs().mean()) for n in STRENGTHS]
    assert (np.diff([0, *changes]) > 0).all()
    assert torch.equal(corrupted(image, kind, 3, 7), corrupted(image, kind, 3, 7))


def test_shift_starts_from_the_runs_own_figures_and_costs_accuracy(tmp_path):
    results = train(tmp_path, "method=[mcp]", "study=[shift]", "bootstrap=0").results
    for metric in ("accuracy", "ece", "known_kept"):
        assert results["mcp", "", f"shift_{metric}_blur_0"] == pytest.approx(
            results["mcp", "", metric], abs=1e-5
        )
    assert results["mcp", "", "shift_accuracy_noise_5"] < results["mcp", "", "accuracy"] - 0.02


def test_a_development_sweep_tunes_a_method_which_is_then_labelled(tmp_path):
    development = "dataset.development=true", "dataset.held_out=[5,6]"
    sweep = "method=[odin]", "method.odin.epsilon=0.5,0.001", "--out", "sweep"
    assert command("train", "-m", *places(tmp_path)[:3], *TINY, *development, *sweep).status == 0
    aurocs = [
        Outcome(0, "", tmp_path / f"sweep/{n}").results["odin", "held_out", "auroc"] for n in "01"
    ]
    best = json.loads((tmp_path / "sweep/tuned.json").read_text())["methods"]["odin"]
    assert best["auroc"] == pytest.approx(max(aurocs))

    tuned = *TINY, "method=[mcp,odin]", "tuned=sweep/tuned.json"
    run = train(tmp_path, *tuned)
    assert run.record["settings"]["method.odin.epsilon"] == [0.5, 0.001][np.argmax(aurocs)]
    assert "TUNED on development outliers: odin" in (run.out / "tables.md").read_text()
    assert ("odin", "", "tuned_on_development_outliers") in run.results
    assert "was tuned on 6" in train(tmp_path, *tuned, "dataset.held_out=[6]", fails=True).text
