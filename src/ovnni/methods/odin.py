"""ODIN (Liang et al. 2018, arXiv 1706.02690)."""

from dataclasses import dataclass
from math import log

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.prediction import Scores
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.methods.rule import argmax_classes
from ovnni.networks.network import Network


class OdinRule(Rule, saved_as="odin"):
    """Moves the input by `step` (C, 1, 1) toward its predicted class. The confidence is the largest
    softmax of the new logits / T, and the prediction is the unmoved input's."""

    why_not_exportable = "it needs gradients with respect to the image, which ONNX does not compute"
    reads_pixels = True
    step: Tensor

    def __init__(self, network: Network, temperature: float, step: Tensor) -> None:
        super().__init__()
        self.network, self.temperature = network, temperature
        self.register_buffer("step", step)
        self.others = network.blueprint.outputs - 1

    def forward(self, inputs: Tensor) -> Scores:
        with torch.inference_mode(False), torch.enable_grad():
            inputs = inputs.detach().clone().requires_grad_()
            logits = self.network(inputs)
            predicted = argmax_classes(logits)[:, 0]
            loss = F.cross_entropy(logits / self.temperature, predicted, reduction="sum")
            (gradient,) = torch.autograd.grad(loss, inputs)
        moved = self.network(inputs.detach() - self.step * gradient.sign())
        # The confidence is close to 1 / K. This is its log-odds less that offset, times T.
        gaps = (moved - moved.amax(1, keepdim=True)) / self.temperature
        near = (gaps.expm1().sum(1) / self.others).log1p()
        far = gaps.scatter(1, argmax_classes(moved), -1e30).logsumexp(1) - log(self.others)
        certainty = -self.temperature * torch.where(far > -1, near, far)
        return Scores(logits.detach().log_softmax(1), certainty)

    def confidence(self, certainty: Tensor) -> Tensor:
        return (certainty / self.temperature - log(self.others)).sigmoid()


@register("odin")
@dataclass(frozen=True, kw_only=True)
class Odin(Method):
    temperature: float = 1000
    epsilon: float = 0.0014
    """On a 0-to-1 pixel scale."""

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        step = self.epsilon / torch.tensor(reader.preprocessing.deviation)
        return OdinRule(networks[0], self.temperature, step[:, None, None])
