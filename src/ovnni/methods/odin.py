"""ODIN, with its paper's usual settings and no tuning on outliers."""

from dataclasses import dataclass

import torch

from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors import odin
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader


@dataclass(frozen=True, kw_only=True)
class Odin(Method):
    temperature: float = 1000
    epsilon: float = 0.0014
    """On a 0-to-1 pixel scale."""

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        step = self.epsilon / torch.tensor(setup.benchmark.preprocessing.deviation)
        return odin.Odin(networks[0], self.temperature, step[:, None, None])
