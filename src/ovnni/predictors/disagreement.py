"""An ensemble's entropy, and the part of it that comes from its members' disagreement."""

from collections.abc import Iterable, Iterator

from torch import Tensor, nn

from ovnni.prediction import Scores
from ovnni.predictors.rule import Rule, log_mean_softmax

FLOOR = 1e-4
"""Below this many nats, float32 rounding would decide the ranking."""


def entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(1)


class Entropy(Rule):
    """The certainty is -log of H(mean p), or for `mutual_information` of that less mean H(p)."""

    def __init__(self, networks: Iterable[nn.Module], mutual_information: bool) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.mutual_information = mutual_information

    def forward(self, inputs: Tensor) -> Scores:
        own_entropies: Tensor | float = 0.0

        def all_logits() -> Iterator[Tensor]:
            nonlocal own_entropies
            for network in self.networks:
                logits = network(inputs)
                if self.mutual_information:
                    own_entropies = own_entropies + entropy(logits.log_softmax(1))
                yield logits

        log_mean = log_mean_softmax(all_logits(), len(self.networks))
        nats = entropy(log_mean) - own_entropies / len(self.networks)
        return Scores(log_mean, -(nats.clamp(min=0) + FLOOR).log())
