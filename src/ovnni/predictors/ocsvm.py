"""A one-class SVM on the logits (Scholkopf et al. 2000)."""

from torch import Tensor, nn

from ovnni.prediction import Scores
from ovnni.predictors.rule import Rule


class OneClassSvm(Rule):
    """The certainty is log sum_i a_i exp(-gamma |logits - support_i|^2). It rises with the SVM's
    decision function, and does not flatten out far from the data."""

    support: Tensor
    coefficients: Tensor

    def __init__(
        self, network: nn.Module, support: Tensor, coefficients: Tensor, gamma: float
    ) -> None:
        super().__init__()
        self.network, self.gamma = network, gamma
        self.register_buffer("support", support)
        self.register_buffer("coefficients", coefficients)

    def forward(self, inputs: Tensor) -> Scores:
        logits = self.network(inputs)
        distances = (
            logits.square().sum(1, True)
            - 2 * logits @ self.support.T
            + self.support.square().sum(1)
        )
        density = (self.coefficients.log() - self.gamma * distances).logsumexp(1)
        return Scores(logits.log_softmax(1), density)
