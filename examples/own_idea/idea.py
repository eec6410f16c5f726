"""A focal loss for the one-vs-all networks, and the snake activation."""

import torch
from torch import Tensor
from torch.nn import functional as F


def focal(logits: Tensor, targets: Tensor, shares: Tensor, gamma: float = 2) -> Tensor:
    """OVNNI's weighted loss, turned down where the network is already right (Lin et al. 2017)."""
    losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (targets - shares).abs() * (1 - torch.exp(-losses)) ** gamma * losses


def snake(inputs: Tensor, frequency: float = 1) -> Tensor:
    """A line with a ripple on it (Ziyin et al. 2020)."""
    return inputs + torch.sin(frequency * inputs) ** 2 / frequency
