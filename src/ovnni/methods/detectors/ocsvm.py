"""scikit-learn's RBF one-class SVM (Scholkopf et al. 2000), on the logits.

The certainty is log sum_i a_i exp(-gamma |logits - support_i|^2). It rises with the SVM's decision
function, and does not flatten out far from the data.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ovnni.methods import Detector, Fitted, Rows, register


@register("ocsvm")
@dataclass(frozen=True, kw_only=True)
class OneClassSvm(Detector):
    reads = "logits"
    is_for_pixels = False
    nu: float = 0.1
    samples: int = 5000

    def fit(self, train: Rows) -> Fitted:
        from sklearn.svm import OneClassSVM

        train = train.at_most(self.samples)
        # A kernel as wide as all the data would also accept the gap between the classes.
        by_class = [train.logits[train.labels == j] for j in train.labels.unique()]
        spread = sum(float(logits.var(0, correction=0).sum()) for logits in by_class)
        gamma = len(by_class) / max(spread, 1e-6)
        svm = OneClassSVM(gamma=gamma, nu=self.nu).fit(train.logits.numpy())
        return {
            "support": torch.tensor(svm.support_vectors_).float(),
            "coefficients": torch.tensor(svm.dual_coef_[0]).float(),
            "gamma": gamma,
        }

    @staticmethod
    def certainty(
        logits: Tensor, features: Tensor, support: Tensor, coefficients: Tensor, gamma: float
    ) -> Tensor:
        distances = logits.square().sum(1, True) - 2 * logits @ support.T + support.square().sum(1)
        return (coefficients.log() - gamma * distances).logsumexp(1)
