"""SWAG (Maddox et al. 2019): a Gaussian fitted to the weights that late training passes through.

A sample is mean + sqrt(1 / 2) (sqrt(variance) e1 + V e2 / sqrt(R - 1)), where V holds the last R
deviations from the running mean, and e2 is one draw for the whole network.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil, sqrt

import torch
from torch import Generator, Tensor

from ovnni.core.errors import check_number
from ovnni.core.member import Member, Objective
from ovnni.core.seeds import generator
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.methods.sampled import sampled_ensemble
from ovnni.networks.network import Network


def sample_weights(moments: Mapping[str, Tensor], draws: Generator) -> dict[str, Tensor]:
    names = [key.removeprefix("mean.") for key in moments if key.startswith("mean.")]
    rank = len(moments[f"deviations.{names[0]}"])
    shared, weights = torch.randn(rank, generator=draws) / sqrt(max(1, rank - 1)), {}
    for name in sorted(names):
        mean, variance = moments[f"mean.{name}"], moments[f"variance.{name}"]
        own = variance.sqrt() * torch.randn(mean.shape, generator=draws)
        joint = torch.tensordot(shared, moments[f"deviations.{name}"].float(), 1)
        weights[name] = mean + sqrt(1 / 2) * (own + joint)
    return weights


@register("swag")
@dataclass(frozen=True, kw_only=True)
class Swag(Method):
    samples: int | None = None
    """N + 1 by default."""
    length: float = 0.3
    """The all-vs-all network trains on for this share of its epochs."""
    rate: float = 0.2
    """At this share of its peak learning rate."""
    snapshots: int = 40

    def __post_init__(self) -> None:
        check_number("snapshots", self.snapshots, minimum=2, whole=True)
        for name in ("length", "rate"):
            check_number(name, getattr(self, name), minimum=1e-6)

    def members(self, setup: Setup) -> list[Member]:
        setup = self.adjusted(setup)
        parent = setup.all_vs_all()
        recipe = replace(
            setup.recipe,
            epochs=ceil(self.length * parent.epochs),
            learning_rate=self.rate * setup.recipe.learning_rate,
            schedule="constant",
            snapshots=self.snapshots,
        )
        late = replace(setup, recipe=recipe)
        return [late.member("SWAG", Objective("all_vs_all"), setup.classes, parent=parent)]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        moments = reader.stored(self.members(setup)[0]).part("tracker")
        draws, count = generator("swag", setup.seed), self.samples or setup.classes + 1
        return sampled_ensemble(
            networks[0], lambda: sample_weights(moments, draws), count, setup, reader, draws
        )
