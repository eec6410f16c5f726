"""ConfidNet's head (Corbiere et al. 2019, arXiv 1910.04851)."""

from itertools import pairwise

from torch import nn

from ovnni.networks.mlp import Mlp


def confidence_head(input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    """On features (B, D), or on a feature map (B, D, h, w)."""
    if len(input_shape) == 1:
        return Mlp(input_shape, outputs, hidden=[400] * 4)
    head = nn.Sequential()
    for inputs, width in pairwise([input_shape[0], 400, 120, 64, 64]):
        head.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()])
    return head.append(nn.Conv2d(64, outputs, 3, padding=1))
