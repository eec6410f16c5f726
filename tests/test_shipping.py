"""Saved models: loading, `ovnni predict` and `ovnni export`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import fake_data
import ovnni
from exporting import assert_onnx_agrees
from ovnni.data.images.reading import read_image
from running import ovnni as command
from running import read_csv, train

pytestmark = pytest.mark.xdist_group("runs")


@pytest.fixture
def model(image_run, tmp_path):
    return shutil.copytree(image_run.out / "models/ovnni", tmp_path / "model")


def edit(model, change):
    saved = json.loads((model / "model.json").read_text())
    change(saved)
    (model / "model.json").write_text(json.dumps(saved))


def test_a_moved_model_loads_without_lightning_or_hydra(model):
    program = (
        "import sys, torch, ovnni; print(ovnni.load('model')(torch.zeros(1, 3, 9, 9)).label.shape);"
        "print({'lightning', 'hydra', 'omegaconf', 'wandb', 'sklearn'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.stdout.splitlines() == ["torch.Size([1])", "set()"], printed.stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m["networks"][0].update(architecture="marker:x"),
        lambda m: m["rule"].update(rule="marker:x"),
    ],
)
def test_an_import_path_in_a_model_is_followed_only_if_allowed(
    change, model, tmp_path, monkeypatch
):
    (tmp_path / "marker.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "marker", raising=False)
    edit(model, change)
    with pytest.raises(ovnni.OvnniError, match="marker:x"):
        ovnni.load(model)
    assert not (tmp_path / "imported").exists()
    with pytest.raises(ovnni.OvnniError, match="Cannot import"):
        ovnni.load(model, allow_imports=True)
    assert (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=99), "format version 99"),
        (lambda m: m.update(weights_digest="other"), "not the one"),
        (lambda m: m["classes"].insert(0, "extra"), "names 4 classes"),
        (lambda m: m["networks"][0]["options"].update(hidden=[10**7] * 2), "describes another"),
        (lambda m: m["preprocessing"].update(size=[9000, 9000]), "does not give the size"),
        (lambda m: m.pop("rule"), "cannot be loaded"),
        (
            lambda m: m["networks"][0].update(
                architecture="timm", options={"checkpoint_path": "x"}
            ),
            "Unknown option",
        ),
    ],
)
def test_a_model_that_is_not_as_saved_is_refused(change, message, model):
    edit(model, change)
    with pytest.raises(ovnni.OvnniError, match=message):
        ovnni.load(model)


def test_a_run_folder_means_its_recommended_model_and_a_folder_of_runs_names_them(image_run):
    assert ovnni.load(image_run.out).method == image_run.record["recommended"] == "kernel_ovnni"
    outcome = command("predict", image_run.out.parent, ".", "--out", "out")
    assert outcome.status == 1
    assert "Choose one of" in outcome.text


def test_predict_keeps_going_past_bad_files_and_names_stay_text(model, tmp_path):
    edit(model, lambda m: m.update(classes=["=1+1"] * 3))
    good = fake_data.save(np.zeros((5, 5), "u1"), tmp_path / "=SUM(1) é.PNG")
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    outcome = command("predict", model, good.name, "cut.jpg", "huge.png", "--out", "out")
    assert outcome.status == 1
    assert "cut.jpg is unreadable" in outcome.text
    assert "huge.png has more than the limit of 64,000,000 pixels" in outcome.text
    (row,) = read_csv(tmp_path / "out/predictions.csv")
    assert (row["file"], row["label"]) == ("'=SUM(1) é.PNG", "'=1+1")


def test_predict_reads_heic_and_fails_for_any_input_that_it_leaves_out(model, tmp_path):
    fake_data.save(fake_data.scene("a", [0, 1])[0], tmp_path / "in/a.HEIC")
    (tmp_path / "in/readme.txt").write_text("Not an input.")
    assert command("predict", model, "in", "--out", "out").status == 0
    (tmp_path / "in/b.cr2").write_bytes(b"raw")
    outcome = command("predict", model, "in", "--out", "out")
    assert (outcome.status, len(read_csv(tmp_path / "out/predictions.csv"))) == (1, 1)
    assert "b.cr2" in outcome.text


def test_predict_writes_maps_at_each_images_own_size(pixel_run, tmp_path, monkeypatch):
    monkeypatch.setattr("ovnni.model.predictor.BAND_VALUES", 1200)  # A few rows at once.
    sizes = {"a/x.png": (37, 51), "b/x.png": (20, 20), "b/x.bmp": (9, 64)}
    for name, size in sizes.items():
        fake_data.save(fake_data.scene(name, [0, 1, 2], size)[0], tmp_path / "in" / name)
    model = pixel_run.out / "models/ovnni"
    for _ in range(2):  # The second time, its own maps are among the inputs.
        assert command("predict", model, "in", "--out", "in/out").status == 0
    rows = read_csv(tmp_path / "in/out/predictions.csv")
    assert len({row["mask"] for row in rows}) == 3
    for row in rows:
        expected = ovnni.load(model)(read_image(tmp_path / row["file"])[None])
        mask, confidence, overlay = (
            np.array(Image.open(tmp_path / "in/out" / row["mask"].replace("masks", kind)))
            for kind in ("masks", "confidence", "overlays")
        )
        assert overlay.shape == (*sizes[row["file"].removeprefix("in/")], 3)
        assert (mask == expected.label[0].masked_fill(expected.unknown[0], 255).numpy()).all()
        np.testing.assert_allclose(confidence / 65535, expected.confidence[0], atol=1e-4)
        areas, regions = (
            [
                line
                for line in read_csv(tmp_path / f"in/out/{name}.csv")
                if line["file"] == row["file"]
            ]
            for name in ("areas", "regions")
        )
        assert sum(int(area["pixels"]) for area in areas) == (mask != 255).sum()
        assert sum(int(region["pixels"]) for region in regions) == (mask == 255).sum()
        boxed = np.zeros_like(mask, bool)
        for region in regions:
            top, bottom, left, right = (
                int(region[side]) for side in ("top", "bottom", "left", "right")
            )
            boxed[top:bottom, left:right] = True
        assert boxed[mask == 255].all()


def test_predict_does_not_overwrite_a_data_sets_masks(pixel_run, tmp_path):
    fake_data.mask_folders(tmp_path, [("test", 1)])
    shutil.copy("classes.csv", "test/legend.csv")
    outcome = command("predict", pixel_run.out / "models/mcp", "test/images", "--out", "test")
    assert outcome.status == 1
    assert "holds a data set" in outcome.text


def test_onnx_runtime_agrees_for_enet(pixel_run, tmp_path):
    assert_onnx_agrees(pixel_run.out / "models/mcp", tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        ["trunk.model=test_vit", "dataset.size=[32,48]", "method=[kernel_ovnni]"],
        [
            "trunk=none",
            "architecture=pspnet",
            "recipe=pspnet",
            "dataset.size=[56,80]",
            "method=[mcp]",
        ],
    ],
)
def test_onnx_runtime_agrees_for_library_networks(settings, tmp_path):
    fake_data.mask_folders(tmp_path / "streets")
    run = train(
        tmp_path,
        "dataset=masks",
        "dataset.root=streets",
        "+budget=smoke",
        "ensemble_size=2",
        *settings,
    )
    for method in run.record["costs"]:
        assert_onnx_agrees(run.out / "models" / method, tmp_path)


@pytest.mark.parametrize(("method", "why"), [("odin", "gradients"), ("mc_dropout", "masks")])
def test_a_method_that_cannot_be_exported_says_why(method, why, image_run, tmp_path):
    outcome = command("export", image_run.out / "models" / method, "--onnx", "x.onnx")
    assert outcome.status == 1
    assert why in outcome.text
    assert not (tmp_path / "x.onnx").exists()
