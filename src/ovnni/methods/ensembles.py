"""The softmax of one network, and of ensembles."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import log

from torch import Tensor, nn

from ovnni.core.errors import check_choice, check_number
from ovnni.core.member import Member
from ovnni.core.prediction import Scores
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.methods.rule import log_add, log_mean_softmax, softmax_scores
from ovnni.networks.network import Network

FLOOR = 1e-4
"""Below this many nats, float32 rounding would decide the ranking."""


class EnsembleRule(Rule, saved_as="ensemble"):
    """Lakshminarayanan et al. 2017. Of one network, it is MCP (Hendrycks and Gimpel 2017)."""

    is_softmax = True

    def __init__(self, networks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, inputs: Tensor) -> Scores:
        logits = (network(inputs) for network in self.networks)
        return softmax_scores(log_mean_softmax(logits, len(self.networks)))


def entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(1)


class EntropyRule(Rule, saved_as="entropy"):
    """The certainty is -log of H(mean p), or for `mutual_information` of that less mean H(p)."""

    needs_confidence_map = True

    def __init__(self, networks: Iterable[nn.Module], mutual_information: bool) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.mutual_information = mutual_information

    def forward(self, inputs: Tensor) -> Scores:
        members = (network(inputs).log_softmax(1) for network in self.networks)
        log_sum = next(members)
        summed_entropies = entropy(log_sum)
        for log_probabilities in members:
            log_sum = log_add(log_sum, log_probabilities)
            summed_entropies = summed_entropies + entropy(log_probabilities)
        log_mean = log_sum - log(len(self.networks))
        nats = entropy(log_mean)
        if self.mutual_information:
            nats = nats - summed_entropies / len(self.networks)
        return Scores(log_mean, -(nats.clamp(min=0) + FLOOR).log())


@register("mcp")
class Mcp(Method):
    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return EnsembleRule(networks)


@register("ensemble_heads", heads=True)
@register("mutual_information", score="mutual_information")
@register("entropy", score="entropy")
@register("adversarial_ensemble", recipe={"adversarial": 0.01})
@register("deep_ensemble")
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
        return self.adjusted(setup.on_features() if self.heads else setup).ensemble(self.size)

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        if self.score == "probability":
            return EnsembleRule(networks)
        return EntropyRule(networks, self.score == "mutual_information")
