"""MCP, and ensembles of ReLU or sine members."""

from dataclasses import dataclass

from ovnni.errors import check_choice, check_number
from ovnni.member import Member
from ovnni.methods.confidence_maps import with_confidence_map
from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors.disagreement import Entropy
from ovnni.predictors.ensemble import Ensemble
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader


class Mcp(Method):
    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return Ensemble(networks)


@dataclass(frozen=True, kw_only=True)
class DeepEnsemble(Method):
    size: int | None = None
    """N + 1 by default, as many networks as OVNNI."""
    score: str = "probability"
    heads: bool = False
    """The members are heads on the all-vs-all network's features."""

    def __post_init__(self) -> None:
        check_choice("ensemble score", self.score, ["probability", "entropy", "mutual_information"])
        if self.size is not None:
            check_number("An ensemble's size", self.size, minimum=1, whole=True)

    def members(self, setup: Setup) -> list[Member]:
        return self.own(setup.on_features() if self.heads else setup).ensemble(self.size)

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        if self.score == "probability":
            return Ensemble(networks)
        return with_confidence_map(Entropy(networks, self.score == "mutual_information"), reader)


@dataclass(frozen=True, kw_only=True)
class SineEnsemble(DeepEnsemble):
    """Maennel 2019: large initial weights, and `activation` in the last hidden layer."""

    activation: str = "sine"

    def own(self, setup: Setup) -> Setup:
        return super().own(setup.with_large_init(self.activation))
