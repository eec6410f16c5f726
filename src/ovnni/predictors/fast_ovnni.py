"""OVNNI with one network: its one-vs-all logits come from distances, not from N more networks."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.networks.network import Network
from ovnni.prediction import Scores, resize_maps
from ovnni.predictors.distances import deepest_shared_features
from ovnni.predictors.ovnni import equation_2
from ovnni.predictors.rule import Rule

NEIGHBOURS = 5


def prototype_distance(features: Tensor, prototypes: Tensor) -> Tensor:
    """(B, D, ...) and unit vectors (K, P, D) -> (B, 1, ...): the least, over the classes, of the
    mean cosine distance to a class's nearest prototypes."""
    cosines = F.normalize(features).movedim(1, -1) @ prototypes.flatten(0, 1).T
    by_class = cosines.unflatten(-1, prototypes.shape[:2]).topk(NEIGHBOURS).values.mean(-1)
    return (1 - by_class.amax(-1)).clamp(min=0)[:, None]


def evidence(logits: Tensor, distance: Tensor, slope: float) -> Tensor:
    """A ReLU logit grows without bound away from the data. The distance takes that back."""
    return logits - slope * (distance + 1e-3).log()


class FastOvnni(Rule):
    """Equation 2, with the one-vs-all logit of class j being z_j - slope x log(distance) - offset
    for all-vs-all logits z."""

    prototypes: Tensor

    def __init__(
        self, network: Network, prototypes: Tensor, slope: float, offset: float, smooth: bool
    ) -> None:
        super().__init__()
        self.network, self.slope, self.offset, self.smooth = network, slope, offset, smooth
        self.register_buffer("prototypes", prototypes)

    def forward(self, inputs: Tensor) -> Scores:
        distance = prototype_distance(
            deepest_shared_features(self.network, inputs), self.prototypes
        )
        logits = self.network(inputs)
        one_vs_all = (
            evidence(logits, resize_maps(distance, logits.shape[2:]), self.slope) - self.offset
        )
        log_scores, certainty = equation_2(one_vs_all, logits.log_softmax(1))
        return Scores(log_scores, _smoothed(certainty) if self.smooth else certainty)


def _smoothed(maps: Tensor) -> Tensor:
    """(B, h, w), averaged with its own 3x3 binomial blur."""
    taps = maps.new_tensor([0.25, 0.5, 0.25])
    padded = F.pad(maps[:, None], [1] * 4, mode="replicate")
    return (maps + F.conv2d(padded, torch.outer(taps, taps)[None, None])[:, 0]) / 2
