"""The pixels of an image in any form that a model takes. None of this imports torch."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ovnni.core.errors import OvnniError
from ovnni.data.images.decoding import Decoded, decode, pixels_of, upright

ImageLike = Any
"""A path, a PIL image, an array (H, W) or (H, W, C), or a tensor (C, H, W)."""


def decode_any(image: ImageLike, channels: int, jpeg_side: int | None) -> Decoded:
    if isinstance(image, str | PathLike):
        return decode(Path(image).expanduser(), channels, jpeg_side)
    pixels = _pixels(image, channels)
    return Decoded(pixels, pixels.shape[:2])


def _pixels(image: Any, channels: int) -> np.ndarray:
    """(H, W, channels)."""
    if isinstance(image, Image.Image):
        return pixels_of(upright(image), channels)
    if hasattr(image, "detach"):
        image = image.detach().cpu().movedim(0, -1) if image.ndim == 3 else image.detach().cpu()
    array = np.atleast_3d(np.asarray(image))
    if array.ndim != 3 or array.shape[2] > 4 or not array.size or array.dtype.kind not in "uif":
        raise OvnniError(
            "An image is a path, a PIL image, an array (H, W) or (H, W, C), or a tensor (C, H, W); "
            f"not {type(image).__name__} {getattr(image, 'shape', '')}. Pass several as a list."
        )
    if array.dtype == np.uint8:
        return pixels_of(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array), channels)
    if array.dtype.kind == "f" and array.max() > 32:
        raise OvnniError("A float image must run from 0 to 1. Divide it by 255.")
    if array.dtype == np.int64 and array.max() < 256:
        return _pixels(array.astype(np.uint8), channels)
    if array.shape[2] not in (1, channels):
        raise OvnniError(
            f"The model takes {channels} channel(s), and the image has {array.shape[2]}."
        )
    kind = np.float32 if array.dtype.kind == "f" else np.int32
    return np.broadcast_to(array.astype(kind), (*array.shape[:2], channels))
