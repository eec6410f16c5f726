"""Sine networks (Maennel 2019), and OVNNI with them."""

from dataclasses import dataclass
from typing import Any

from ovnni.core.member import Member, with_activation_target
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.methods.ensembles import DeepEnsemble
from ovnni.methods.ovnni import OvnniRule
from ovnni.networks.network import Network


@register("bump_ensemble", activation="bump")
@register("tanh_ensemble", activation="tanh")
@register("large_init_ensemble", activation="relu")
@register("sine_ensemble")
@dataclass(frozen=True, kw_only=True)
class SineEnsemble(DeepEnsemble):
    """Large initial weights, and `activation` in the last hidden layer."""

    activation: Any = "sine"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(with_activation_target(vars(self)))

    def adjusted(self, setup: Setup) -> Setup:
        return super().adjusted(setup.with_large_init(self.activation))


@register("sine_ovnni")
@dataclass(frozen=True, kw_only=True)
class SineOvnni(Method):
    """Both papers: OVNNI whose all-vs-all factor is a sine ensemble. `architecture` and `recipe`
    apply to the sine members; the others are OVNNI's own, and shared with it."""

    size: int = 5
    sine_one_vs_all: bool = False
    """Sine members for the one-vs-all factor too, which on MNIST caught fewer outliers."""

    def members(self, setup: Setup) -> list[Member]:
        sine = self.adjusted(setup.with_large_init("sine"))
        return [*sine.ensemble(self.size), *(sine if self.sine_one_vs_all else setup).one_vs_all()]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return OvnniRule(networks[: self.size], networks[self.size :])
