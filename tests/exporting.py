import numpy as np
import onnxruntime
import torch

import fake_data
import ovnni
from ovnni.networks.encoder import in_float32
from running import ovnni as command


def assert_onnx_agrees(model, tmp_path, *flags):
    outcome = command("export", model, "--onnx", tmp_path / "model.onnx", "--allow-imports", *flags)
    assert outcome.status == 0, outcome.text
    session, predictor = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        ovnni.load(model, allow_imports=True),
    )
    for images in batches(predictor.preprocessing.size, is_fixed="--fixed-size" in flags):
        assert_same_answers(session.run(None, {"images": images.numpy()}), predictor, images)


def batches(own_size, *, is_fixed):
    sizes = [own_size] * 3 if is_fixed else [own_size, (83, 121), (7, 6)]
    for count, size in zip((1, 3, 5), sizes, strict=True):
        scenes = [fake_data.scene(index, [0, 1, 2], size)[0] for index in range(count)]
        yield torch.from_numpy(np.stack(scenes)).permute(0, 3, 1, 2).contiguous()


def assert_same_answers(outputs, predictor, images):
    label, confidence, unknown, certainty, log_scores = outputs
    with in_float32(predictor.module), torch.no_grad():
        expected = predictor(images)
    np.testing.assert_allclose(confidence, expected.confidence, rtol=0, atol=5e-4)
    assert (label == expected.label.numpy()).mean() > 0.999
    assert (unknown == expected.unknown.numpy()).mean() > 0.999
    assert np.isclose(certainty, expected.certainty, 0.01, 0.02).mean() >= 0.99
    assert np.isclose(log_scores, expected.log_scores, 0.01, 0.02).mean() >= 0.99
