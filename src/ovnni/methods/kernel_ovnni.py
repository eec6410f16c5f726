"""OVNNI whose one-vs-all factor is kernel ridge regression on a trunk's features.

The one-vs-all logit of class j is

    E_j(late features) + E_j(early features) + w z_j - c

E is the `Evidence`, and z_j the all-vs-all logit. The early features keep out images of another
kind, which adapted layers may map anywhere.

For pixels, positions that look alike share their novelty, since an unknown object is unknown all
over, and z comes from a head that tells apart the cells within each of the trunk's patches.
"""

from dataclasses import dataclass, replace
from math import ceil

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.errors import check_number
from ovnni.core.labels import enet_class_weights
from ovnni.core.prediction import Scores, as_rows, resize_maps, spread_cells
from ovnni.methods.evidence import Evidence, Weights, balanced_rows
from ovnni.methods.method import Method, register
from ovnni.methods.ovnni import DistanceRule, equation_2
from ovnni.methods.reader import Reader
from ovnni.methods.rule import Rule
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network

IMAGE_WEIGHTS = {
    "kernel_weight": 10,
    "early_kernel_weight": 4,
    "early_weight": 2.5,
    "ratio_weight": 4,
    "logit_weight": 0,
}
PIXEL_WEIGHTS = {
    "kernel_weight": 6,
    "early_kernel_weight": 0,
    "early_weight": 1,
    "ratio_weight": 0,
    "logit_weight": 0.1,
}
CELL_PIXELS = 3.5
MOST_CELLS = 4
SHARING_TEMPERATURE = 0.1
MOST_SHARING_POSITIONS = 2048


def shared_among_alike(values: Tensor, features: Tensor) -> Tensor:
    """(B, 1, h, w) and centred features (B, D, h, w) -> (B, 1, h, w): at each position, the mean of
    the image's values, weighted by the softmax of the features' cosines."""
    directions = F.normalize(features).flatten(2)
    step = ceil(directions.shape[2] / MOST_SHARING_POSITIONS)
    weights = (directions.mT @ directions[..., ::step] / SHARING_TEMPERATURE).softmax(2)
    return (weights @ values.flatten(2)[..., ::step].mT).reshape(values.shape)


class KernelOvnniRule(DistanceRule, saved_as="kernel_ovnni"):
    log_class_weights: Tensor

    def __init__(
        self,
        network: Network,
        late: Evidence,
        early: Evidence | None,
        log_class_weights: Tensor,
        logit_weight: float,
        offset: float,
    ) -> None:
        super().__init__()
        self.network, self.late, self.early = network, late, early
        self.logit_weight, self.offset = logit_weight, offset
        self.register_buffer("log_class_weights", log_class_weights)

    @property
    def training_embeddings(self) -> Tensor | None:
        return self.late.bank

    def one_vs_all(self, late: Tensor, early: Tensor, logits: Tensor) -> Tensor:
        """Rows of features and of all-vs-all logits -> (N, K)."""
        evidence = self.late.of(late) + (self.early.of(early) if self.early else 0)
        return evidence + self.logit_weight * logits - self.offset

    def forward(self, inputs: Tensor) -> Scores:
        logits, _, late, early = self.network.outputs(inputs)
        if late.ndim == 2:
            return equation_2(self.one_vs_all(late, early, logits), logits.log_softmax(1))

        logits, grid = spread_cells(logits, len(self.log_class_weights)), late.shape[2:]
        rows = self.one_vs_all(as_rows(late), as_rows(early), as_rows(resize_maps(logits, grid)))
        one_vs_all = rows.reshape(-1, *grid, rows.shape[1]).movedim(-1, 1)
        top = one_vs_all.amax(1, keepdim=True)
        shared = shared_among_alike(top, late - self.late.centre[:, None, None])
        one_vs_all = resize_maps(one_vs_all - top + shared, logits.shape[2:])
        unweighted = logits - self.log_class_weights[:, None, None]
        return equation_2(one_vs_all, unweighted.log_softmax(1))


@register("kernel_ovnni")
@dataclass(frozen=True, kw_only=True)
class KernelOvnni(Method):
    kernel_weight: float | None = None
    early_kernel_weight: float | None = None
    early_weight: float | None = None
    """Of the early features' distance. The late one has 1."""
    ratio_weight: float | None = None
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
        if not trunk or setup.given or not setup.data.has_masks:
            return setup
        patch = setup.data.preprocessing.size[0] / trunk.feature_shape[1]
        cells = min(MOST_CELLS, round(patch / CELL_PIXELS))
        return (
            replace(setup, label=f"{setup.label}fine ").changed({"cells": cells})
            if cells > 1
            else setup
        )

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        (network,) = networks
        usual = PIXEL_WEIGHTS if setup.data.has_masks else IMAGE_WEIGHTS
        kernel, early_kernel, early_distance, ratio, logit_weight = (
            weight if getattr(self, name) is None else getattr(self, name)
            for name, weight in usual.items()
        )
        late, early = reader.rows(network, "embedding"), reader.rows(network, "early")
        banked, early_evidence = balanced_rows(late.labels, self.samples), None
        late_evidence = Evidence.fitted(late, banked, setup.classes, Weights(kernel, 1, ratio))
        if early.features.shape[1]:
            weights = Weights(early_kernel, early_distance, ratio)
            early_evidence = Evidence.fitted(early, banked, setup.classes, weights)
        class_weights = self._log_class_weights(setup)
        rule = KernelOvnniRule(
            network, late_evidence, early_evidence, class_weights, logit_weight, offset=0.0
        )
        logits = late.logits[banked].unflatten(1, (setup.classes, -1)).mean(2)
        typical = rule.one_vs_all(late.features[banked], early.features[banked], logits)
        rule.offset = float(typical.amax(1).median())
        return rule

    def _log_class_weights(self, setup: Setup) -> Tensor:
        """Those of the head's loss. The regression already favours rare classes, and with both
        their regions would swell."""
        if not self.adjusted(setup).recipe.class_weights or setup.given:
            return torch.zeros(setup.classes)
        counts = setup.data.class_counts.clamp(min=1)
        return enet_class_weights(counts / counts.sum()).log()
