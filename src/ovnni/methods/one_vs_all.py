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


class Ovnni(OneVsAll):
    def members(self, setup: Setup) -> list[Member]:
        all_vs_all = (self.own(setup) if self.start == "scratch" else setup).all_vs_all()
        return [all_vs_all, *super().members(setup)]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return ovnni.Ovnni(networks[:1], networks[1:])


@dataclass(frozen=True, kw_only=True)
class SineOvnni(Method):
    """Both papers: OVNNI whose all-vs-all factor is a sine ensemble. `architecture` and `recipe`
    apply to the sine members; the others are OVNNI's own, and shared with it."""

    size: int = 5
    sine_one_vs_all: bool = False
    """Sine members for the one-vs-all factor too, which on MNIST caught fewer outliers."""

    def members(self, setup: Setup) -> list[Member]:
        sine = self.own(setup.with_large_init("sine"))
        return [*sine.ensemble(self.size), *(sine if self.sine_one_vs_all else setup).one_vs_all()]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return ovnni.Ovnni(networks[: self.size], networks[self.size :])
