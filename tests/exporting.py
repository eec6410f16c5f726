import numpy as np
import onnxruntime
import torch

import fake_data
import ovnni
from ovnni.networks.encoder import in_float32
from running import ovnni as command

onnxruntime.disable_telemetry_events()


def assert_onnx_agrees(model, tmp_path):
    outcome = command("export", model, "--onnx", tmp_path / "model.onnx", "--allow-imports")
    assert outcome.status == 0, outcome.text
    session, predictor = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        ovnni.load(model, allow_imports=True),
    )
    for count, size in [(1, predictor.preprocessing.size), (3, (83, 121)), (5, (7, 6))]:
        scenes = [fake_data.scene(index, [0, 1, 2], size)[0] for index in range(count)]
        images = torch.from_numpy(np.stack(scenes)).permute(0, 3, 1, 2).contiguous()
        label, confidence, unknown, *_ = session.run(None, {"images": images.numpy()})
        with in_float32(predictor):
            expected = predictor(images)
        np.testing.assert_allclose(confidence, expected.confidence, rtol=0, atol=5e-4)
        assert (label == expected.label.numpy()).mean() > 0.999
        assert (unknown == expected.unknown.numpy()).mean() > 0.999
