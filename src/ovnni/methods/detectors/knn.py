"""The cosine distance to the k-th nearest training feature (Sun et al. 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.methods import Detector, Fitted, Rows, register


def largest_products(queries: Tensor, bank: Tensor, k: int) -> Tensor:
    """(N, D) and (M, D) -> (N, k), descending. The bank goes in parts, to bound the memory."""
    best = queries[:, :0]
    for part in bank.split(max(k, 1024)):
        best = torch.cat([best, queries @ part.T], 1).topk(k).values
    return best


@register("knn")
@dataclass(frozen=True, kw_only=True)
class NearestNeighbours(Detector):
    reads = "embedding"
    saved_as = "nearest_neighbours"
    samples: int = 20_000
    k: int = 5

    def fit(self, train: Rows) -> Fitted:
        bank = F.normalize(train.at_most(self.samples).features)
        return {"bank": bank, "k": min(self.k, len(bank))}

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, bank: Tensor, k: int) -> Tensor:
        distance = 1 - largest_products(F.normalize(features), bank, k)[:, -1]
        return -(distance.clamp(min=0) + 1e-3).log()
