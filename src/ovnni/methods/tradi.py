"""TRADI (Franchi et al. 2020, arXiv 1912.11316): an ensemble sampled from one training run."""

from dataclasses import dataclass
from math import pi, sqrt

import torch
from torch import Generator, Tensor

from ovnni.core.errors import check_number
from ovnni.core.member import Member
from ovnni.core.seeds import generator
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.methods.sampled import sampled_ensemble
from ovnni.networks.network import Network

RANDOM_FEATURES = 10


def sample_weight(weight: Tensor, mean: Tensor, variance: Tensor, draws: Generator) -> Tensor:
    """Random Fourier features of the weights make the noise of similar weights correlated."""
    amplitudes, frequencies = torch.randn(2, RANDOM_FEATURES, generator=draws)
    phases = 2 * pi * torch.rand(*weight.shape, 1, generator=draws)
    noise = torch.cos(weight[..., None] * frequencies + phases) @ amplitudes
    return mean + variance.sqrt() * sqrt(2 / RANDOM_FEATURES) * noise


@register("tradi")
@dataclass(frozen=True, kw_only=True)
class Tradi(Method):
    samples: int | None = None
    """N + 1 by default."""
    spread: float = 1
    """Multiplies the tracked deviations, which shrink to little as a learning rate is annealed."""

    def __post_init__(self) -> None:
        check_number("spread", self.spread)

    def members(self, setup: Setup) -> list[Member]:
        return [self.adjusted(setup).changed(recipe={"track_weights": True}).all_vs_all()]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        trained, draws = networks[0], generator("tradi", setup.seed)
        tracked = reader.stored(self.members(setup)[0]).part("tracker")

        def draw() -> dict[str, Tensor]:
            weights = {}
            for name, weight in trained.body.named_parameters():
                if (mean := tracked.get(f"mean.{name}")) is not None:
                    variance = self.spread**2 * tracked[f"variance.{name}"]
                    weights[name] = sample_weight(weight.cpu(), mean, variance, draws)
            return weights

        count = self.samples or setup.classes + 1
        return sampled_ensemble(trained, draw, count, setup, reader, draws)
