"""ConfidNet (Corbiere et al. 2019, arXiv 1910.04851). Its head is a child of the classifier."""

from dataclasses import replace

from torch import Tensor

from ovnni.core.member import Architecture, Member, Objective, Recipe
from ovnni.core.prediction import Scores, resize_maps
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.networks.network import Network

MAX_EPOCHS = 30


class ConfidNetRule(Rule, saved_as="confidnet"):
    """The confidence is the head's estimate of the true class's softmax probability."""

    def __init__(self, classifier: Network, head: Network) -> None:
        super().__init__()
        self.classifier, self.head = classifier, head

    def forward(self, inputs: Tensor) -> Scores:
        logits, features, *_ = self.classifier.outputs(inputs)
        log_odds = self.head.body(features)
        return Scores(logits.log_softmax(1), resize_maps(log_odds, logits.shape[2:])[:, 0])


@register("confidnet")
class ConfidNet(Method):
    def members(self, setup: Setup) -> list[Member]:
        classifier, base = setup.all_vs_all(), setup.recipe
        recipe = Recipe(
            min(classifier.epochs, MAX_EPOCHS),
            base.batch_size,
            learning_rate=1e-4,
            schedule="constant",
            precision=base.precision,
            augmentation=base.augmentation,
            callbacks=base.callbacks,
        )
        heads = self.adjusted(
            replace(setup, architecture=Architecture("confidence_head"), recipe=recipe)
        )
        shape = classifier.feature_shape[:1] if setup.trunk else classifier.feature_shape
        head = heads.member(
            "ConfidNet head", Objective("confidence"), 1, parent=classifier, input_shape=shape
        )
        return [classifier, head]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return ConfidNetRule(*networks)
