"""OVNNI and its one-vs-all half (Franchi et al. 2020, arXiv 2006.00954)."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ovnni.core.errors import check_choice
from ovnni.core.member import Member
from ovnni.core.prediction import Scores, resize_maps
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.methods.adjustments import fit_class_levels
from ovnni.methods.rule import argmax_classes, log_add, log_mean_softmax, log_sigmoid, top_and_rest
from ovnni.networks.network import Network


def equation_2(one_vs_all_logits: Tensor, all_vs_all_log_probabilities: Tensor) -> Scores:
    """p_j = sigmoid(one-vs-all logit j) x softmax(all-vs-all logits)_j, not renormalised.
    Both arguments are (B, K, ...). The confidence is the largest p_j."""
    log_scores = log_sigmoid(one_vs_all_logits) + all_vs_all_log_probabilities
    top = argmax_classes(log_scores)
    logit = one_vs_all_logits.gather(1, top)[:, 0]
    log_softmax, log_rest = top_and_rest(all_vs_all_log_probabilities, top)
    # The odds of p = s q are s q / ((1 - s) + s (1 - q)) = q / (exp(-logit) + 1 - q).
    return Scores(log_scores, log_softmax - log_add(-logit, log_rest))


class DistanceRule(Rule):
    """Equation 2 on one-vs-all logits that come from distances, less an `offset`."""

    needs_confidence_map = True
    offset: float

    def take_scale_of(self, final: Rule) -> None:
        assert isinstance(final, DistanceRule)
        self.offset = final.offset

    def with_class_levels(self, scores: Scores, labels: Tensor) -> Rule:
        return fit_class_levels(self, scores, labels) or self


class OneVsAllRule(Rule, saved_as="one_vs_all"):
    """The largest sigmoid. The networks' outputs, joined in order, are the classes."""

    def __init__(self, networks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, inputs: Tensor) -> Scores:
        logits = torch.cat([network(inputs) for network in self.networks], 1)
        return Scores(log_sigmoid(logits), logits.amax(1))


class OvnniRule(Rule, saved_as="ovnni"):
    """The paper has one all-vs-all network. Several are averaged."""

    def __init__(self, all_vs_all: Iterable[nn.Module], one_vs_all: Iterable[nn.Module]) -> None:
        super().__init__()
        self.all_vs_all = nn.ModuleList(all_vs_all)
        self.one_vs_all = nn.ModuleList(one_vs_all)

    def forward(self, inputs: Tensor) -> Scores:
        binary_logits = torch.cat([network(inputs) for network in self.one_vs_all], 1)
        logits = (network(inputs) for network in self.all_vs_all)
        log_probabilities = log_mean_softmax(logits, len(self.all_vs_all))
        finest = max(binary_logits.shape[2:], log_probabilities.shape[2:])
        return equation_2(
            resize_maps(binary_logits, finest), resize_maps(log_probabilities, finest)
        )


@register("ova")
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
        setup = self.adjusted(setup.on_features() if self.start == "heads" else setup)
        return setup.one_vs_all(joint=self.joint, parent=parent)

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return OneVsAllRule(networks)


@register("ovnni_joint", joint=True)
@register("ovnni_warm", start="warm")
@register("ovnni_heads", start="heads")
@register("ovnni")
class Ovnni(OneVsAll):
    def members(self, setup: Setup) -> list[Member]:
        all_vs_all = (self.adjusted(setup) if self.start == "scratch" else setup).all_vs_all()
        return [all_vs_all, *super().members(setup)]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return OvnniRule(networks[:1], networks[1:])
