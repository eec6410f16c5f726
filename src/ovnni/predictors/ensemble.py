"""The largest mean softmax probability."""

from collections.abc import Iterable

from torch import Tensor, nn

from ovnni.prediction import Scores
from ovnni.predictors.rule import Rule, log_mean_softmax, softmax_scores


class Ensemble(Rule):
    """Lakshminarayanan et al. 2017. Of one network, it is MCP (Hendrycks and Gimpel 2017)."""

    is_softmax = True

    def __init__(self, networks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, inputs: Tensor) -> Scores:
        logits = (network(inputs) for network in self.networks)
        return softmax_scores(log_mean_softmax(logits, len(self.networks)))
