"""NNGuide (Park et al. 2023): the energy E, times the mean of the k largest products of the unit
feature u with a bank of training E_i u_i."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from ovnni.methods import Detector, Fitted, Rows, register
from ovnni.methods.detectors.knn import largest_products


@register("nnguide")
@dataclass(frozen=True, kw_only=True)
class NeighbourGuide(Detector):
    samples: int = 20_000
    k: int = 10

    def fit(self, train: Rows) -> Fitted:
        train = train.at_most(self.samples)
        bank = F.normalize(train.features) * train.logits.logsumexp(1, keepdim=True)
        return {"bank": bank, "k": min(self.k, len(bank))}

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, bank: Tensor, k: int) -> Tensor:
        return logits.logsumexp(1) * largest_products(F.normalize(features), bank, k).mean(1)
