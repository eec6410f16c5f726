"""OVNNI with one network: its one-vs-all logits come from distances, not from N more networks."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.errors import check_number
from ovnni.core.prediction import Scores, resize_maps
from ovnni.core.seeds import generator
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.methods.ovnni import DistanceRule, equation_2
from ovnni.networks.network import Network

NEIGHBOURS = 5
SAMPLES_PER_CLASS = 3000
QUANTILE = 0.25
"""A class's one-vs-all probability is a half at about this quantile of its training data."""


def class_prototypes(features: Tensor, count: int) -> Tensor:
    """(N, D) in random order -> (count, D), by spherical k-means. Few samples give fewer centres,
    repeated, since a centre that is one sample would make that sample's distance zero."""
    directions = F.normalize(features)
    centres = directions[: max(1, min(count, len(directions) // 4))]
    for _ in range(4):
        nearest = (directions @ centres.T).argmax(1)
        centres = F.normalize((1e-3 * centres).index_add(0, nearest, directions))
    return centres[torch.arange(count) % len(centres)]


def prototype_distance(features: Tensor, prototypes: Tensor) -> Tensor:
    """(B, D, ...) and unit vectors (K, P, D) -> (B, 1, ...): the least, over the classes, of the
    mean cosine distance to a class's nearest prototypes."""
    cosines = F.normalize(features).movedim(1, -1) @ prototypes.flatten(0, 1).T
    by_class = cosines.unflatten(-1, prototypes.shape[:2]).topk(NEIGHBOURS).values.mean(-1)
    return (1 - by_class.amax(-1)).clamp(min=0)[:, None]


def evidence(logits: Tensor, distance: Tensor, slope: float) -> Tensor:
    """A ReLU logit grows without bound away from the data. The distance takes that back."""
    return logits - slope * (distance + 1e-3).log()


class FastOvnniRule(DistanceRule, saved_as="fast_ovnni"):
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
        logits, _, embedding, _ = self.network.outputs(inputs)
        distance = resize_maps(prototype_distance(embedding, self.prototypes), logits.shape[2:])
        one_vs_all = evidence(logits, distance, self.slope) - self.offset
        log_scores, certainty = equation_2(one_vs_all, logits.log_softmax(1))
        return Scores(log_scores, smoothed(certainty) if self.smooth else certainty)


def smoothed(maps: Tensor) -> Tensor:
    """(B, h, w), averaged with its own 3x3 binomial blur."""
    taps = maps.new_tensor([0.25, 0.5, 0.25])
    padded = F.pad(maps[:, None], [1] * 4, mode="replicate")
    return (maps + F.conv2d(padded, torch.outer(taps, taps)[None, None])[:, 0]) / 2


@register("fast_ovnni")
@dataclass(frozen=True, kw_only=True)
class FastOvnni(Method):
    saves_graphs = True

    prototypes: int = 64
    """For each class."""
    slope: float = 7
    smooth: bool = True
    """Blur the confidence of pixels a little."""

    def __post_init__(self) -> None:
        check_number("prototypes", self.prototypes, minimum=NEIGHBOURS, whole=True)

    def adjusted(self, setup: Setup) -> Setup:
        setup, trunk = super().adjusted(setup), setup.trunk
        if not (trunk and trunk.early_width and setup.data.has_masks):
            return setup
        # Its logits count for much, and a head that sees texture is sure of unknown surfaces.
        late_width = trunk.feature_shape[0] - trunk.early_width
        return replace(setup, label="late ").changed({"first_features": late_width})

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        (network,) = networks
        train = reader.rows(network, "embedding")
        order = torch.randperm(len(train.labels), generator=generator("prototypes", setup.seed))
        rows_of_class = {
            int(j): order[train.labels[order] == j][:SAMPLES_PER_CLASS]
            for j in train.labels.unique()
        }
        by_class = (train.features[rows] for rows in rows_of_class.values())
        prototypes = torch.stack([class_prototypes(rows, self.prototypes) for rows in by_class])
        offsets = []
        for j, rows in rows_of_class.items():
            distance = prototype_distance(train.features[rows], prototypes)[:, 0]
            offsets.append(evidence(train.logits[rows, j], distance, self.slope).quantile(QUANTILE))
        offset = float(torch.stack(offsets).mean())
        smooth = self.smooth and setup.data.has_masks
        return FastOvnniRule(network, prototypes, self.slope, offset, smooth)
