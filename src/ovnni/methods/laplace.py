"""The last-layer Laplace approximation (Daxberger et al. 2021).

The weights' precision is G (x) A + prior, with A the features' second moment and G the summed
Hessians of the softmax; the biases' is G + prior. The prior maximises the marginal likelihood. With
s each logit's variance, the prediction is softmax(z / sqrt(1 + pi s / 8)).
"""

from math import exp, pi

import torch
from torch import Tensor

from ovnni.core.prediction import Scores, resize_maps
from ovnni.methods import Method, Reader, Rows, Rule, Setup, register
from ovnni.methods.rule import softmax_scores
from ovnni.networks.network import Network


class LaplaceRule(Rule, saved_as="laplace"):
    """s = (h `axes`)^2 `spreads` + `bias_spreads`, of shapes (D, D), (D, K) and (K,)."""

    is_softmax = True
    axes: Tensor
    spreads: Tensor
    bias_spreads: Tensor

    def __init__(
        self, network: Network, axes: Tensor, spreads: Tensor, bias_spreads: Tensor
    ) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("axes", axes)
        self.register_buffer("spreads", spreads)
        self.register_buffer("bias_spreads", bias_spreads)

    def forward(self, inputs: Tensor) -> Scores:
        logits, features, *_ = self.network.outputs(inputs)
        variances = (features.movedim(1, -1) @ self.axes).square() @ self.spreads
        variances = resize_maps((variances + self.bias_spreads).movedim(-1, 1), logits.shape[2:])
        return softmax_scores((logits / (1 + pi / 8 * variances).sqrt()).log_softmax(1))


def fit_posterior(train: Rows, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """`LaplaceRule`'s tensors, for rows that stand for `count` training samples."""
    from scipy.optimize import minimize_scalar

    p, rows = train.logits.double().softmax(1), len(train.labels)
    of_classes, class_axes = torch.linalg.eigh((p.sum(0).diag() - p.T @ p) * count / rows)
    of_features, axes = torch.linalg.eigh((train.features.T @ train.features).double() / rows)
    # The bias is one more feature, which is always 1.
    scales = torch.cat([of_features, of_features.new_ones(1)]).clamp(min=0)
    curvatures = torch.outer(scales, of_classes.clamp(min=0))
    squared_weights = sum(float(part.square().sum()) for part in train.last_layer())

    def improbability(log_prior: float) -> float:
        volume = float((curvatures / exp(log_prior)).log1p().sum())
        return exp(log_prior) * squared_weights + volume

    prior = exp(minimize_scalar(improbability, bounds=(-12, 12)).x)
    spreads = ((curvatures + prior).reciprocal() @ class_axes.square().T).float()
    return axes.float(), spreads[:-1], spreads[-1]


@register("laplace")
class Laplace(Method):
    needs_last_layer = True

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        (network,) = networks
        train = reader.rows(network)
        # Neighbouring pixels are no independent samples, so only those drawn count.
        count = len(train.labels) if reader.train.has_masks else len(reader.train)
        return LaplaceRule(network, *fit_posterior(train, count))
