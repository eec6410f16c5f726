"""ENet (Paszke et al. 2016, arXiv 1606.02147)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovnni.networks.any_size import AnySize

Activation = Callable[[], nn.Module]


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
    """It has one slope. On a CPU, torch's own backward pass takes a quarter of an ENet's step."""

    def forward(self, inputs: Tensor) -> Tensor:
        # Reading the slope as a number would make a GPU wait, and break a compiled graph.
        if self.training and inputs.is_cpu and not torch.compiler.is_compiling():
            return _AsLeakyRelu.apply(inputs, self.weight)
        return super().forward(inputs)


def _branch(
    reduce: nn.Conv2d, main: list[nn.Module], outputs: int, activation: Activation, dropout: float
) -> nn.Sequential:
    inner = reduce.out_channels
    branch = nn.Sequential()
    for convolution in [reduce, *main]:
        branch.extend([convolution, nn.BatchNorm2d(inner), activation()])
    expand = nn.Conv2d(inner, outputs, 1, bias=False)
    return branch.extend([expand, nn.BatchNorm2d(outputs), nn.Dropout2d(dropout)])


class Bottleneck(nn.Module):
    def __init__(
        self,
        channels: int,
        dropout: float,
        dilation: int = 1,
        asymmetric: bool = False,
        activation: Activation = PReLU,
    ) -> None:
        super().__init__()
        inner = channels // 4
        main: list[nn.Module] = [
            nn.Conv2d(inner, inner, kernel, padding="same", dilation=dilation, bias=False)
            for kernel in ([(5, 1), (1, 5)] if asymmetric else [(3, 3)])
        ]
        reduce = nn.Conv2d(channels, inner, 1, bias=False)
        self.branch = _branch(reduce, main, channels, activation, dropout)
        self.activation = activation()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.activation(inputs + self.branch(inputs))


class Down(nn.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        inner = outputs // 4
        reduce = nn.Conv2d(inputs, inner, 2, stride=2, bias=False)
        main = nn.Conv2d(inner, inner, 3, padding=1, bias=False)
        self.branch = _branch(reduce, [main], outputs, PReLU, dropout)
        self.activation = PReLU()
        self.new_channels = outputs - inputs

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        skip, indices = F.max_pool2d(inputs, 2, return_indices=True)
        skip = F.pad(skip, (0, 0, 0, 0, 0, self.new_channels))
        return self.activation(self.branch(inputs) + skip), indices


class Up(nn.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        inner = inputs // 4
        reduce = nn.Conv2d(inputs, inner, 1, bias=False)
        main = nn.ConvTranspose2d(inner, inner, 2, stride=2, bias=False)
        self.branch = _branch(reduce, [main], outputs, nn.ReLU, dropout)
        self.skip = nn.Sequential(
            nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        )

    def forward(self, inputs: Tensor, indices: Tensor) -> Tensor:
        branch = self.branch(inputs)
        # A scatter is MaxUnpool2d that also runs in deterministic mode and exports to ONNX.
        values = _by_position(self.skip(inputs))
        skip = torch.zeros_like(_by_position(branch)).scatter(1, _by_position(indices), values)
        return torch.relu(branch + skip.mT.reshape(branch.shape))


def _by_position(maps: Tensor) -> Tensor:
    """(B, H W, C), which is how channels-last maps lie in memory."""
    return maps.flatten(2).mT


def _context_stage(dropout: float) -> list[nn.Module]:
    return [
        block
        for small, large in [(2, 4), (8, 16)]
        for block in (
            Bottleneck(128, dropout),
            Bottleneck(128, dropout, dilation=small),
            Bottleneck(128, dropout, asymmetric=True),
            Bottleneck(128, dropout, dilation=large),
        )
    ]


class ENet(nn.Module):
    def __init__(self, channels: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.initial = nn.Conv2d(channels, 16 - channels, 3, stride=2, padding=1, bias=False)
        self.initial_norm = nn.Sequential(nn.BatchNorm2d(16), PReLU())
        self.down1 = Down(16, 64, dropout / 10)
        self.stage1 = nn.Sequential(*(Bottleneck(64, dropout / 10) for _ in range(4)))
        self.down2 = Down(64, 128, dropout)
        self.stages2and3 = nn.Sequential(*_context_stage(dropout), *_context_stage(dropout))
        self.up4 = Up(128, 64, dropout)
        self.stage4 = nn.Sequential(
            *(Bottleneck(64, dropout, activation=nn.ReLU) for _ in range(2))
        )
        self.up5 = Up(64, 16, dropout)
        self.stage5 = Bottleneck(16, dropout, activation=nn.ReLU)
        self.output = nn.ConvTranspose2d(16, outputs, 2, stride=2)

    def forward(self, images: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, K, H, W), for sides that are multiples of 8."""
        # Parts that differ in layout or type would be joined in the slower of each.
        images = images.contiguous(memory_format=torch.channels_last)
        maps = self.initial(images)
        maps = self.initial_norm(torch.cat([maps, F.max_pool2d(images, 2).to(maps.dtype)], 1))
        maps, fine_indices = self.down1(maps)
        maps, coarse_indices = self.down2(self.stage1(maps))
        maps = self.up4(self.stages2and3(maps), coarse_indices)
        maps = self.up5(self.stage4(maps), fine_indices)
        return self.output(self.stage5(maps))


def enet(input_shape: tuple[int, ...], outputs: int, dropout: float = 0.1) -> nn.Module:
    return AnySize(ENet(input_shape[0], outputs, dropout), stride=8)
