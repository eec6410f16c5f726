"""Relative Mahalanobis (Ren et al. 2021): the squared distance under one Gaussian of all features,
less that to the nearest class."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.methods import Detector, Fitted, Rows, register
from ovnni.methods.detectors.mahalanobis import class_means_and_whitening


class Gaussians(NamedTuple):
    """The classes' Gaussians, and the one of all features. That one's covariance is the classes'
    own, as it was shrunk, plus that of their means. Shrunk apart, the two would differ most in the
    directions that the training data says nothing about."""

    centre: Tensor
    whitening: Tensor
    """Makes the classes' shared covariance the identity."""
    means: Tensor
    """Whitened."""
    between: Tensor
    """For a whitened z, the squared distance to all features is |z|^2 - |z `between`|^2."""

    def squared_distances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(N, D) -> (N,) twice: to the nearest class, and to all features."""
        whitened = (features - self.centre) @ self.whitening
        squares = whitened.square().sum(1)
        to_classes = self.means.square().sum(1) - 2 * whitened @ self.means.T
        return squares + to_classes.amin(1), squares - (whitened @ self.between).square().sum(1)


def fit_gaussians(features: Tensor, labels: Tensor, shrinkage: float | None) -> Gaussians:
    means, whitening = class_means_and_whitening(features, labels, shrinkage)
    centre = features.mean(0)
    means = (means - centre) @ whitening
    shares = labels.unique(return_counts=True)[1] / len(labels)
    _, spreads, axes = torch.linalg.svd(means * shares.sqrt()[:, None], full_matrices=False)
    return Gaussians(centre, whitening, means, axes.T * spreads / (1 + spreads.square()).sqrt())


@register("relative_mahalanobis")
@dataclass(frozen=True, kw_only=True)
class RelativeMahalanobis(Detector):
    reads = "embedding"
    samples: int = 20_000
    shrinkage: float | None = None
    unit_length: bool = True

    def fit(self, train: Rows) -> Fitted:
        train = train.at_most(self.samples)
        features = F.normalize(train.features) if self.unit_length else train.features
        gaussians = fit_gaussians(features, train.labels, self.shrinkage)
        return {**gaussians._asdict(), "unit_length": self.unit_length}

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, unit_length: bool, **parts: Tensor) -> Tensor:
        features = F.normalize(features) if unit_length else features
        to_nearest, to_all = Gaussians(**parts).squared_distances(features)
        return to_all - to_nearest
