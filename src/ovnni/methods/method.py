"""The contract of a method."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ovnni.member import Member
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader


@dataclass(frozen=True, kw_only=True)
class Method:
    """Declares the members that it needs, and builds a rule from them once they are trained.
    As it stands, `members` asks for the all-vs-all network that most methods share."""

    architecture: Mapping[str, Any] = field(default_factory=dict)
    """Options of the architecture that differ for this method's members."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """Settings of the recipe that differ for this method's members."""

    def own(self, setup: Setup) -> Setup:
        return setup.changed(self.architecture, self.recipe)

    def members(self, setup: Setup) -> list[Member]:
        return [self.own(setup).all_vs_all()]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        """`networks` are the trained `members`. Fit only on the training and validation splits."""
        raise NotImplementedError
