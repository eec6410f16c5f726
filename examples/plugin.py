"""A method, an architecture and a data set from outside the package.

From the folder above this one:

    PYTHONPATH=examples ovnni train --config-dir examples/conf +experiment=stripes
"""

import torch
from torch import Tensor, nn

import ovnni
from ovnni import Corpus, Method, Network, Reader, Rule, Scores, Setup, with_confidence_map


class MarginRule(Rule):
    """The certainty is the gap between the two largest logits."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Scores:
        logits = self.network(inputs)
        best = logits.topk(2, dim=1).values
        return Scores(logits.log_softmax(1), best[:, 0] - best[:, 1])


class Margin(Method):
    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return with_confidence_map(MarginRule(networks[0]), reader)


def two_layers(outputs: int, width: int = 32) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.GELU(), nn.Linear(width, outputs))


def stripes(count: int = 400) -> Corpus:
    draws = torch.Generator().manual_seed(0)
    rows = (torch.arange(8) % 2).float()[:, None].expand(8, 8)
    patterns = [rows, rows.T, 1 - rows, (rows + rows.T) % 2]
    samples = [
        (0.4 * patterns[index % 4] + 0.6 * torch.rand(1, 8, 8, generator=draws), index % 4)
        for index in range(count)
    ]
    return ovnni.from_datasets(
        samples, ["odd rows", "columns", "even rows", "checks"], name="stripes"
    )
