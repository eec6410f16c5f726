"""ONNX export, with normalisation and the threshold inside the graph."""

import json
from pathlib import Path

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
from ovnni.model.backends.openvino import FLOAT32, openvino
from ovnni.model.folders import MODEL_FILES
from ovnni.model.model import Model
from ovnni.model.predictor import Predictor
from ovnni.networks.encoder import in_float32

OUTPUTS = ("label", "confidence", "unknown", "certainty", "log_scores")
TOLERANCE = 2e-3
"""Of the confidence, and relative to their size, of certainties and scores."""


class _Graph(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        prediction = self.predictor(images)
        return tuple(getattr(prediction, name) for name in OUTPUTS)


def export_onnx(model: Model, path: Path, *, is_fixed: bool = False) -> None:
    """The input `images` is uint8 (batch, C, height, width). The batch is free, and so are the
    sides unless `is_fixed`, which leaves the resizing to the caller."""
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
        _check(predictor, model.method, Path(scratch, path.name), sizes[-2:])


@torch.no_grad()
def _check(predictor: Predictor, method: str, path: Path, sizes: list[tuple[int, int]]) -> None:
    """In both runtimes, on images with structure at every scale."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    compiled = openvino().Core().compile_model(path, "CPU", FLOAT32)
    draws, channels = generator("export"), predictor.preprocessing.channels
    for size in sizes:
        layers = [torch.rand(2, channels, side, side, generator=draws) for side in (2, 8, 64)]
        images = (85 * sum(F.interpolate(layer, size, mode="bilinear") for layer in layers)).byte()  # type: ignore[union-attr]
        with in_float32(predictor):
            expected = predictor(images)
        results = {
            "ONNX Runtime": session.run(None, {"images": images.numpy()}),
            "OpenVINO": list(compiled([images.numpy()]).values()),
        }
        for runtime, outputs in results.items():
            for name, values in zip(OUTPUTS, outputs, strict=True):
                wanted = getattr(expected, name).numpy()
                # Where two classes are level, rounding may pick the other, for a few pixels.
                is_close = np.isclose(
                    values, wanted, 5 * TOLERANCE, TOLERANCE if name == "confidence" else 0.02
                )
                if is_close.mean() < 0.99:
                    raise OvnniError(
                        f"The graph of {method} gives another {name} in {runtime} than "
                        "the model does, so it was not written."
                    )
