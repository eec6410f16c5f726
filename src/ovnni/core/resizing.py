"""Scaling and resizing tensors of images and of labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.transfer import to_device_async

MID_GREY = 128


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
    """A runtime may choose bf16, which holds whole grey levels exactly, and small ones best."""
    levels = images.float() if images.dtype == torch.uint8 else 255 * images.float()
    rows = _resized_rows(levels - MID_GREY, size[0], mode)
    return (_resized_rows(rows.mT, size[1], mode).mT + MID_GREY) / 255


def _resized_rows(images: Tensor, height: int, mode: str) -> Tensor:
    """Each new row is its nearest old one, plus a share of each step between old rows. In bf16 a
    row's weights do not add up to 1, so weighting the pixels themselves would draw stripes on flat
    areas, and those make an image unknown."""
    old_rows = torch.arange(images.shape[2])
    old_height = old_rows[-1] + 1
    # Positions are whole numbers, of 1 / (2 height) old rows. bf16 cannot count beyond 256.
    old_centres = (2 * old_rows + 1) * height
    new_centres = (2 * torch.arange(height)[:, None] + 1) * old_height
    distances = (old_centres - new_centres).abs() / (2 * old_height.clamp(min=height))
    weights, nearest = resampling_weights(distances, mode), new_centres // (2 * height)
    weight_above, weight_from_here = weights.cumsum(1) - weights, weights.flip(1).cumsum(1).flip(1)
    shares = torch.where(old_rows <= nearest, -weight_above, weight_from_here)
    steps = images - images.index_select(2, (old_rows - 1).clamp(min=0))
    return images.index_select(2, nearest[:, 0]) + shares @ steps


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
