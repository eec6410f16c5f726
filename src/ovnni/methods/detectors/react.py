"""ReAct (Sun et al. 2021): the energy, with features clipped at a quantile of known ones."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ovnni.core.errors import check_number
from ovnni.methods import Detector, Fitted, Rows, register


@register("react")
@dataclass(frozen=True, kw_only=True)
class React(Detector):
    needs_last_layer = needs_non_negative_features = True
    quantile: float = 0.9

    def __post_init__(self) -> None:
        check_number("quantile", self.quantile, below=1)

    def fit(self, train: Rows) -> Fitted:
        weight, bias = train.last_layer()
        limit = float(np.quantile(train.at_most(20_000).features.numpy(), self.quantile))
        return {"weight": weight, "bias": bias, "limit": limit}

    @staticmethod
    def certainty(
        logits: Tensor, features: Tensor, weight: Tensor, bias: Tensor, limit: float
    ) -> Tensor:
        return (features.clamp(max=limit) @ weight.T + bias).logsumexp(1)
