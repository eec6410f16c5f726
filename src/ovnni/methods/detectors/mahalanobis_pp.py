"""Mahalanobis++ (Müller and Hein 2025): the Mahalanobis distance of features at unit length."""

from dataclasses import replace

from torch import Tensor
from torch.nn import functional as F

from ovnni.methods import Fitted, Rows, register
from ovnni.methods.detectors.mahalanobis import Mahalanobis


@register("mahalanobis_pp")
class UnitMahalanobis(Mahalanobis):
    def fit(self, train: Rows) -> Fitted:
        return super().fit(replace(train, features=F.normalize(train.features)))

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, means: Tensor, whitening: Tensor) -> Tensor:
        return Mahalanobis.certainty(logits, F.normalize(features), means, whitening)
