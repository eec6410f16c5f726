"""Every kind of rule through ONNX."""

import re

import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim

import ovnni
from exporting import assert_onnx_agrees, assert_same_answers, batches
from ovnni.methods import METHODS
from ovnni.model.backends.graphs import traced
from ovnni.model.backends.openvino import FLOAT32, openvino
from ovnni.model.export import OUTPUTS

OF_A_RULE = ("log_scores", "certainty", "confidence")
"""The steps from these to a prediction are the same for all rules, so the graph leaves them out."""
RUNS = [
    pytest.param("image_run", marks=pytest.mark.xdist_group("runs")),
    pytest.param("small_pixel_run", marks=pytest.mark.xdist_group("trunk")),
]


def rule_kinds(model):
    """What a saved model's graph is made of. Methods that differ only in weights share it."""
    text = (model / "model.json").read_text()
    return tuple(
        sorted(set(re.findall(r'"(?:rule|activation)": "(.*)"|"mutual_information": true', text)))
    )


class AllRules(ovnni.Rule):
    def __init__(self, rules):
        super().__init__()
        self.rules = nn.ModuleList(rules)

    def forward(self, inputs):
        return [rule(inputs) for rule in self.rules]


class AllModels(nn.Module):
    """Tracing takes most of an export, so the images are prepared once, and go through a network
    that several models hold only once."""

    def __init__(self, models):
        super().__init__()
        self.models, networks = nn.ModuleList(model.module for model in models), {}
        for parent in list(self.modules()):
            for name, child in parent.named_children():
                if isinstance(child, ovnni.Network):
                    weights = [tensor.numpy().tobytes() for tensor in child.state_dict().values()]
                    setattr(parent, name, networks.setdefault((child.name, *weights), child))
        self.joined = ovnni.Predictor(
            AllRules(model.rule for model in models), models[0].preprocessing, 0
        )

    def forward(self, images):
        outputs = []
        for model, scores in zip(self.models, self.joined.scores(images), strict=True):
            outputs += [*scores, model.rule.confidence(scores.certainty)]
        return outputs


def outputs_of_one_graph(folders, is_fixed):
    """Yields a batch of images and each model's outputs for it, in both runtimes."""
    models = [ovnni.load(folder, allow_imports=True) for folder in folders]
    height, width = size = models[0].preprocessing.size
    free = {0: Dim("batch")} if is_fixed else {0: Dim("batch"), 2: Dim("height"), 3: Dim("width")}
    example = torch.zeros(2, 3, *(size if is_fixed else (height + 3, width + 5)), dtype=torch.uint8)
    names = [f"{folder.name}.{name}" for folder in folders for name in OF_A_RULE]
    graph = traced(AllModels(models), example, ["images", *names], "A rule", dynamic_shapes=[free])
    graph.save("all.onnx")
    session = onnxruntime.InferenceSession("all.onnx")
    compiled = openvino().Core().compile_model("all.onnx", "CPU", FLOAT32)
    for images in batches(size, is_fixed=is_fixed):
        pixels = {"images": images.numpy()}
        for outputs in (session.run(None, pixels), list(compiled(pixels).values())):
            yield images, dict(zip(names, outputs, strict=True))


@pytest.mark.parametrize("run", RUNS)
def test_onnx_runtime_agrees_for_every_kind_of_rule(run, request, subtests):
    models = sorted((request.getfixturevalue(run).out / "models").iterdir())
    is_for_images = run == "image_run"
    kinds = {}
    for model in models:
        # A detector's formula sees only rows, so for pixels one of each way to get them will do.
        reads = None if is_for_images else getattr(METHODS[model.name], "reads", None)
        kinds[reads or rule_kinds(model)] = model
    exportable = {}
    for folder in kinds.values():
        model = ovnni.load(folder, allow_imports=True)
        if any(getattr(rule, "why_not_exportable", "") for rule in model.rule.modules()):
            assert folder.name in ("odin", "mc_dropout")
        else:
            exportable[folder] = model
    # An image's sides never reach a classifier's rule.
    results = list(outputs_of_one_graph(exportable, is_fixed=is_for_images))
    for folder, model in exportable.items():
        with subtests.test(folder.name):
            for images, outputs in results:
                *scores, confidence = (
                    torch.tensor(outputs[f"{folder.name}.{name}"]) for name in OF_A_RULE
                )
                expected = model.rule.confidence(model.module.scores(images).certainty)
                torch.testing.assert_close(confidence, expected, rtol=0, atol=5e-4)
                prediction = model.module.finish(ovnni.Scores(*scores), images.shape[2:])
                answers = [getattr(prediction, name).detach().numpy() for name in OUTPUTS]
                assert_same_answers(answers, model, images)


@pytest.mark.parametrize("run", RUNS)
def test_the_command_exports_the_recommended_model_for_any_size(run, request, tmp_path):
    assert_onnx_agrees(request.getfixturevalue(run).out / "models/kernel_ovnni", tmp_path)
