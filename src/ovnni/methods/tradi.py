"""TRADI (Franchi et al. 2020, arXiv 1912.11316): an ensemble sampled from one training run."""

from copy import deepcopy
from dataclasses import dataclass
from math import pi, sqrt

import torch
from torch import Generator, Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ovnni.member import Member
from ovnni.methods.ensembles import EnsembleRule
from ovnni.methods.method import Method, register
from ovnni.methods.reader import Reader
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors.rule import Rule
from ovnni.seeds import generator

RANDOM_FEATURES = 10
BATCH_NORM_BATCHES = 20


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

    def members(self, setup: Setup) -> list[Member]:
        return [self.adjusted(setup).changed(recipe={"track_weights": True}).all_vs_all()]

    @torch.no_grad()
    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        trained, draws = networks[0], generator("tradi", setup.seed)
        tracked = reader.stored(self.members(setup)[0]).part("tracker")
        samples = []
        for index in range(self.samples or setup.classes + 1):
            body = deepcopy(trained.body)
            for name, weight in body.named_parameters():
                if f"mean.{name}" in tracked:
                    mean, variance = tracked[f"mean.{name}"], tracked[f"variance.{name}"]
                    weight.copy_(sample_weight(weight.cpu(), mean, variance, draws))
            samples.append(Network(f"TRADI sample {index}", trained.blueprint, body, trained.trunk))
        _recompute_batch_norm(samples, setup, reader, draws)
        return EnsembleRule(samples)


def _recompute_batch_norm(
    samples: list[Network], setup: Setup, reader: Reader, draws: Generator
) -> None:
    layers = [m for each in samples for m in each.body.modules() if isinstance(m, _BatchNorm)]
    if not layers:
        return
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None  # A plain mean over the batches.
    nn.ModuleList(layers).train()
    train, size = reader.train, max(2, setup.recipe.batch_size)
    order = torch.randperm(len(train), generator=draws)[: BATCH_NORM_BATCHES * size]
    for indices in order.tensor_split(max(1, len(order) // size)):
        images = train.read_images(indices, reader.preprocessing).to(reader.device)
        inputs = samples[0].body_inputs(reader.preprocessing.normalise(images))
        for sample in samples:
            sample.body(inputs)
    nn.ModuleList(layers).eval()
