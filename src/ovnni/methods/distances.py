"""Mahalanobis and nearest neighbours, fitted on a sample of the training features."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.methods.confidence_maps import with_confidence_map
from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors import distances
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader


def training_features(network: Network, reader: Reader, most: int) -> tuple[Tensor, Tensor]:
    compute = partial(distances.deepest_shared_features, network)
    return reader.sample(reader.benchmark.train, compute, most, only_through=network.trunk)


def class_means_and_whitening(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The means (K, D) of the classes present, and W (D, D) with W W' the inverse of their shared
    covariance. Ledoit-Wolf shrinkage keeps that sound with few samples or dead features."""
    from sklearn.covariance import ledoit_wolf

    present, places = labels.unique(return_inverse=True)
    means = torch.stack([features[labels == label].mean(0) for label in present])
    covariance, _ = ledoit_wolf((features - means[places]).numpy(), assume_centered=True)
    variances, axes = torch.linalg.eigh(torch.from_numpy(covariance).double())
    return means, (
        axes / variances.clamp(min=1e-4 * float(variances.mean()) + 1e-12).sqrt()
    ).float()


@dataclass(frozen=True, kw_only=True)
class Mahalanobis(Method):
    samples: int = 20_000

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        fitted = class_means_and_whitening(*training_features(networks[0], reader, self.samples))
        return with_confidence_map(
            distances.Mahalanobis(networks[0], *fitted).to(reader.device), reader
        )


@dataclass(frozen=True, kw_only=True)
class NearestNeighbours(Method):
    samples: int = 20_000
    k: int = 5

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        features, _ = training_features(networks[0], reader, self.samples)
        rule = distances.NearestNeighbours(
            networks[0], F.normalize(features), min(self.k, len(features))
        )
        return with_confidence_map(rule.to(reader.device), reader)
