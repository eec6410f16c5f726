"""The distance to the decision boundaries (Liu and Qin 2024): the mean over the other classes j of
(z_c - z_j) / |w_c - w_j|, over the feature's distance from the training mean."""

import torch
from torch import Tensor

from ovnni.methods import Detector, Fitted, Rows, register


@register("fdbd")
class BoundaryDistance(Detector):
    needs_last_layer = True

    def fit(self, train: Rows) -> Fitted:
        weight, _ = train.last_layer()
        gaps = torch.cdist(weight, weight).clamp(min=1e-12).fill_diagonal_(1)
        return {"gaps": gaps, "centre": train.features.mean(0)}

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, gaps: Tensor, centre: Tensor) -> Tensor:
        top, predicted = logits.max(1)
        distance = ((top[:, None] - logits) / gaps[predicted]).sum(1) / (len(gaps) - 1)
        return distance / (features - centre).norm(dim=1).clamp(min=1e-12)
