"""Scores that read the size of the logits, which the softmax discards."""

from torch import Tensor, nn

from ovnni.prediction import Scores
from ovnni.predictors.rule import Rule


class MaxLogit(Rule):
    """Hendrycks et al. 2022, arXiv 1911.11132."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Scores:
        logits = self.network(inputs)
        return Scores(logits.log_softmax(1), self.reduce(logits))

    def reduce(self, logits: Tensor) -> Tensor:
        return logits.amax(1)


class Energy(MaxLogit):
    """Minus the free energy (Liu et al. 2020, arXiv 2010.03759)."""

    def reduce(self, logits: Tensor) -> Tensor:
        return logits.logsumexp(1)
