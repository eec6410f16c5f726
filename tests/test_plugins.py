"""Methods and networks from outside the package are saved as they were evaluated."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

import fake_data
import ovnni
from ovnni.data.formats import digits

pytestmark = pytest.mark.usefixtures("without_curves")


class CentredRule(ovnni.Rule):
    def __init__(self, network):
        super().__init__()
        self.network, self.table = network, {"shift": 0}
        self.register_buffer("centre", torch.zeros(0), persistent=False)

    def forward(self, inputs):
        logits, features, *_ = self.network.outputs(inputs)
        distance = (features - self.centre).norm(dim=1) * self.gain + self.table["shift"]
        return ovnni.Scores(logits.log_softmax(1), -distance)


class Centred(ovnni.Method):
    def rule(self, networks, setup, reader):
        rule = CentredRule(networks[0])
        rule.centre, rule.gain = reader.rows(networks[0]).features.mean(0), 3.0
        return rule


class Hidden(Centred):
    def rule(self, networks, setup, reader):
        rule = super().rule(networks, setup, reader)
        rule.table["shift"] = 5
        return rule


class NearestMean(ovnni.Detector):
    def fit(self, train):
        return {"mean": train.features.mean(0)}

    @staticmethod
    def certainty(logits, features, mean):
        return -(features - mean).norm(dim=1)


def compare(method):
    options = {"network": ovnni.Architecture("mlp"), "recipe": ovnni.Recipe(1), "verbose": False}
    return ovnni.compare(digits.load(), {"mine": method}, out="run", **options)


@pytest.mark.parametrize("method", [Centred(), NearestMean()])
def test_what_a_plugin_fits_is_saved(method):
    comparison = compare(method)
    unknown = comparison.predictor("mine")(digits.load().train.images).unknown
    assert 1 - float(unknown.float().mean()) == pytest.approx(0.95, abs=0.05)
    assert comparison.value("mine", "known_kept") == pytest.approx(0.95, abs=0.05)
    with pytest.raises(ovnni.OvnniError, match="needs the code 'test_plugins:"):
        ovnni.load("run/models/mine")


def test_a_rule_that_would_lose_something_in_saving_is_refused():
    with pytest.raises(ovnni.OvnniError, match="would answer differently once saved"):
        compare(Hidden())


class Wrapped(nn.Conv2d):
    def __init__(self, outputs):
        super().__init__(3, outputs, 1)

    def forward(self, inputs):
        return {"out": super().forward(inputs)}


def torchvision_segmenter(outputs):
    return lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=outputs)


@pytest.mark.parametrize(("network", "epochs"), [(Wrapped, 30), (torchvision_segmenter, 1)])
def test_a_network_may_return_a_dictionary(network, epochs):
    scenes = [fake_data.scene(index, [0, 1]) for index in range(8)]
    samples = [(torch.tensor(image).permute(2, 0, 1), mask) for image, mask in scenes]
    comparison = ovnni.compare(
        ovnni.from_datasets(samples, ["red", "green"]),
        ["mcp", "knn"],
        network=network,
        recipe=ovnni.Recipe(epochs, 2, learning_rate=0.1 if network is Wrapped else 1e-3),
        out="run",
        verbose=False,
    )
    label = comparison.predictor("knn")(samples[0][0][None]).label[0]
    assert label.shape == scenes[0][1].shape
    assert network is not Wrapped or np.mean(label.numpy() == scenes[0][1]) > 0.9
