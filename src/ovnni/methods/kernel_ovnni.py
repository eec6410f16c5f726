"""OVNNI whose one-vs-all factor is kernel ridge regression on a trunk's features.

The one-vs-all logit of class j is

    a r_j - log M(late features) - b log M(early features) + w z_j - c

r_j is the regression's estimate of "is class j", which falls to 0 away from the training data, and
z_j is the all-vs-all logit. M is the squared Mahalanobis distance to the nearest class. The early
distance keeps out images of another kind, which adapted layers may map anywhere.

For pixels, positions that look alike share their novelty, since an unknown object is unknown all
over, and z comes from a head that tells apart the cells within each of the trunk's patches.
"""

from dataclasses import dataclass, replace
from math import ceil

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.errors import check_number
from ovnni.labels import enet_class_weights
from ovnni.methods.detectors.mahalanobis import class_means_and_whitening, squared_distances
from ovnni.methods.method import Method, register
from ovnni.methods.ovnni import equation_2
from ovnni.methods.reader import Reader, Rows
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network
from ovnni.prediction import Scores, as_rows, resize_maps, spread_cells
from ovnni.predictors.rule import Rule
from ovnni.seeds import generator

GAUSSIAN_ROWS = 20_000
SHRINKAGE = 0.2
RIDGE = 0.02
CELL_PIXELS = 3.5
MOST_CELLS = 4
SHARING_TEMPERATURE = 0.1
MOST_SHARING_POSITIONS = 2048
IMAGE_WEIGHTS = {"kernel_weight": 10, "early_weight": 2.5, "logit_weight": 0}
PIXEL_WEIGHTS = {"kernel_weight": 6, "early_weight": 1, "logit_weight": 0.1}


def kernel(queries: Tensor, bank: Tensor, gamma: float) -> Tensor:
    """(N, D) and (M, D) -> (N, M): exp(-gamma |query - bank|^2)."""
    squares = queries.square().sum(1, keepdim=True) - 2 * queries @ bank.T + bank.square().sum(1)
    return (-gamma * squares.clamp(min=0)).exp()


def kernel_width(bank: Tensor) -> float:
    """gamma: 2 over the median squared distance within the bank."""
    return 2 / max(float(torch.pdist(bank[:: 1 + len(bank) // 1000]).square().median()), 1e-6)


def fit_regression(bank: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, float]:
    """The coefficients (M, K), and gamma."""
    gamma = kernel_width(bank)
    gram = kernel(bank, bank, gamma).double() + RIDGE * torch.eye(len(bank))
    return torch.linalg.solve(gram, F.one_hot(labels, classes).double()).float(), gamma


def balanced_rows(labels: Tensor, most: int) -> Tensor:
    """Seeded indices, with as many of each class as the rare ones allow."""
    order = torch.randperm(len(labels), generator=generator("bank"))
    rank_in_class = torch.empty_like(order)
    for label in labels.unique():
        rows = order[labels[order] == label]
        rank_in_class[rows] = torch.arange(len(rows))
    return rank_in_class.argsort(stable=True)[:most]


def shared_among_alike(values: Tensor, features: Tensor) -> Tensor:
    """(B, 1, h, w) and centred features (B, D, h, w) -> (B, 1, h, w): at each position, the mean of
    the image's values, weighted by the softmax of the features' cosines."""
    directions = F.normalize(features).flatten(2)
    step = ceil(directions.shape[2] / MOST_SHARING_POSITIONS)
    weights = (directions.mT @ directions[..., ::step] / SHARING_TEMPERATURE).softmax(2)
    return (weights @ values.flatten(2)[..., ::step].mT).reshape(values.shape)


class KernelOvnniRule(Rule, saved_as="kernel_ovnni"):
    needs_confidence_map = True
    levels_classes = True
    same_in_folds = ("offset",)
    bank: Tensor
    coefficients: Tensor
    log_class_weights: Tensor
    late_centre: Tensor
    late_means: Tensor
    late_whitening: Tensor
    early_means: Tensor | None
    early_whitening: Tensor | None

    def __init__(
        self,
        network: Network,
        bank: Tensor,
        coefficients: Tensor,
        gamma: float,
        log_class_weights: Tensor,
        late_centre: Tensor,
        late_means: Tensor,
        late_whitening: Tensor,
        early_means: Tensor | None,
        early_whitening: Tensor | None,
        early_weight: float,
        logit_weight: float,
        offset: float,
    ) -> None:
        super().__init__()
        self.network, self.gamma, self.offset = network, gamma, offset
        self.early_weight, self.logit_weight = early_weight, logit_weight
        self.register_buffer("bank", bank)
        self.register_buffer("coefficients", coefficients)
        self.register_buffer("log_class_weights", log_class_weights)
        self.register_buffer("late_centre", late_centre)
        self.register_buffer("late_means", late_means)
        self.register_buffer("late_whitening", late_whitening)
        self.register_buffer("early_means", early_means)
        self.register_buffer("early_whitening", early_whitening)

    def one_vs_all(self, late: Tensor, early: Tensor) -> Tensor:
        """Rows of features -> logits (N, K)."""
        penalty = _log_distance(late, self.late_means, self.late_whitening)
        if self.early_means is not None and self.early_whitening is not None:
            distance = _log_distance(early, self.early_means, self.early_whitening)
            penalty = penalty + self.early_weight * distance
        return kernel(late, self.bank, self.gamma) @ self.coefficients - penalty - self.offset

    def forward(self, inputs: Tensor) -> Scores:
        logits, _, late, early = self.network.outputs(inputs)
        rows = self.one_vs_all(as_rows(late), as_rows(early))
        one_vs_all = rows.reshape(-1, *late.shape[2:], rows.shape[1]).movedim(-1, 1)
        logits = spread_cells(logits, rows.shape[1])
        if late.ndim == 2:
            return equation_2(one_vs_all + self.logit_weight * logits, logits.log_softmax(1))

        coarse_logits = resize_maps(logits, late.shape[2:])
        one_vs_all = one_vs_all + self.logit_weight * coarse_logits
        top = one_vs_all.amax(1, keepdim=True)
        shared = shared_among_alike(top, late - self.late_centre[:, None, None])
        one_vs_all = resize_maps(one_vs_all - top + shared, logits.shape[2:])
        unweighted = logits - self.log_class_weights[:, None, None]
        return equation_2(one_vs_all, unweighted.log_softmax(1))


def _log_distance(features: Tensor, means: Tensor, whitening: Tensor) -> Tensor:
    return (squared_distances(features, means, whitening).amin(1, keepdim=True) + 1e-3).log()


@register("kernel_ovnni")
@dataclass(frozen=True, kw_only=True)
class KernelOvnni(Method):
    kernel_weight: float | None = None
    early_weight: float | None = None
    logit_weight: float | None = None
    """Of the all-vs-all logit of the same class."""
    samples: int = 3000
    """Training features that the regression keeps."""

    def __post_init__(self) -> None:
        check_number("samples", self.samples, minimum=2, below=20_001, whole=True)
        for name in IMAGE_WEIGHTS:
            check_number(name, getattr(self, name) or 0)

    def adjusted(self, setup: Setup) -> Setup:
        setup, trunk = super().adjusted(setup), setup.trunk
        if not trunk or setup.given or not setup.benchmark.is_segmentation:
            return setup
        patch = setup.benchmark.preprocessing.size[0] / trunk.feature_shape[1]
        cells = min(MOST_CELLS, round(patch / CELL_PIXELS))
        return (
            replace(setup, label=f"{setup.label}fine ").changed({"cells": cells})
            if cells > 1
            else setup
        )

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        (network,) = networks
        usual = PIXEL_WEIGHTS if setup.benchmark.is_segmentation else IMAGE_WEIGHTS
        kernel_weight, early_weight, logit_weight = (
            weight if getattr(self, name) is None else getattr(self, name)
            for name, weight in usual.items()
        )
        late, early = reader.rows(network, "embedding"), reader.rows(network, "early")
        kept = balanced_rows(late.labels, self.samples)
        bank = late.features[kept]
        coefficients, gamma = fit_regression(bank, late.labels[kept], setup.classes)
        late_means, late_whitening = _gaussians(late)
        early_means, early_whitening = (
            _gaussians(early) if early.features.shape[1] else (None, None)
        )
        rule = KernelOvnniRule(
            network,
            bank,
            kernel_weight * coefficients,
            gamma,
            self._log_class_weights(setup),
            late.features.mean(0),
            late_means,
            late_whitening,
            early_means,
            early_whitening,
            early_weight,
            logit_weight,
            offset=0.0,
        )
        logits = late.logits[kept].unflatten(1, (setup.classes, -1)).mean(2)
        typical = rule.one_vs_all(bank, early.features[kept]) + logit_weight * logits
        rule.offset = float(typical.amax(1).median())
        return rule

    def _log_class_weights(self, setup: Setup) -> Tensor:
        """Those of the head's loss. The regression already favours rare classes, and with both
        their regions would swell."""
        if not self.adjusted(setup).recipe.class_weights or setup.given:
            return torch.zeros(setup.classes)
        counts = setup.benchmark.class_counts.clamp(min=1)
        return enet_class_weights(counts / counts.sum()).log()


def _gaussians(rows: Rows) -> tuple[Tensor, Tensor]:
    sample = rows.at_most(GAUSSIAN_ROWS)
    return class_means_and_whitening(sample.features, sample.labels, SHRINKAGE)
