"""SCALE (Xu et al. 2024): the energy of h exp(r), where r is the sum of the features h over that
of their largest few."""

from dataclasses import dataclass

from torch import Tensor

from ovnni.core.errors import check_number
from ovnni.methods import Detector, Fitted, Rows, register


def sharpening(features: Tensor, largest: Tensor) -> Tensor:
    """(N, D) and (N, k) -> exp(r), (N, 1)."""
    return (features.sum(1, True) / largest.sum(1, True).clamp(min=1e-12)).exp()


@register("scale")
@dataclass(frozen=True, kw_only=True)
class Scale(Detector):
    needs_last_layer = needs_non_negative_features = True
    share: float = 0.15
    """The share of the features that count as the largest."""

    def __post_init__(self) -> None:
        check_number("share", self.share, minimum=0.02, below=1)

    def fit(self, train: Rows) -> Fitted:
        weight, bias = train.last_layer()
        return {"weight": weight, "bias": bias, "k": max(1, round(self.share * weight.shape[1]))}

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, weight: Tensor, bias: Tensor, k: int) -> Tensor:
        scaled = features * sharpening(features, features.topk(k).values)
        return (scaled @ weight.T + bias).logsumexp(1)
