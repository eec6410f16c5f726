"""Fully connected networks, on whole images or on each position of a feature map."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

from torch import Tensor, nn

from ovnni.core.errors import check_number
from ovnni.core.member import Architecture, Blueprint, with_activation_target
from ovnni.core.seeds import seeded
from ovnni.networks.activations import ACTIVATIONS, make_activation


class Mlp(nn.Module):
    """Linear, BatchNorm, activation, dropout. `activation` is the last hidden layer's; the
    others are ReLU. BatchNorm comes before the activation: after it, OVNNI misses far outliers.
    A head with `first_features` reads only so many of its input's channels. One with `cells`
    divides each position into so many each way, and has an output for each class and cell."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        outputs: int,
        hidden: Sequence[int] = (200, 200),
        activation: Any = "relu",
        batch_norm: bool = False,
        dropout: float = 0,
        first_features: int | None = None,
        cells: int = 1,
    ) -> None:
        super().__init__()
        check_number("architecture.dropout", dropout, below=1)
        self.per_position = len(input_shape) == 1
        self.first_features = first_features
        widths = [first_features or prod(input_shape), *hidden]
        last = with_activation_target({"activation": activation})["activation"]
        self.layers = nn.Sequential()
        for depth, (inputs, width) in enumerate(pairwise(widths), start=1):
            check_number("A width in architecture.hidden", width, minimum=1, whole=True)
            self.layers.append(nn.Linear(inputs, width, bias=not batch_norm))
            if batch_norm:
                self.layers.append(nn.BatchNorm1d(width))
            self.layers.append(make_activation(last if depth == len(hidden) else "relu", width))
            if dropout:
                self.layers.append(nn.Dropout(dropout))
        self.layers.append(nn.Linear(widths[-1], outputs * cells**2))

    def forward(self, inputs: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, K), or per position (B, C, ...) -> (B, K, ...)."""
        if not self.per_position:
            return self.layers(inputs.flatten(1))
        positions = inputs[:, : self.first_features].movedim(1, -1)
        outputs = self.layers(positions.flatten(0, -2))
        return outputs.reshape(*positions.shape[:-1], outputs.shape[1]).movedim(-1, 1)


def blueprint_of(network: nn.Module) -> Blueprint | None:
    """What would build an `Mlp` again. None for any other network, or one that has been changed."""
    if type(network) is not Mlp:
        return None
    kinds = [type(layer) for layer in network.layers]
    *hidden, output = linears = [layer for layer in network.layers if isinstance(layer, nn.Linear)]
    names = [name for kind in kinds for name in ACTIVATIONS if ACTIVATIONS[name] is kind]
    options: dict[str, Any] = {
        "hidden": [layer.out_features for layer in hidden],
        "activation": names[-1] if names else "relu",
        "batch_norm": nn.BatchNorm1d in kinds,
        "dropout": next((layer.p for layer in network.layers if isinstance(layer, nn.Dropout)), 0),
        "first_features": network.first_features,
    }
    width = linears[0].in_features
    shape = (width,) if network.per_position else (1, 1, width)
    with seeded():
        is_alike = repr(Mlp(shape, output.out_features, **options)) == repr(network)
    return Blueprint(Architecture("mlp", options), shape, output.out_features) if is_alike else None
