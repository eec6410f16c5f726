"""From images to a network's inputs."""

from dataclasses import dataclass, fields
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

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
    resized = F.interpolate(to_unit(images), size, mode=mode, antialias=True)
    return resized.clamp(0, 1) if images.dtype == torch.uint8 and mode == "bicubic" else resized


@dataclass(frozen=True)
class Preprocessing:
    channels: int
    size: tuple[int, int]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    levels: tuple[int, int] | None = None
    """Black and white, in images of more than 8 bits. By default, 0 and 65535."""
    interpolation: str = "bilinear"

    @property
    def description(self) -> dict[str, Any]:
        """For keys and saved models. Settings at their default stay out, so that a new one leaves
        keys as they are."""
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self)}
        return {name: value for name, (value, default) in values.items() if value != default}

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
        black, white = self.levels or (0, 65535)
        return ((images.long() - black) * 256 // (white - black + 1)).clamp_(0, 255).byte()

    def normalise(self, images: Tensor) -> Tensor:
        """(B, C, H, W) uint8 or float -> float32."""
        images = to_unit(images)
        return (images - _per_channel(self.mean, images)) / _per_channel(self.deviation, images)


def _per_channel(values: tuple[float, ...], like: Tensor) -> Tensor | float:
    return values[0] if len(values) == 1 else like.new_tensor(values)[:, None, None]
