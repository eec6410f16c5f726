import numpy as np
import onnxruntime
import torch

import fake_data
import ovnni
from ovnni.networks.encoder import in_float32
from running import ovnni as command

onnxruntime.disable_telemetry_events()


def assert_onnx_agrees(model, tmp_path, *flags):
    outcome = command("export", model, "--onnx", tmp_path / "model.onnx", "--allow-imports", *flags)
    assert outcome.status == 0, outcome.text
    session, predictor = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        ovnni.load(model, allow_imports=True),
    )
    own = predictor.preprocessing.size
    sizes = [own] * 3 if "--fixed-size" in flags else [own, (83, 121), (7, 6)]
    for count, size in zip((1, 3, 5), sizes, strict=True):
        scenes = [fake_data.scene(index, [0, 1, 2], size)[0] for index in range(count)]
        images = torch.from_numpy(np.stack(scenes)).permute(0, 3, 1, 2).contiguous()
        label, confidence, unknown, *_ = session.run(None, {"images": images.numpy()})
        with in_float32(predictor):
            expected = predictor(images)
        np.testing.assert_allclose(confidence, expected.confidence, rtol=0, atol=5e-4)
        assert (label == expected.label.numpy()).mean() > 0.999
        assert (unknown == expected.unknown.numpy()).mean() > 0.999
