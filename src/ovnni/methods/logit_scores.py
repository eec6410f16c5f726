"""Max-logit and energy, on the all-vs-all member."""

from ovnni.methods.confidence_maps import with_confidence_map
from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors import logit_scores
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader


class MaxLogit(Method):
    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return with_confidence_map(logit_scores.MaxLogit(networks[0]), reader)


class Energy(Method):
    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return with_confidence_map(logit_scores.Energy(networks[0]), reader)
