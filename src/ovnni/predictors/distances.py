"""Scores from the distance between an input's features and the training data's."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.networks.network import Network
from ovnni.prediction import Scores, resize_maps
from ovnni.predictors.rule import Rule


def deepest_shared_features(network: Network, inputs: Tensor) -> Tensor:
    """(B, D, ...): the trunk's if there is one, else the classifier's last."""
    return (network.trunk or network).features(inputs)


class FeatureDistance(Rule):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Scores:
        distance = self.distance(deepest_shared_features(self.network, inputs).movedim(1, -1))
        logits = self.network(inputs)
        certainty = resize_maps(-(distance[:, None] + 1e-3).log(), logits.shape[2:])[:, 0]
        return Scores(logits.log_softmax(1), certainty)

    def distance(self, features: Tensor) -> Tensor:
        """(..., D) -> (...)."""
        raise NotImplementedError


class Mahalanobis(FeatureDistance):
    """To the nearest class mean, under a covariance that the classes share (Lee et al. 2018)."""

    means: Tensor
    whitening: Tensor

    def __init__(self, network: Network, means: Tensor, whitening: Tensor) -> None:
        super().__init__(network)
        self.register_buffer("means", means)
        self.register_buffer("whitening", whitening)

    def distance(self, features: Tensor) -> Tensor:
        centre = self.means.mean(0)  # Without it, the expanded square below would cancel badly.
        points, means = ((each - centre) @ self.whitening for each in (features, self.means))
        nearest = (means.square().sum(1) - 2 * points @ means.T).amin(-1)
        return (points.square().sum(-1) + nearest).clamp(min=0)


class NearestNeighbours(FeatureDistance):
    """The cosine distance to the k-th nearest of a `bank` of unit vectors (Sun et al. 2022)."""

    bank: Tensor

    def __init__(self, network: Network, bank: Tensor, k: int) -> None:
        super().__init__(network)
        self.register_buffer("bank", bank)
        self.k = k

    def distance(self, features: Tensor) -> Tensor:
        directions = F.normalize(features, dim=-1)
        best = directions[..., :0]
        for part in self.bank.split(max(self.k, 1024)):
            best = torch.cat([best, directions @ part.T], -1).topk(self.k).values
        return (1 - best[..., -1]).clamp(min=0)
