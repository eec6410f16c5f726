"""ONNX export, with resizing, normalisation and the threshold inside the graph."""

import json
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim

from ovnni.errors import OvnniError
from ovnni.predictors.predictor import Predictor
from ovnni.predictors.rule import Rule

OUTPUTS = ("label", "confidence", "unknown")


class _Graph(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        prediction = self.predictor(images)
        return tuple(getattr(prediction, name) for name in OUTPUTS)


def export_onnx(predictor: Predictor, path: Path) -> None:
    """The input `images` is uint8 (batch, C, height, width), and all three of those are free."""
    for rule in predictor.modules():
        if isinstance(rule, Rule) and rule.why_not_exportable:
            raise OvnniError(f"{predictor.method} cannot be exported: {rule.why_not_exportable}.")
    channels, height, width = predictor.preprocessing.shape
    example = torch.zeros(2, channels, height + 3, width + 5, dtype=torch.uint8)
    free = {0: Dim("batch"), 2: Dim("height"), 3: Dim("width")}
    try:
        program = torch.onnx.export(
            _Graph(predictor).eval(),
            (example,),
            input_names=["images"],
            output_names=OUTPUTS,
            dynamic_shapes=[free],
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OvnniError(f"{predictor.method} cannot be exported: {cause}") from error
    assert program
    program.model.metadata_props["classes"] = json.dumps(predictor.classes)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        program.save(Path(scratch, path.name))
        for written in Path(scratch).iterdir():  # Past 2 GB, the weights are a second file.
            written.replace(path.with_name(written.name))
