"""Scaling and resizing tensors of images and of labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.transfer import to_device_async


def to_unit(images: Tensor) -> Tensor:
    """uint8 runs from 0 to 255, and floats from 0 to 1, as in torchvision."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


def per_channel(values: tuple[float, ...], like: Tensor) -> Tensor | float:
    if len(values) == 1:
        return values[0]
    return to_device_async(torch.tensor(values, dtype=like.dtype), like.device)[:, None, None]


def resize_images(images: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """(B, C, H, W) -> (B, C, *size). It does not round, so that an exported graph can match it."""
    if all(isinstance(side, int) for side in images.shape[2:]) and images.shape[2:] == size:
        return images
    if torch.compiler.is_exporting():
        # Runtimes ignore or refuse ONNX's antialiased Resize. Two matrix products are the same.
        down, across = (_resize_weights(images.shape[2 + n], size[n], mode) for n in (0, 1))
        resized = down @ to_unit(images) @ across.T
    else:
        resized = F.interpolate(to_unit(images), size, mode=mode, antialias=True)
    return resized.clamp(0, 1) if images.dtype == torch.uint8 and mode == "bicubic" else resized


def _resize_weights(old_side: int, new_side: int, mode: str) -> Tensor:
    old_centres = torch.arange(old_side, dtype=torch.float32) + 0.5
    scale = (old_centres[-1] + 0.5) / new_side
    new_centres = (torch.arange(new_side, dtype=torch.float32)[:, None] + 0.5) * scale
    return resampling_weights((old_centres - new_centres).abs() / scale.clamp(min=1), mode)


def resampling_weights(x: Tensor, mode: str) -> Tensor:
    """(..., new, old): a triangle or Keys' cubic of `x`, the distance between a new pixel's centre
    and an old one's, in whichever of the two is the wider."""
    if mode == "bicubic":
        near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
        weights = torch.where(x < 1, near, torch.where(x < 2, far, 0))
    else:
        weights = (1 - x).clamp(min=0)
    return weights / weights.sum(-1, keepdim=True)


def resize_labels(labels: Tensor, size: Sequence[int]) -> Tensor:
    """(B, H, W) -> (B, *size), by the label at each cell's centre. (B,) passes unchanged."""
    if tuple(labels.shape[1:]) == tuple(size):
        return labels
    resized = F.interpolate(labels[:, None].float(), tuple(size), mode="nearest-exact")
    return resized[:, 0].to(labels.dtype)
