"""Adaptive average pooling that also runs on Apple's GPUs, which lack it for uneven cells."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def pooled_by_products(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """`F.adaptive_avg_pool2d(maps, size)`, as two matrix products."""
    down, across = (
        F.adaptive_avg_pool1d(torch.eye(old), new).to(maps)
        for old, new in zip(maps.shape[2:], size, strict=True)
    )
    return down.T @ maps @ across


class PortablePooling(nn.Module):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def forward(self, maps: Tensor) -> Tensor:
        pool = pooled_by_products if maps.is_mps else F.adaptive_avg_pool2d
        return pool(maps, self.size)
