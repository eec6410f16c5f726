"""The activations of the sine paper (Maennel 2019)."""

import torch
from torch import Tensor, nn

from ovnni.core.errors import check_choice


class Sine(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return torch.sin(inputs)


class Bump(nn.Module):
    """ReLU(x) exp(-x^2): non-monotonic like the sine, but not periodic."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.relu(inputs) * torch.exp(-inputs.square())


ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sine": Sine, "bump": Bump}


def make_activation(name: str) -> nn.Module:
    check_choice("activation", name, ACTIVATIONS)
    return ACTIVATIONS[name]()
