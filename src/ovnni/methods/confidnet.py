"""ConfidNet's head is a child member of the all-vs-all network."""

from dataclasses import replace

from ovnni.member import Architecture, Member, Objective, Recipe
from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors import confidnet
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader

MAX_EPOCHS = 30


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
        )
        own = self.own(replace(setup, architecture=Architecture("confidence_head"), recipe=recipe))
        shape = classifier.feature_shape[:1] if setup.trunk else classifier.feature_shape
        head = own.member(
            "ConfidNet head", Objective("confidence"), 1, parent=classifier, input_shape=shape
        )
        return [classifier, head]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return confidnet.ConfidNet(*networks)
