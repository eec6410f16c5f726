"""Plain convolutional networks: that of the sine paper's section 5, and ConfidNet's head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ovnni.networks.mlp import Mlp


class ConvNet(nn.Module):
    """Cuts `margin` pixels off each side, so that shifted training images are random crops."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        outputs: int,
        maps: Sequence[int] = (16, 32),
        hidden: Sequence[int] = (200, 100),
        activation: Any = "relu",
        dropout: float = 0,
        margin: int = 2,
    ) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(nn.ZeroPad2d(-margin))
        for inputs, width in pairwise([input_shape[0], *maps]):
            self.convolutions.extend(
                [nn.Conv2d(inputs, width, 7, padding=3), nn.MaxPool2d(3, 2, padding=1), nn.ReLU()]
            )
        shape = self.convolutions(torch.zeros(1, *input_shape)).shape[1:]
        self.classifier = Mlp(shape, outputs, hidden, activation, dropout=dropout)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.convolutions(inputs))


def confidence_head(input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    """ConfidNet's head (Corbiere et al. 2019), on features (B, D) or on a map (B, D, h, w)."""
    if len(input_shape) == 1:
        return Mlp(input_shape, outputs, hidden=[400] * 4)
    head = nn.Sequential()
    for inputs, width in pairwise([input_shape[0], 400, 120, 64, 64]):
        head.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()])
    return head.append(nn.Conv2d(64, outputs, 3, padding=1))
