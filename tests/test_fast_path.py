"""`predict` without torch, reduced JPEG decoding, remembered checks, and exported graphs."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch.export import Dim

import fake_data
import ovnni
from ovnni.core.resizing import _resized_by_products, resize_images
from ovnni.data.images import reading as images
from ovnni.methods.evidence import Evidence, Weights
from ovnni.model import export
from ovnni.model.backends.graphs import traced
from ovnni.model.backends.openvino import FLOAT32, has_bf16, openvino
from ovnni.networks.encoder import in_float32
from running import TINY, read_csv, train
from running import ovnni as command

pytestmark = pytest.mark.xdist_group("trunk")
needs_bf16 = pytest.mark.skipif(not has_bf16(openvino().Core()), reason="needs a CPU with bf16")


def certainties(folder):
    return np.array([float(row["certainty"]) for row in read_csv(folder / "predictions.csv")])


def column(folder, name):
    return np.array([row[name] for row in read_csv(folder / "predictions.csv")])


def test_a_copied_model_predicts_without_torch_or_telemetry_as_it_does_with_torch(
    trunk_run, tmp_path
):
    trunks = [
        trunk_run.out / f"models/{name}/trunk.safetensors" for name in ("mcp", "kernel_ovnni")
    ]
    assert trunks[0].samefile(trunks[1])
    shutil.copytree(trunk_run.out / "models/kernel_ovnni", "model")
    for index, size in enumerate([(16, 16), (9, 40), (300, 200)]):
        fake_data.save(fake_data.scene(index, [0], size)[0], tmp_path / f"in/{index}.jpg")
    shutil.copytree(trunk_run.out.parent / "pets/test/green", "in/green")
    fake_data.write_images(tmp_path / "in/noise", "noise", 5)
    program = (
        "import sys; from ovnni.cli.main import main; main(['predict', 'model', 'in', '--out', "
        "'fast']);print({'torch', 'openvino_telemetry'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.stdout.splitlines()[-1] == "set()", printed.stderr
    assert command("predict", "model", "in", "--out", "exact", "--float32").status == 0
    np.testing.assert_allclose(
        certainties(tmp_path / "fast"), certainties(tmp_path / "exact"), 0.05, 0.15
    )
    assert command("predict", "model", "in/2.jpg", "--out", "alone").status == 0
    assert certainties(tmp_path / "alone") == pytest.approx(
        certainties(tmp_path / "fast")[2:3], abs=1e-4
    )

    # The room above is for bf16, which may turn only answers that are close calls.
    fast, exact = tmp_path / "fast", tmp_path / "exact"
    margins = certainties(exact) - ovnni.load("model").threshold
    is_clear, is_kept = abs(margins) > 0.15 + 0.05 * abs(certainties(exact)), margins > 0
    assert set(column(exact, "unknown")[is_clear]) == {"True", "False"}
    assert (column(fast, "unknown") == column(exact, "unknown"))[is_clear].all()
    assert (column(fast, "label") == column(exact, "label"))[is_kept].all()


def test_without_bf16_the_graphs_give_torchs_answers_closely(trunk_run, tmp_path, monkeypatch):
    shutil.copytree(trunk_run.out.parent / "pets/test/green", "in/green")
    fake_data.write_images(tmp_path / "in/noise", "noise", 5)
    monkeypatch.setattr(openvino().Core, "get_property", lambda *_: [])  # It has no capabilities.
    fast, exact = tmp_path / "fast", tmp_path / "exact"
    assert command("predict", trunk_run.out, "in", "--out", fast).status == 0
    assert command("predict", trunk_run.out, "in", "--out", exact, "--float32").status == 0
    for name in ("file", "label", "unknown"):
        assert column(fast, name).tolist() == column(exact, name).tolist()
    for name in ("certainty", "confidence"):
        values = (column(folder, name).astype(float) for folder in (fast, exact))
        np.testing.assert_allclose(*values, rtol=0, atol=1e-3)


def test_graphs_do_not_outlive_an_edit_to_the_model(trunk_run, tmp_path):
    model = shutil.copytree(trunk_run.out / "models/kernel_ovnni", tmp_path / "model")
    arguments = "predict", model, trunk_run.out.parent / "pets/test/red/1.png", "--out", "out"
    command(*arguments)
    before, saved = certainties(tmp_path / "out"), json.loads((model / "model.json").read_text())
    saved["rule"]["arguments"]["offset"] += 100
    (model / "model.json").write_text(json.dumps(saved))
    command(*arguments)
    assert certainties(tmp_path / "out") == pytest.approx(before + 100, abs=0.5)
    (model / "trunk.safetensors").write_bytes(b"cut")
    assert "cannot be loaded" in command(*arguments).text


def test_training_and_predict_see_the_same_reduced_jpegs_and_a_rerun_checks_none(
    tmp_path, monkeypatch
):
    for split, count in {"train": 6, "test": 2}.items():
        for name in [(split, label, index) for label in "ab" for index in range(count)]:
            fake_data.save(
                fake_data.texture(name, (160, 240)),
                tmp_path / f"pets/{split}/{name[1]}/{name[2]}.jpg",
            )
    overrides = (
        "dataset=folder",
        "dataset.root=pets",
        "dataset.size=[16,16]",
        "trunk=none",
        *TINY,
        "method=[mcp]",
    )
    run = train(tmp_path, *overrides)
    assert images.ImageReader()(tmp_path / "pets/test/a/0.jpg", jpeg_side=32).shape == (3, 40, 60)
    command("predict", run.out, "pets/test", "--out", "out")
    assert certainties(tmp_path / "out") == pytest.approx(
        np.load(run.out / "records/mcp.npy")["certainty"], abs=1e-5
    )

    from ovnni.data.checks import files as checks

    examined, examine = [], checks._examine
    monkeypatch.setattr(
        checks, "_examine", lambda *given: examined.append(given[-1].source) or examine(*given)
    )
    assert train(tmp_path, *overrides, out="again").results == pytest.approx(
        run.results, nan_ok=True
    )
    changed = fake_data.save(fake_data.texture("new", (160, 240)), tmp_path / "pets/train/a/0.jpg")
    train(tmp_path, *overrides, out="changed")
    assert [path.resolve() for path in examined] == [changed]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("side", [1, 5, 16, 203])
def test_the_exported_resize_is_torchs(mode, side):
    image = torch.rand(1, 1, side, 23, generator=torch.manual_seed(0))
    resized = _resized_by_products(image, (16, 16), mode)
    torch.testing.assert_close(resized, resize_images(image, (16, 16), mode), rtol=0, atol=1e-4)


@pytest.mark.parametrize("flags", [[], ["--fixed-size"]])
def test_an_export_has_no_resize_node_and_gives_openvino_the_models_answers(flags, trunk_run):
    outcome = command("export", trunk_run.out, "--onnx", "model.onnx", *flags)
    assert outcome.status == 0
    graph, model = onnx.load("model.onnx"), ovnni.load(trunk_run.out)
    assert "Resize" not in {node.op_type for node in graph.graph.node}
    metadata = {
        item.key: json.loads(item.value) for item in graph.metadata_props if item.key == "threshold"
    }
    assert metadata == {"threshold": model.threshold}
    size = (16, 16) if flags else (131, 77)
    pixels = (
        np.stack([fake_data.scene(n, [0, 1], size)[0] for n in range(3)])
        .transpose(0, 3, 1, 2)
        .copy()
    )
    outputs = openvino().Core().compile_model("model.onnx", "CPU", FLOAT32)([pixels])
    with in_float32(model.module):
        expected = model(torch.from_numpy(pixels))
    for name in ("label", "unknown", "confidence", "certainty", "log_scores"):
        np.testing.assert_allclose(outputs[name], getattr(expected, name), 1e-3, 1e-3)

    if has_bf16(openvino().Core()):  # Otherwise the defaults may get this tiny trunk wrong.
        assert "On this processor" not in outcome.text
        outputs = openvino().Core().compile_model("model.onnx", "CPU")([pixels])
        np.testing.assert_allclose(outputs["certainty"], expected.certainty, 0.02, 0.05)


@needs_bf16
def test_in_bf16_the_exported_resize_keeps_flat_areas_flat_and_edges_in_place():
    class Resize(torch.nn.Module):
        def forward(self, images):
            return resize_images(images, (30, 20), "bicubic")

    images = torch.full((2, 1, 900, 700), 250, dtype=torch.uint8)
    images[..., 803:, :] = images[..., 611:] = 10
    sides = [{2: Dim("height"), 3: Dim("width")}]
    traced(Resize(), images, ["images", "resized"], "", dynamic_shapes=sides).save("resize.onnx")
    compiled = openvino().Core().compile_model("resize.onnx", "CPU")
    small = torch.randint(256, (2, 1, 7, 6), generator=torch.manual_seed(0)).byte()
    reduced, enlarged = (
        255 * abs(compiled([batch.numpy()])[0] - Resize()(batch).numpy())
        for batch in (images, small)
    )
    assert reduced[..., :24, :15].max() < 0.01
    assert max(reduced.max(), enlarged.max()) < 3


@needs_bf16
def test_in_bf16_the_exported_evidence_tells_similar_features_apart(monkeypatch):
    monkeypatch.setattr(Evidence, "forward", Evidence.of)
    torch.manual_seed(0)
    labels = torch.arange(120) % 3
    features = 4 + torch.randn(120, 64) / 2 + torch.randn(3, 64)[labels] / 4
    rows = SimpleNamespace(features=features[:100], labels=labels[:100], at_most=lambda _: rows)
    scoring = Evidence.fitted(rows, torch.arange(100), 3, Weights(10, 1, 4))
    traced(scoring, features[100:], ["features", "evidence"], "").save("evidence.onnx")
    compiled = openvino().Core().compile_model("evidence.onnx", "CPU")
    evidence = compiled([features[100:].numpy()])[0]
    np.testing.assert_allclose(evidence, scoring(features[100:]), rtol=0, atol=0.15)


@pytest.mark.parametrize(
    ("trial", "is_advised"),
    [
        ([[[0], 0, 0, [1.03], 0]], False),
        ([[[1], 0, 0, [1.0], 0]], False),  # It is a close call.
        ([[[2], 0, 0, [1.0], 0]], True),
        ([[[0], 0, 0, [0.8], 0]], True),
        (None, True),  # OpenVINO crashed.
    ],
)
def test_export_advises_settings_where_the_defaults_change_answers(trial, is_advised, monkeypatch):
    expected = {"log_scores": np.array([[-0.7, -0.8, -3]]), "certainty": np.ones(1)}
    results = trial and [list(map(np.array, outputs)) for outputs in trial]
    monkeypatch.setattr(export, "trial_outputs", lambda *_: results)
    advice = export._advice_on_defaults("model.onnx", [export._Probe(None, expected)])
    assert ("INFERENCE_PRECISION_HINT to f32" in "".join(advice)) == is_advised


def test_a_graph_that_disagrees_is_not_written(trunk_run, tmp_path, monkeypatch):
    forward = export._Graph.forward
    monkeypatch.setattr(export._Graph, "forward", lambda self, images: forward(self, 255 - images))
    outcome = command(
        "export", trunk_run.out / "models/mcp", "--onnx", "model.onnx", "--fixed-size"
    )
    assert (outcome.status, list(tmp_path.iterdir())) == (1, [])
    assert "was not written" in outcome.text


def test_python_reads_paths_pil_images_arrays_and_tensors_alike(trunk_run):
    model, path = ovnni.load(trunk_run.out), trunk_run.out.parent / "pets/test/red/1.png"
    array = np.asarray(Image.open(path))
    forms = [
        path,
        str(path),
        Image.open(path),
        array,
        array / 255,
        torch.tensor(array).permute(2, 0, 1),
    ]
    single = model.predict(path)
    assert (single.label, single.unknown, sum(single.scores.values())) == (
        "red",
        False,
        pytest.approx(1),
    )
    assert [answer.certainty for answer in model.predict(forms)] == pytest.approx(
        [single.certainty] * 6, abs=1e-3
    )
    for wrong in (array[None], array.astype(float), "missing.png"):
        with pytest.raises(ovnni.OvnniError):
            model.predict(wrong)
