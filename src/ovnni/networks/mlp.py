"""Fully connected networks, on whole images or on each position of a feature map."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from torch import Tensor, nn

from ovnni.core.errors import check_number
from ovnni.networks.activations import make_activation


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
        activation: str = "relu",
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
        self.layers = nn.Sequential()
        for depth, (inputs, width) in enumerate(pairwise(widths), start=1):
            check_number("A width in architecture.hidden", width, minimum=1, whole=True)
            self.layers.append(nn.Linear(inputs, width, bias=not batch_norm))
            if batch_norm:
                self.layers.append(nn.BatchNorm1d(width))
            self.layers.append(make_activation(activation if depth == len(hidden) else "relu"))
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
