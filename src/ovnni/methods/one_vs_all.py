"""OVNNI, its one-vs-all half, and cheaper ways to get one-vs-all members."""

from dataclasses import dataclass

from ovnni.errors import check_choice
from ovnni.member import Member
from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors import ovnni
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader


@dataclass(frozen=True, kw_only=True)
class OneVsAll(Method):
    start: str = "scratch"
    """`scratch` as in the paper, `warm` from the all-vs-all weights, or `heads` on its features."""
    joint: bool = False
    """One network with an output for each class."""

    def __post_init__(self) -> None:
        check_choice("start of one-vs-all members", self.start, ["scratch", "warm", "heads"])

    def members(self, setup: Setup) -> list[Member]:
        parent = setup.all_vs_all() if self.start == "warm" else None
        own = self.own(setup.on_features() if self.start == "heads" else setup)
        return own.one_vs_all(joint=self.joint, parent=parent)

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return ovnni.OneVsAll(networks)


@dataclass(frozen=True, kw_only=True)
class Ovnni(OneVsAll):
    size: int = 1
    """Of the all-vs-all factor."""

    def members(self, setup: Setup) -> list[Member]:
        all_vs_all = self.own(setup) if self.start == "scratch" else setup
        return [*all_vs_all.ensemble(self.size), *super().members(setup)]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return ovnni.Ovnni(networks[: self.size], networks[self.size :])


@dataclass(frozen=True, kw_only=True)
class SineOvnni(Ovnni):
    """Both papers: OVNNI over sine members."""

    def own(self, setup: Setup) -> Setup:
        return super().own(setup.with_large_init("sine"))
