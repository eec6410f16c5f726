"""What one kind of features says for each class: kernel ridge regression, less a distance.

    a r_j - b log M - g log(M / T)

r_j is the regression's estimate of "is class j", which falls to 0 away from the training data. M is
the squared Mahalanobis distance to the nearest class, and T that to all training data as one
Gaussian. Odd lighting or an odd backdrop raises both, so their ratio forgives it.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.seeds import generator
from ovnni.methods.detectors.relative_mahalanobis import Gaussians, fit_gaussians
from ovnni.methods.reader import Rows
from ovnni.methods.rule import Rule

GAUSSIAN_ROWS = 20_000
SHRINKAGE = 0.2
RIDGE = 0.02


class Weights(NamedTuple):
    kernel: float
    distance: float
    ratio: float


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


class Evidence(Rule, saved_as="evidence"):
    """A part of a rule, which is saved as one."""

    bank: Tensor | None
    coefficients: Tensor | None
    centre: Tensor
    whitening: Tensor
    means: Tensor
    between: Tensor

    def __init__(
        self,
        bank: Tensor | None,
        coefficients: Tensor | None,
        gamma: float,
        centre: Tensor,
        whitening: Tensor,
        means: Tensor,
        between: Tensor,
        distance_weight: float,
        ratio_weight: float,
    ) -> None:
        super().__init__()
        self.gamma, self.distance_weight, self.ratio_weight = gamma, distance_weight, ratio_weight
        self.register_buffer("bank", bank)
        self.register_buffer("coefficients", coefficients)
        self.register_buffer("centre", centre)
        self.register_buffer("whitening", whitening)
        self.register_buffer("means", means)
        self.register_buffer("between", between)

    @classmethod
    def fitted(cls, rows: Rows, banked: Tensor, classes: int, weights: Weights) -> Self:
        """The regression keeps the rows `banked`."""
        bank, coefficients, gamma = None, None, 0.0
        if weights.kernel:
            bank = rows.features[banked]
            coefficients, gamma = fit_regression(bank, rows.labels[banked], classes)
            coefficients = weights.kernel * coefficients
        sample = rows.at_most(GAUSSIAN_ROWS)
        gaussians = fit_gaussians(sample.features, sample.labels, SHRINKAGE)
        return cls(bank, coefficients, gamma, *gaussians, weights.distance, weights.ratio)

    def of(self, features: Tensor) -> Tensor:
        """(N, D) -> (N, K), or without a regression (N, 1)."""
        gaussians = Gaussians(self.centre, self.whitening, self.means, self.between)
        to_nearest, to_all = (
            _log(squares[:, None]) for squares in gaussians.squared_distances(features)
        )
        evidence = -self.distance_weight * to_nearest - self.ratio_weight * (to_nearest - to_all)
        if self.bank is None or self.coefficients is None:
            return evidence
        bank = self.bank
        if torch.compiler.is_exporting():
            # The distances stay, but no longer are small differences of large products, which a
            # runtime that chooses bf16 would round away.
            features, bank = features - self.centre, bank - self.centre
        return evidence + kernel(features, bank, self.gamma) @ self.coefficients


def _log(squared_distances: Tensor) -> Tensor:
    return (squared_distances.clamp(min=0) + 1e-3).log()
