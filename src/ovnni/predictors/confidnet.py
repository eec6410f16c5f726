"""ConfidNet (Corbiere et al. 2019, arXiv 1910.04851)."""

from torch import Tensor

from ovnni.networks.network import Network
from ovnni.prediction import Scores, resize_maps
from ovnni.predictors.rule import Rule


class ConfidNet(Rule):
    """The confidence is the head's estimate of the true class's softmax probability."""

    def __init__(self, classifier: Network, head: Network) -> None:
        super().__init__()
        self.classifier, self.head = classifier, head

    def forward(self, inputs: Tensor) -> Scores:
        log_odds = self.head.body(self.classifier.features(inputs))
        logits = self.classifier(inputs)
        return Scores(logits.log_softmax(1), resize_maps(log_odds, logits.shape[2:])[:, 0])
