"""ONNX export, with normalisation and the threshold inside the graph."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional as F

from ovnni.core.errors import OvnniError
from ovnni.core.output_kinds import onnx_export
from ovnni.core.outputs import Output
from ovnni.core.seeds import generator
from ovnni.model.backends.graphs import on_cpu, traced, without_origins
from ovnni.model.backends.openvino import FLOAT32, has_bf16, openvino
from ovnni.model.backends.trial import trial_outputs
from ovnni.model.folders import MODEL_FILES
from ovnni.model.model import Model
from ovnni.model.predictor import Predictor
from ovnni.networks.encoder import in_float32

OUTPUTS = ("label", "confidence", "unknown", "certainty", "log_scores")


class _Tolerance(NamedTuple):
    relative: float
    absolute: float


CONFIDENCE_TOLERANCE = _Tolerance(0.01, 0.002)
SCORE_TOLERANCE = _Tolerance(0.01, 0.02)
BF16_TOLERANCE = _Tolerance(0.02, 0.05)
CLOSE_CALL = 0.2
"""In bf16, a class may win whose log score is this far below the best."""
AGREEING_SHARE = 0.99
"""Where two classes are level, rounding may pick the other, for a few pixels."""


class _Probe(NamedTuple):
    images: np.ndarray
    expected: dict[str, np.ndarray]
    is_flat: bool = False


class _Graph(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        prediction = self.predictor(images)
        return tuple(getattr(prediction, name) for name in OUTPUTS)


def export_onnx(model: Model, path: Path, *, is_fixed: bool = False) -> list[str]:
    """The input `images` is uint8 (batch, C, height, width). The batch is free, and so are the
    sides unless `is_fixed`, which leaves the resizing to the caller. Returns advice for a runtime
    whose default settings would change the answers."""
    output = Output(path.parent, onnx_export(path.name, MODEL_FILES))
    predictor = on_cpu(model.module)
    channels, height, width = predictor.preprocessing.shape
    free = {0: Dim("batch")}
    sizes = [(height, width)]
    if not is_fixed:
        free |= {2: Dim("height"), 3: Dim("width")}
        sizes = [
            (height + 3, width + 5),
            (2 * height + 1, 3 * width),
            (height // 2 + 2, width // 2 + 2),
        ]
    example = torch.zeros(2, channels, *sizes[0], dtype=torch.uint8)
    graph = _Graph(predictor)
    program = traced(graph, example, ["images", *OUTPUTS], model.method, dynamic_shapes=[free])
    without_origins(program)
    metadata = {
        "classes": model.classes,
        "threshold": predictor.threshold if np.isfinite(predictor.threshold) else None,
        "keep": model.keep,
        "preprocessing": predictor.preprocessing.description,
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    with output.writing() as scratch:
        program.save(Path(scratch, path.name))
        written, probes = scratch / path.name, _probes(predictor, sizes[-2:])
        return _advice_on_defaults(written, _passed_in_float32(model.method, written, probes))


@torch.no_grad()
def _probes(predictor: Predictor, sizes: list[tuple[int, int]]) -> Iterator[_Probe]:
    """For each size, two images with structure at every scale, and one of flat areas."""
    draws, channels = generator("export"), predictor.preprocessing.channels
    for size in sizes:
        layers = [torch.rand(2, channels, side, side, generator=draws) for side in (2, 8, 64)]
        textured = torch.stack([F.interpolate(layer, size, mode="bilinear") for layer in layers])
        flat = F.interpolate(torch.rand(1, channels, 2, 2, generator=draws), size)
        for floats in (textured.mean(0), flat):
            images = (255 * floats).byte()
            with in_float32(predictor):
                prediction = predictor(images)
            expected = {name: getattr(prediction, name).numpy() for name in OUTPUTS}
            yield _Probe(images.numpy(), expected, is_flat=floats is flat)


def _passed_in_float32(method: str, path: Path, probes: Iterator[_Probe]) -> list[_Probe]:
    """A flat image may fail: there, rounding decides which value ENet's pooling takes."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Builds for Windows ML ignore ORT_DISABLE_TELEMETRY.
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    compiled = openvino().Core().compile_model(path, "CPU", FLOAT32)
    passed = []
    for probe in probes:
        results = {
            "ONNX Runtime": session.run(None, {"images": probe.images}),
            "OpenVINO": list(compiled([probe.images]).values()),
        }
        faults = [
            f"another {name} in {runtime}"
            for runtime, outputs in results.items()
            for name, values in zip(OUTPUTS, outputs, strict=True)
            if not _agrees(name, values, probe.expected[name])
        ]
        if not faults:
            passed.append(probe)
        elif not probe.is_flat:
            raise OvnniError(
                f"The graph of {method} gives {faults[0]} than the model does, so it was not "
                "written."
            )
    return passed


def _agrees(name: str, values: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = CONFIDENCE_TOLERANCE if name == "confidence" else SCORE_TOLERANCE
    return _mostly(np.isclose(values, expected, *tolerance))


def _advice_on_defaults(path: Path, probes: list[_Probe]) -> list[str]:
    """OpenVINO's defaults depend on the processor. One with bf16 can check both kinds."""
    defaults: dict[str, dict[str, str]] = {"this processor": {}}
    if has_bf16(openvino().Core()):
        defaults["a processor without bf16"] = {"INFERENCE_PRECISION_HINT": "f32"}
    remedy = " and ".join(f"{name} to {value}" for name, value in FLOAT32.items())
    return [
        f"On {processor}, OpenVINO's defaults do not give the model's answers. Set {remedy}."
        for processor, settings in defaults.items()
        if not _agrees_up_to_bf16(path, settings, probes)
    ]


def _agrees_up_to_bf16(path: Path, settings: dict[str, str], probes: list[_Probe]) -> bool:
    results = trial_outputs(path, settings, [probe.images for probe in probes])
    if results is None:
        return False
    for values, (_, expected, _) in zip(results, probes, strict=True):
        outputs, scores = dict(zip(OUTPUTS, values, strict=True)), expected["log_scores"]
        chosen = np.take_along_axis(scores, outputs["label"][:, None], 1)[:, 0]
        is_as_good = chosen >= scores.max(1) - CLOSE_CALL
        is_as_certain = np.isclose(outputs["certainty"], expected["certainty"], *BF16_TOLERANCE)
        if not _mostly(is_as_good & is_as_certain):
            return False
    return True


def _mostly(agrees: np.ndarray) -> bool:
    return bool(agrees.mean() >= AGREEING_SHARE)
