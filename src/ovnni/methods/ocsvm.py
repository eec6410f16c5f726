"""scikit-learn's RBF one-class SVM, fitted on the all-vs-all network's training logits."""

from dataclasses import dataclass

import torch

from ovnni.errors import OvnniError
from ovnni.member import Member
from ovnni.methods.confidence_maps import with_confidence_map
from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.predictors import ocsvm
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader


@dataclass(frozen=True, kw_only=True)
class OneClassSvm(Method):
    nu: float = 0.1
    samples: int = 5000

    def members(self, setup: Setup) -> list[Member]:
        if setup.benchmark.is_segmentation:
            raise OvnniError("ocsvm is for whole images, as in the paper. Leave it out for masks.")
        return super().members(setup)

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        from sklearn.svm import OneClassSVM

        logits, labels = reader.sample(setup.benchmark.train, networks[0], self.samples)
        # A kernel as wide as all the data would also accept the gap between the classes.
        spread = sum(logits[labels == j].var(0, correction=0).sum() for j in labels.unique())
        gamma = len(labels.unique()) / max(float(spread), 1e-6)
        svm = OneClassSVM(gamma=gamma, nu=self.nu).fit(logits.numpy())
        support, weights = (
            torch.tensor(a).float() for a in (svm.support_vectors_, svm.dual_coef_[0])
        )
        rule = ocsvm.OneClassSvm(networks[0], support, weights, gamma)
        return with_confidence_map(rule.to(reader.device), reader)
