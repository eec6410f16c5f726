"""Fits `fast_ovnni` on the training features of the all-vs-all member."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.errors import check_number
from ovnni.methods.confidence_maps import with_confidence_map
from ovnni.methods.method import Method
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.prediction import resize_maps
from ovnni.predictors import fast_ovnni
from ovnni.predictors.distances import deepest_shared_features
from ovnni.predictors.rule import Rule
from ovnni.seeds import generator
from ovnni.training.reader import Reader

SAMPLES = 60_000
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


@dataclass(frozen=True, kw_only=True)
class FastOvnni(Method):
    prototypes: int = 64
    """For each class."""
    slope: float = 7
    smooth: bool = True
    """Blur the confidence of pixels a little."""

    def __post_init__(self) -> None:
        check_number("prototypes", self.prototypes, minimum=fast_ovnni.NEIGHBOURS, whole=True)

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        (network,) = networks

        def logits_and_features(inputs: Tensor) -> Tensor:
            features = deepest_shared_features(network, inputs)
            return torch.cat([resize_maps(network(inputs), features.shape[2:]), features], 1)

        rows, labels = reader.sample(
            setup.benchmark.train, logits_and_features, SAMPLES, only_through=network.trunk
        )
        order = torch.randperm(len(rows), generator=generator("prototypes", setup.seed))
        chosen = {int(j): order[labels[order] == j][:SAMPLES_PER_CLASS] for j in labels.unique()}
        logits, features = rows.tensor_split([setup.classes], 1)
        prototypes = torch.stack(
            [class_prototypes(features[own], self.prototypes) for own in chosen.values()]
        )

        offsets = []
        for j, own in chosen.items():
            distance = fast_ovnni.prototype_distance(features[own], prototypes)[:, 0]
            offsets.append(
                fast_ovnni.evidence(logits[own, j], distance, self.slope).quantile(QUANTILE)
            )
        smooth = self.smooth and setup.benchmark.is_segmentation
        rule = fast_ovnni.FastOvnni(
            network, prototypes, self.slope, float(torch.stack(offsets).mean()), smooth
        )
        return with_confidence_map(rule.to(reader.device), reader, is_log_odds=True)
