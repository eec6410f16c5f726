import importlib
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import fake_data
import ovnni
from ovnni.devices.hardware import Hardware
from ovnni.report.page import find_runs, seed_groups
from running import ROOT, assert_results_follow_from_the_records, train
from running import ovnni as command

pytestmark = pytest.mark.usefixtures("without_curves")

EXAMPLES = ROOT / "examples"


def test_the_example_with_an_own_network_runs_quietly_without_hydra():
    program = (
        "import runpy, sys;"
        f"runpy.run_path({str(EXAMPLES / 'own_network.py')!r}, run_name='__main__');"
        "assert 'hydra' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (printed.returncode, printed.stderr) == (0, "")
    assert printed.stdout.splitlines()[-1].startswith("0 1 2 3 4")


def test_a_trained_network_is_the_all_vs_all_member_and_stays_untouched():
    example = runpy.run_path(str(EXAMPLES / "trained_network.py"))
    network, images = example["network"], example["images"][:50]
    torch.testing.assert_close(
        example["comparison"].predictor("mcp")(images).log_scores, network(images).log_softmax(1)
    )
    assert example["comparison"].value("fast_ovnni", "auroc", "others") > 0.9

    network.insert(2, nn.BatchNorm1d(64)).train()
    before = {name: value.clone() for name, value in network.state_dict().items()}
    again = ovnni.compare(
        example["data"], ["mcp", "confidnet"], trained=network, out="again", verbose=False
    )
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert network.training
    assert all(parameter.requires_grad for parameter in network.parameters())
    assert again.record.members[0]["key"] != example["comparison"].record.members[0]["key"]
    with pytest.raises(ovnni.OvnniError, match="needs a network factory"):
        ovnni.compare(example["data"], ["ovnni"], trained=network, out="again")


def test_a_method_an_architecture_and_a_data_set_from_outside(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    run = train(tmp_path, "+experiment=stripes", "--config-dir", EXAMPLES / "conf")
    assert run.results["margin", "", "accuracy"] > 0.9
    assert ("margin", "held_out", "auroc") in run.results
    assert_results_follow_from_the_records(run, "margin")
    fake_data.write_images(tmp_path / "new", "red", 2)
    arguments = "predict", run.out / "models/margin", "new", "--out", "out"
    assert "--allow-imports" in command(*arguments).text
    assert command(*arguments, "--allow-imports").status == 0


def test_a_dataset_of_masks_and_a_failing_member_that_costs_the_others_nothing(tmp_path):
    class FailsAsOneVsAll(nn.Conv2d):
        def __init__(self, outputs):
            super().__init__(3, outputs, 1)

        def forward(self, inputs):
            if self.training and self.out_channels == 1:
                raise RuntimeError("out of memory")
            return super().forward(inputs)

    scenes = [fake_data.scene(index, [0, 1, 255]) for index in range(8)]
    samples = [(torch.tensor(image).permute(2, 0, 1), mask) for image, mask in scenes]
    options = {
        "network": FailsAsOneVsAll,
        "recipe": ovnni.Recipe(30, 2, learning_rate=0.1),
        "out": "run",
    }
    data = ovnni.from_datasets(samples, ["red", "green"])
    with pytest.raises(ovnni.OvnniError, match="red vs rest: RuntimeError: out of memory"):
        ovnni.compare(data, ["ovnni"], hardware=Hardware(workers=1), **options)
    assert len(list((tmp_path / "store/members").iterdir())) == 1
    assert ovnni.compare(data, ["mcp"], **options).value("mcp", "miou") > 0.9


def test_a_label_that_no_class_has_is_named():
    with pytest.raises(ovnni.OvnniError, match="item 1 of the training data has the label 2"):
        ovnni.from_datasets([(torch.zeros(1, 2, 2), 0), (torch.zeros(1, 2, 2), 2)], ["a", "b"])


def test_a_member_that_scores_nan_is_named():
    class NanOnBrightImages(nn.Linear):
        def forward(self, inputs):
            return super().forward((0.5 - inputs.flatten(1)).sqrt())

    samples = [(torch.full((1, 1, 1), index / 100), index % 2) for index in range(40)]
    data = ovnni.from_datasets(samples, ["a", "b"], outliers={"bright": [torch.ones(1, 1, 1)]})
    with pytest.raises(ovnni.OvnniError, match="the member 'your network' gives NaN"):
        ovnni.compare(data, ["mcp"], trained=NanOnBrightImages(1, 2), out="run")


def test_labels_and_images_that_would_be_misread_are_refused():
    grey = torch.zeros(1, 2, 2)
    for label in (torch.tensor([[0, 1 / 255], [0, 1]]), torch.tensor([0, 1])):
        with pytest.raises(ovnni.OvnniError, match="must be a class index"):
            ovnni.from_datasets([(grey, label)], ["a", "b"])
    samples = [(grey + index, index % 2) for index in range(10)]
    with pytest.raises(ovnni.OvnniError, match="1 channel"):
        ovnni.compare(
            ovnni.from_datasets(samples, ["a", "b"], outliers={"x": [torch.ones(3, 2, 2)]}),
            out="run",
        )


def test_partials_differ_in_key_and_report_and_load_by_import(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    plugin = importlib.import_module("plugin")
    for width in (4, 8):
        network = partial(plugin.two_layers, width=width)
        ovnni.compare(plugin.stripes(40), ["mcp"], network=network, out=f"runs/{width}")
    assert len(seed_groups(find_runs([Path("runs")]))) == 2
    assert (
        ovnni.load("runs/8/models/mcp", allow_imports=True).rule.networks[0].body[1].out_features
        == 8
    )
