"""MC dropout, on the all-vs-all member if that has dropout and on its own network if not."""

from dataclasses import dataclass

import torch

from ovnni.member import Member
from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.factory import build, completed
from ovnni.networks.network import Network
from ovnni.predictors import mc_dropout
from ovnni.predictors.rule import Rule
from ovnni.seeds import seeded
from ovnni.training.reader import Reader


@dataclass(frozen=True, kw_only=True)
class McDropout(Method):
    samples: int | None = None
    """N + 1 by default."""
    rate: float = 0.2
    """For an architecture whose `dropout` option is 0."""

    def members(self, setup: Setup) -> list[Member]:
        setup = self.own(setup)
        if setup.architecture and completed(setup.architecture).options.get("dropout") == 0:
            setup = setup.changed({"dropout": self.rate})
        member = setup.all_vs_all()
        with seeded(), torch.no_grad():  # A network without dropout fails now, not once trained.
            trial = Network(member.name, member.blueprint, build(member.blueprint)).eval()
            mc_dropout.McDropout(trial, 1, 0)(torch.zeros(1, *member.blueprint.input_shape))
        return [member]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return mc_dropout.McDropout(networks[0], self.samples or setup.classes + 1, setup.seed)
