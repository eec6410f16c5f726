"""The distance to the nearest class mean, under a shared covariance (Lee et al. 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.methods.detector import Detector, Fitted
from ovnni.methods.method import register
from ovnni.methods.reader import Rows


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
    if len(residuals) < residuals.shape[1] / 2:  # The SVD of few rows is much the cheaper.
        _, singular, transposed = torch.linalg.svd(residuals.double())
        variances, axes = (
            F.pad(singular.square(), (0, len(transposed) - len(singular))),
            transposed.T,
        )
    else:
        variances, axes = torch.linalg.eigh((residuals.T @ residuals).double())
    variances = torch.lerp(variances, variances.mean(), shrinkage) / len(residuals)
    floor = 1e-4 * float(variances.mean()) + 1e-12
    return means, (axes / variances.clamp(min=floor).sqrt()).float()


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
