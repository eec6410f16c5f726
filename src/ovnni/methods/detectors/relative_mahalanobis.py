"""Relative Mahalanobis (Ren et al. 2021): the squared distance under one Gaussian of all features,
less that to the nearest class."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from ovnni.methods.detector import Detector, Fitted
from ovnni.methods.detectors.mahalanobis import class_means_and_whitening, squared_distances
from ovnni.methods.method import register
from ovnni.methods.reader import Rows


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
        means, whitening = class_means_and_whitening(features, train.labels, self.shrinkage)
        centre, overall = class_means_and_whitening(features, 0 * train.labels, self.shrinkage)
        gaussians = {"means": means, "whitening": whitening, "centre": centre, "overall": overall}
        return {**gaussians, "unit_length": self.unit_length}

    @staticmethod
    def certainty(
        logits: Tensor,
        features: Tensor,
        means: Tensor,
        whitening: Tensor,
        centre: Tensor,
        overall: Tensor,
        unit_length: bool,
    ) -> Tensor:
        features = F.normalize(features) if unit_length else features
        nearest = squared_distances(features, means, whitening).amin(1)
        return squared_distances(features, centre, overall)[:, 0] - nearest
