"""The distance to the nearest class mean, under a shared covariance (Lee et al. 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.methods import Detector, Fitted, Rows, register


def class_means_and_whitening(
    features: Tensor, labels: Tensor, shrinkage: float | None = None
) -> tuple[Tensor, Tensor]:
    """The means (K, D) of the classes present, and W (D, D) with W W' the inverse of their shared
    covariance. Shrinkage, by default Ledoit and Wolf's, keeps that sound with few samples."""
    present, class_of_row = labels.unique(return_inverse=True)
    means = torch.stack([features[labels == label].mean(0) for label in present])
    residuals = features - means[class_of_row]
    if shrinkage is None:
        shrinkage = _ledoit_wolf_shrinkage(residuals)
    rows, width = residuals.shape
    if rows < width:
        return means, _whitening_of_few(residuals.double(), shrinkage).float()
    variances, axes = torch.linalg.eigh((residuals.T @ residuals).double())
    deviations = _deviations(variances, variances.mean(), rows, shrinkage)
    return means, (axes / deviations).float()


def _whitening_of_few(residuals: Tensor, shrinkage: float) -> Tensor:
    """From the rows' Gram matrix, which is the smaller. All other directions share one
    deviation."""
    rows, width = residuals.shape
    squares, mixtures = torch.linalg.eigh(residuals @ residuals.T)
    axes, mean = F.normalize(residuals.T @ mixtures, dim=0), squares.sum() / width
    along, elsewhere = (_deviations(sums, mean, rows, shrinkage) for sums in (squares, 0 * mean))
    return torch.eye(width) / elsewhere + axes * (1 / along - 1 / elsewhere) @ axes.T


def _deviations(squares: Tensor, mean_square: Tensor, rows: int, shrinkage: float) -> Tensor:
    """Of directions along which the rows' squares sum to `squares`."""
    variances = torch.lerp(squares, mean_square, shrinkage) / rows
    return variances.clamp(min=1e-4 * float(mean_square / rows) + 1e-12).sqrt()


def _ledoit_wolf_shrinkage(residuals: Tensor) -> float:
    from sklearn.covariance import ledoit_wolf_shrinkage

    return float(ledoit_wolf_shrinkage(residuals.numpy(), assume_centered=True))


def squared_distances(features: Tensor, means: Tensor, whitening: Tensor) -> Tensor:
    """(N, D) -> (N, K)."""
    centre = means.mean(0)  # Without it, the expanded square below would cancel badly.
    points, targets = (features - centre) @ whitening, (means - centre) @ whitening
    cross_terms = targets.square().sum(1) - 2 * points @ targets.T
    return (points.square().sum(1, keepdim=True) + cross_terms).clamp(min=0)


@register("mahalanobis")
@dataclass(frozen=True, kw_only=True)
class Mahalanobis(Detector):
    reads = "embedding"
    samples: int = 20_000
    shrinkage: float | None = None
    """Toward a sphere, from 0 to 1. By default, Ledoit and Wolf's."""

    def fit(self, train: Rows) -> Fitted:
        train = train.at_most(self.samples)
        means, whitening = class_means_and_whitening(train.features, train.labels, self.shrinkage)
        return {"means": means, "whitening": whitening}

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, means: Tensor, whitening: Tensor) -> Tensor:
        return -(squared_distances(features, means, whitening).amin(1) + 1e-3).log()
