"""Generalised entropy (Liu et al. 2023): minus the sum of (p (1 - p))^gamma over the largest
probabilities p. The certainty is minus the log of that sum, which ranks alike."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ovnni.methods import Detector, Fitted, Rows, register


@register("gen")
@dataclass(frozen=True, kw_only=True)
class GeneralisedEntropy(Detector):
    reads = "logits"
    gamma: float = 0.1
    classes: int = 100

    def fit(self, train: Rows) -> Fitted:
        return {"gamma": self.gamma, "classes": min(self.classes, train.logits.shape[1])}

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, gamma: float, classes: int) -> Tensor:
        log_p = logits.log_softmax(1).topk(logits.shape[1]).values
        # The largest p rounds to 1, so its 1 - p is the sum of the others.
        log_rest = torch.cat([log_p[:, 1:].logsumexp(1, True), (1 - log_p[:, 1:].exp()).log()], 1)
        return -(gamma * (log_p + log_rest))[:, :classes].logsumexp(1)
