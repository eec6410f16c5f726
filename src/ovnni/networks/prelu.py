"""PReLU with one slope. On a CPU, torch's own backward pass takes a quarter of an ENet's step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class _AsLeakyRelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, slope: Tensor) -> Tensor:
        context.save_for_backward(inputs)
        context.slope, context.slope_type = float(slope), slope.dtype
        return F.leaky_relu(inputs, context.slope)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (inputs,) = context.saved_tensors
        of_inputs = torch.ops.aten.leaky_relu_backward(gradient, inputs, context.slope, False)
        of_slope = inputs.clamp(max=0).mul_(gradient).sum().to(context.slope_type)
        return of_inputs, of_slope[None]


class PReLU(nn.PReLU):
    def forward(self, inputs: Tensor) -> Tensor:
        # Reading the slope as a number would make a GPU wait, and break a compiled graph.
        if self.training and inputs.is_cpu and not torch.compiler.is_compiling():
            return _AsLeakyRelu.apply(inputs, self.weight)
        return super().forward(inputs)
