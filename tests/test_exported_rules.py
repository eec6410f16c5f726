"""Every kind of rule through ONNX."""

import re

import pytest

import ovnni
from exporting import assert_onnx_agrees
from ovnni.methods import METHODS


def rule_kinds(model):
    """What a saved model's graph is made of. Methods that differ only in weights share it."""
    text = (model / "model.json").read_text()
    return tuple(
        sorted(set(re.findall(r'"(?:rule|activation)": "(.*)"|"mutual_information": true', text)))
    )


@pytest.mark.parametrize(
    "run",
    [
        pytest.param("image_run", marks=pytest.mark.xdist_group("runs")),
        pytest.param("small_pixel_run", marks=pytest.mark.xdist_group("trunk")),
    ],
)
def test_onnx_runtime_agrees_for_every_kind_of_rule(run, request, tmp_path, subtests):
    models = sorted((request.getfixturevalue(run).out / "models").iterdir())
    is_for_images = run == "image_run"
    kinds = {}
    for model in models:
        # A detector's formula sees only rows, so for pixels one of each way to get them will do.
        reads = None if is_for_images else getattr(METHODS[model.name], "reads", None)
        kinds[reads or rule_kinds(model)] = model
    for model in kinds.values():
        with subtests.test(model.name):
            rules = ovnni.load(model, allow_imports=True).modules()
            if any(getattr(rule, "why_not_exportable", "") for rule in rules):
                assert model.name in ("odin", "mc_dropout")
            else:
                # An image's sides never reach a classifier's rule.
                is_fixed = is_for_images and model.name != "kernel_ovnni"
                assert_onnx_agrees(model, tmp_path, *["--fixed-size"] * is_fixed)
