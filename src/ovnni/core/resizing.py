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
        resized = _resized_by_products(images, size, mode)
    else:
        resized = F.interpolate(to_unit(images), size, mode=mode, antialias=True)
    return resized.clamp(0, 1) if images.dtype == torch.uint8 and mode == "bicubic" else resized


def _resized_by_products(images: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    """A runtime may choose bf16. That holds whole grey levels exactly, so they stay apart from the
    small corrections until the end. Rounded between the two passes, they would leave streaks."""
    levels = images.float() if images.dtype == torch.uint8 else 255 * images.float()
    rows, row_shares = _resampling(levels.shape[2], size[0], mode)
    columns, column_shares = _resampling(levels.shape[3], size[1], mode)
    nearest, correction = levels.index_select(2, rows), row_shares @ _steps(levels, 2)
    across = (_steps(nearest, 3) + _steps(correction, 3)) @ column_shares.T
    return (nearest.index_select(3, columns) + (correction.index_select(3, columns) + across)) / 255


def _steps(images: Tensor, axis: int) -> Tensor:
    """Each pixel less the one before it, and 0 for the first."""
    return images - images.index_select(axis, (torch.arange(images.shape[axis]) - 1).clamp(min=0))


def _resampling(old_side: int, new_side: int, mode: str) -> tuple[Tensor, Tensor]:
    """(new,) and (new, old): each new pixel is its nearest old one, plus a share of each step. In
    bf16 a pixel's weights do not add up to 1, so weighting the pixels themselves would draw stripes
    on flat areas, and those make an image unknown."""
    old_pixels = torch.arange(old_side)
    old_count = old_pixels[-1] + 1
    # Positions are whole numbers, of 1 / (2 new_side) old pixels. bf16 cannot count beyond 256.
    old_centres = (2 * old_pixels + 1) * new_side
    new_centres = (2 * torch.arange(new_side)[:, None] + 1) * old_count
    distances = (old_centres - new_centres).abs() / (2 * old_count.clamp(min=new_side))
    weights, nearest = resampling_weights(distances, mode), new_centres // (2 * new_side)
    weight_before, weight_from_here = weights.cumsum(1) - weights, weights.flip(1).cumsum(1).flip(1)
    return nearest[:, 0], torch.where(old_pixels <= nearest, -weight_before, weight_from_here)


def resampling_weights(x: Tensor, mode: str) -> Tensor:
    """(..., new, old): a triangle or Keys' cubic of `x`, the distance between a new pixel's centre
    and an old one's, in whichever of the two is the wider."""
    if mode == "bicubic":
        # In factors, since the expanded terms would cancel in bf16.
        near, far = (1 - x) * (1 + x * (1 - 1.5 * x)), (1 - x) * (2 - x) * (2 - x) / 2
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
