"""From images to a network's inputs. Only the methods on tensors import torch."""

from dataclasses import dataclass, fields
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from torch import Tensor

BATCH_PIXELS = 2**19
PIXEL_SCALES = {
    "unit": ((0.0,), (1.0,)),
    "signed": ((0.5,), (0.5,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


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
        """Settings at their default stay out, so that a new one leaves keys as they are."""
        changed = (field for field in fields(self) if getattr(self, field.name) != field.default)
        return {field.name: getattr(self, field.name) for field in changed}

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

    def levels_in_8_bits(self, levels: Any) -> Any:
        """For an array or a tensor of int64. By default, 16-bit values keep their high byte."""
        black, white = self.levels or (0, 65535)
        return ((levels - black) * 256 // (white - black + 1)).clip(0, 255)

    def resize_array(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W, C) -> (1, C, *size) in float32, as `resize` gives it: torch's antialiased resize
        is Pillow's, on floats."""
        is_float = pixels.dtype.kind == "f"
        if pixels.dtype != np.uint8 and not is_float:
            pixels = self.levels_in_8_bits(pixels.astype(np.int64))
        resampling = Image.Resampling[self.interpolation.upper()]
        planes = [
            np.asarray(Image.fromarray(plane.astype("f4")).resize(self.size[::-1], resampling))
            for plane in pixels.transpose(2, 0, 1)
        ]
        resized = np.stack(planes)[None]
        return resized if is_float else (resized / np.float32(255)).clip(0, 1)

    def resize(self, images: "Tensor") -> "Tensor":
        from ovnni.core.resizing import resize_images

        return resize_images(self.in_8_bits(images), self.size, self.interpolation)

    def in_8_bits(self, images: "Tensor") -> "Tensor":
        """Wider integers become uint8, and other images pass unchanged."""
        if images.itemsize == 1 or images.is_floating_point():
            return images
        return self.levels_in_8_bits(images.long()).byte()

    def normalise(self, images: "Tensor") -> "Tensor":
        """(B, C, H, W) uint8 or float -> float32."""
        from ovnni.core.resizing import per_channel, to_unit

        images = to_unit(images)
        return (images - per_channel(self.mean, images)) / per_channel(self.deviation, images)
