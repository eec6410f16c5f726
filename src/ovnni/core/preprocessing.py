"""From images to a network's inputs."""

from dataclasses import dataclass, fields
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.levels import to_8_bits
from ovnni.core.transfer import to_device_async

BATCH_PIXELS = 2**19
PIXEL_SCALES = {
    "unit": ((0.0,), (1.0,)),
    "signed": ((0.5,), (0.5,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


def to_unit(images: Tensor) -> Tensor:
    """uint8 runs from 0 to 255, and floats from 0 to 1, as in torchvision."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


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


@dataclass(frozen=True)
class Preprocessing:
    channels: int
    size: tuple[int, int]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    levels: tuple[int, int] | None = None
    """Black and white, in images of more than 8 bits. By default, 0 and 65535."""
    interpolation: str = "bilinear"
    jpeg_side: int | None = None
    """JPEG files are decoded at the smallest scale that leaves both sides this long."""

    @property
    def description(self) -> dict[str, Any]:
        """Settings at their default stay out, so that a new one leaves
        keys as they are."""
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self)}
        return {name: value for name, (value, default) in values.items() if value != default}

    @property
    def for_keys(self) -> dict[str, Any]:
        """The images' own digests already cover how they were decoded."""
        return {name: value for name, value in self.description.items() if name != "jpeg_side"}

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.channels, *self.size)

    @property
    def batch_size(self) -> int:
        """For scoring. Large images go one at a time, which bounds N + 1 networks' outputs."""
        return max(1, BATCH_PIXELS // max(512, prod(self.size)))

    def resize(self, images: Tensor) -> Tensor:
        return resize_images(self.in_8_bits(images), self.size, self.interpolation)

    def in_8_bits(self, images: Tensor) -> Tensor:
        """Wider integers become uint8, and other images pass unchanged."""
        if images.dtype == torch.uint8 or images.is_floating_point():
            return images
        return to_8_bits(images.long(), self.levels).byte()

    def normalise(self, images: Tensor) -> Tensor:
        """(B, C, H, W) uint8 or float -> float32."""
        images = to_unit(images)
        return (images - _per_channel(self.mean, images)) / _per_channel(self.deviation, images)


def _per_channel(values: tuple[float, ...], like: Tensor) -> Tensor | float:
    if len(values) == 1:
        return values[0]
    return to_device_async(torch.tensor(values, dtype=like.dtype), like.device)[:, None, None]
