"""What a saved model knows of its images, and what `calibrate` and `evaluate` make of that."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fake_data
import ovnni
from running import TINY, read_csv, train
from running import ovnni as command

pytestmark = [pytest.mark.xdist_group("trunk"), pytest.mark.usefixtures("without_curves")]
KNOWN = ["red", "green", "blue"]


@pytest.fixture
def pets(trunk_run):
    return trunk_run.out.parent / "pets"


def write_new(root, count, stream="new"):
    fake_data.write_tints(root, dict.fromkeys(KNOWN, count), stream)
    return root


def test_a_model_holds_neither_paths_nor_pixels_of_its_images(trunk_run, pets):
    folder = trunk_run.out / "models/mcp"
    content = b"".join(path.read_bytes() for path in folder.iterdir())
    row = np.asarray(Image.open(pets / "train/red/1.png"))[0]
    assert not any(
        part in content for part in (b".png", b"pets", row.tobytes(), row[:, 0].tobytes())
    )
    assert len(ovnni.load(folder).training_images.digests) == 90


def test_evaluate_leaves_out_what_the_model_trained_on_under_any_name(trunk_run, pets, tmp_path):
    write_new(tmp_path / "data/val", 5)
    for index, path in enumerate(sorted(pets.glob("train/green/*"))):
        fake_data.save(Image.open(path), tmp_path / f"data/train/green/renamed{index}.bmp")
    outcome = command("evaluate", trunk_run.out, "data", "--out", "checked")
    assert "30 that trained the model" in outcome.text
    rows = read_csv(tmp_path / "checked/images.csv")
    assert {row["file"][:8] for row in rows if row["split"] == "test"} == {"data/val"}
    refused = command("evaluate", trunk_run.out, "data/train", "--out", "none")
    assert (refused.status, "All 30 images" in refused.text) == (1, True)


@pytest.mark.usefixtures("without_curves")
def test_converted_resized_and_turned_copies_are_left_out_but_not_alike_objects(tmp_path):
    def photo(name):
        """One camera's view, in which only a small part differs."""
        pixels = fake_data.texture("backdrop", (96, 128))
        pixels[24:72, 40:88] = fake_data.texture(name, (48, 48))
        return Image.fromarray(pixels)

    for number in range(40):
        fake_data.save(photo(number), Path(f"parts/{'ab'[number % 2]}/{number}.jpg"))
        fake_data.save(photo(f"new {number}"), Path(f"later/{'ab'[number % 2]}/new{number}.jpg"))
    overrides = "dataset=folder", "dataset.root=parts", "dataset.size=32", "trunk=none", *TINY
    run = train(tmp_path, *overrides, "dataset.group=(\\d+)\\.jpg", "method=[mcp]")
    trained = [row["file"] for row in read_csv(run.out / "images.csv") if row["split"] == "train"]
    changes = [Image.Image.copy, *(methodcaller("transpose", turn) for turn in Image.Transpose)]
    for path, change in zip(trained, [*changes, methodcaller("reduce", 2)], strict=False):
        fake_data.save(change(Image.open(path)), Path(f"later/a/copy_{Path(path).stem}.png"))
    model = ovnni.load(run.out)
    record = ovnni.evaluate(replace(model, provenance={}), "later", out="checked")
    assert record.images["test"] == 40
    assert "8 that look like copies of images that trained the model" in " ".join(record.notes)


def test_an_evaluation_in_a_class_folder_hides_none_of_its_images(trunk_run, tmp_path):
    write_new(tmp_path / "new", 3)
    assert ovnni.evaluate(trunk_run.out, "new", out="new/red").images["test"] == 9
    assert ovnni.evaluate(trunk_run.out, "new", out="again").images["test"] == 9


def test_calibrate_says_what_its_threshold_cannot_promise(trunk_run, tmp_path):
    outcome = command("calibrate", trunk_run.out, "--keep", 0.999, "--out", "lax")
    assert "takes 999 images, and the model holds the scores of 90" in outcome.text
    write_new(tmp_path / "camera", 20)
    assert "old threshold" not in command("calibrate", trunk_run.out, "camera", "--out", "a").text
    strict = ovnni.calibrate(trunk_run.out, keep=0.5)
    replace(strict, calibration=replace(strict.calibration, keep=0.95)).save("strict")
    rejected = sum(answer.unknown for answer in strict.predict([*Path("camera").glob("*/*")]))
    outcome = command("calibrate", "strict", "camera", "--out", "b")
    assert f"rejects {rejected} of these 60 images, where about 3 were expected" in outcome.text


def test_calibrate_leaves_them_out_too(trunk_run, pets, tmp_path):
    alone = ovnni.calibrate(trunk_run.out, write_new(tmp_path / "new", 10))
    shutil.copytree(pets / "train/green", "new/green/old")
    outcome = command("calibrate", trunk_run.out, "new", "--out", "mixed")
    assert "30 that trained the model" in outcome.text
    assert ovnni.load("mixed").threshold == pytest.approx(alone.threshold, abs=1e-3)


def test_calibrate_on_the_held_back_images_uses_their_out_of_fold_scores(trunk_run, pets):
    outcome = command("calibrate", trunk_run.out, pets, "--out", "same")
    assert (outcome.status, "so they are left out" in outcome.text) == (0, True), outcome.text
    assert ovnni.load("same").threshold == ovnni.load(trunk_run.out).threshold


def test_calibrate_fits_on_val_and_evaluate_leaves_out_what_set_the_threshold(trunk_run, tmp_path):
    for role, count in {"train": 8, "val": 9, "test": 10}.items():
        write_new(tmp_path / "camera" / role, count, f"camera {role}")
    new = ovnni.calibrate(trunk_run.out, "camera", out="new")
    assert len(new.calibration.certainties) == 27
    assert ovnni.evaluate("new", "camera", out="checked").images["test"] == 30
    with pytest.raises(ovnni.OvnniError, match="27 that set its threshold"):
        ovnni.evaluate("new", "camera/val", out="checked")


def test_outliers_that_set_the_threshold_are_not_measured_on(trunk_run, pets, tmp_path):
    fake_data.write_images(tmp_path / "noise/used", "noise", 20)
    ovnni.calibrate(trunk_run.out, outliers="noise", accept=0.1, out="aimed")
    fake_data.write_images(tmp_path / "noise/other", "noise", 7, "other")
    record = ovnni.evaluate(
        "aimed", write_new(tmp_path / "new", 2), outliers="noise", out="checked"
    )
    assert record.images["outliers (noise)"] == 7


def test_strangers_do_not_set_the_threshold_and_are_named(trunk_run, tmp_path):
    for tint, day in zip(KNOWN, ("mon", "tue", "wed/late"), strict=True):
        fake_data.write_tints(tmp_path, {tint: 30}, "camera")
        shutil.move(tint, tmp_path / "camera" / day)
    clean = ovnni.calibrate(trunk_run.out, "camera")
    fake_data.write_images(tmp_path / "camera/mon/strangers", "noise", 10)
    outcome = command("calibrate", trunk_run.out, "camera", "--out", "mixed")
    assert outcome.text.count("strangers/") == 10
    certainties = clean.calibration.certainties
    assert certainties[2] < ovnni.load("mixed").threshold < certainties[8]


@pytest.mark.parametrize(
    ("count", "keep", "needed"), [(1, 0.95, 19), (6, 0.95, 19), (20, 0.99, 99)]
)
def test_too_few_images_make_no_promise(count, keep, needed, trunk_run, tmp_path):
    with pytest.raises(ovnni.OvnniError, match=f"at least {needed} known images"):
        ovnni.calibrate(trunk_run.out, write_new(tmp_path / "new", count), keep=keep, out="never")
    assert not (tmp_path / "never").exists()


def test_new_images_of_a_group_that_trained_the_model_are_left_out(tmp_path):
    def write(root, patients, stream):
        for patient in patients:
            fake_data.write_tints(tmp_path / "scratch", {"red": 1, "blue": 1}, (stream, patient))
            for tint in ("red", "blue"):
                path = tmp_path / root / tint / f"patient{patient}_{stream}.png"
                fake_data.save(Image.open(f"scratch/{tint}/0.png"), path)

    write("first/train", range(8), "a")
    write("first/test", range(8, 10), "a")
    write("later", range(6, 12), "b")
    overrides = "dataset=folder", "dataset.root=first", "dataset.size=[8,8]", "trunk=none", *TINY
    run = train(tmp_path, *overrides, "method=[mcp]", r"dataset.group=patient(\d+)")
    record = ovnni.evaluate(run.out, "later", out="checked")
    assert record.images["test"] == 8
    assert any("in one group with images that" in note for note in record.notes)


def test_a_grey_model_is_evaluated_on_datasets_of_tensors_and_of_pil_images():
    def grey(count, stream):
        return [
            (image.convert("L"), label) for image, label in fake_data.tinted_items(count, stream)
        ]

    def as_tensors(items):
        return [(torch.tensor(np.array(image))[None], label) for image, label in items]

    corpus = ovnni.from_datasets(as_tensors(grey(45, "train")), KNOWN)
    network, recipe = ovnni.Architecture("mlp", {"hidden": [8]}), ovnni.Recipe(3)
    model = ovnni.compare(corpus, ["mcp"], network=network, recipe=recipe, out="run").predictor(
        "mcp"
    )
    items = grey(12, "new")
    expected = np.mean([model.predict(image).label == KNOWN[label] for image, label in items])
    for data in (items, as_tensors(items)):
        new = ovnni.from_datasets(data, KNOWN, outliers={"far": grey(3, "far")})
        assert ovnni.evaluate(model, new, out="checked").value("mcp", "accuracy") == pytest.approx(
            expected
        )
    coloured = ovnni.from_datasets([(torch.rand(3, 8, 8), 0)], KNOWN)
    with pytest.raises(ovnni.OvnniError, match="takes 1 channel"):
        ovnni.evaluate(model, coloured, out="checked")


def deep_network(outputs):
    layers = [layer for _ in range(6) for layer in (nn.Linear(16, 16), nn.Dropout(0.1), nn.Tanh())]
    return nn.Sequential(nn.Flatten(), nn.Linear(768, 16), *layers, nn.Linear(16, outputs))


def test_threads_that_share_a_model_get_the_answers_of_one(trunk_run):
    comparison = ovnni.compare(
        fake_data.tinted_datasets(),
        ["mahalanobis", "mc_dropout"],
        network=deep_network,
        recipe=ovnni.Recipe(1),
        out="run",
        verbose=False,
    )
    images = [image for image, _ in fake_data.tinted_items(200, "threads")]
    for model in (*map(comparison.predictor, comparison.record.costs), ovnni.load(trunk_run.out)):
        expected = [model.predict(image).certainty for image in images]
        with ThreadPoolExecutor(4) as pool:
            assert [answer.certainty for answer in pool.map(model.predict, images)] == expected


def test_a_loaded_model_outlives_its_folder_and_can_be_pickled(trunk_run, pets, tmp_path):
    path = pets / "test/red/1.png"
    model = ovnni.load(shutil.copytree(trunk_run.out / "models/kernel_ovnni", tmp_path / "model"))
    shutil.rmtree("model")
    answer = model.predict(path)
    assert (model.runs_on_graphs, answer.label) == (True, "red")
    assert pickle.loads(pickle.dumps(model)).predict(path) == answer
    images = torch.tensor(np.array(Image.open(path))).permute(2, 0, 1)[None]
    assert float(model.to("cpu")(images).certainty) == pytest.approx(answer.certainty, abs=0.3)
    assert isinstance(model.module, nn.Module)
