"""Standardised max logits (Jung et al. 2021): the largest logit, less its class's mean on training
data and over its deviation there. The paper's later smoothing of the map is left out."""

import torch
from torch import Tensor

from ovnni.methods import Detector, Fitted, Rows, register


@register("sml")
class StandardisedMaxLogit(Detector):
    reads = "logits"

    def fit(self, train: Rows) -> Fitted:
        top, predicted = train.logits.max(1)
        by_class = [top[predicted == j] for j in range(train.logits.shape[1])]
        samples = [tops if len(tops) > 1 else top for tops in by_class]
        return {
            "means": torch.stack([tops.mean() for tops in samples]),
            "deviations": torch.stack([tops.std() for tops in samples]).clamp(min=1e-3),
        }

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, means: Tensor, deviations: Tensor) -> Tensor:
        top, predicted = logits.max(1)
        return (top - means[predicted]) / deviations[predicted]
