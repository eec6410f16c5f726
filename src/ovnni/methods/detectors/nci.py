"""The neural-collapse score (Liu and Qin 2023): w_c . (h - m) / |h - m| + alpha |h|_1, where c is
the predicted class and m the mean training feature."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from ovnni.methods import Detector, Fitted, Rows, register


@register("nci")
@dataclass(frozen=True, kw_only=True)
class NeuralCollapse(Detector):
    needs_last_layer = True
    alpha: float = 1e-4

    def fit(self, train: Rows) -> Fitted:
        weight, _ = train.last_layer()
        return {"weight": weight, "centre": train.features.mean(0), "alpha": self.alpha}

    @staticmethod
    def certainty(
        logits: Tensor, features: Tensor, weight: Tensor, centre: Tensor, alpha: float
    ) -> Tensor:
        alignment = (weight[logits.argmax(1)] * F.normalize(features - centre)).sum(1)
        return alignment + alpha * features.abs().sum(1)
