"""The activations of the sine paper (Maennel 2019)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ovnni.core.errors import check_choice
from ovnni.core.targets import Target


class Sine(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return torch.sin(inputs)


class Bump(nn.Module):
    """ReLU(x) exp(-x^2): non-monotonic like the sine, but not periodic."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.relu(inputs) * torch.exp(-inputs.square())


ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sine": Sine, "bump": Bump}


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)


def make_activation(choice: str | Target, width: int) -> nn.Module:
    if isinstance(choice, Target):
        made = choice.made(width=width)
        return made if isinstance(made, nn.Module) else _Function(made)
    check_choice("activation", choice, ACTIVATIONS)
    return ACTIVATIONS[choice]()
