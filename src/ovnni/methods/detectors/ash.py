"""ASH-S (Djurisic et al. 2023): SCALE, with all but the largest few features set to zero."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ovnni.methods import register
from ovnni.methods.detectors.scale import Scale, sharpening


@register("ash")
@dataclass(frozen=True, kw_only=True)
class Ash(Scale):
    share: float = 0.1

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, weight: Tensor, bias: Tensor, k: int) -> Tensor:
        largest, places = features.topk(k)
        pruned = torch.zeros_like(features).scatter(1, places, largest)
        return (pruned * sharpening(features, largest) @ weight.T + bias).logsumexp(1)
