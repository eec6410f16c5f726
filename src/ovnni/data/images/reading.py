"""Image files as tensors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ovnni.data.images.decoding import Decoded, decode


def as_tensor(pixels: np.ndarray) -> Tensor:
    """(H, W, C) -> (C, H, W)."""
    return torch.from_numpy(np.array(pixels.transpose(2, 0, 1), order="C"))


def read_image(path: Path, channels: int = 3) -> Tensor:
    return as_tensor(decode(path, channels).pixels)


@dataclass(frozen=True)
class ImageReader:
    """Reads the samples that are files."""

    channels: int = 3
    ignore_alpha: bool = False

    def decode(self, path: Path, jpeg_side: int | None = None) -> Decoded:
        return decode(path, self.channels, jpeg_side, ignore_alpha=self.ignore_alpha)

    def __call__(self, path: Path, jpeg_side: int | None = None) -> Tensor:
        return as_tensor(self.decode(path, jpeg_side).pixels)
