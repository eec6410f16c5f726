"""The pixels of an image in any form: a path, a file's bytes, a PIL image, an array or a tensor.

Each form gives what the file would, or an error where its values could mean two things. None of
this imports torch.
"""

import io
from os import PathLike
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ovnni.core.errors import FileError, OvnniError
from ovnni.core.preprocessing import Preprocessing
from ovnni.data.images.decoding import Decoded, Encoded, decode, pixels_of, upright

ImageLike = Any
"""A path, a file's bytes, a PIL image, an array (H, W) or (H, W, C), or a tensor (C, H, W)."""
OVERSHOOT = 0.2
"""How far a bicubic resize may take floats beyond 0 and 1."""
STRAY_PIXELS = 0.001
"""This share of an image's darkest and brightest pixels says nothing about its range."""
LEAST_16_BIT_WHITE = 2**14
"""An image with no brighter level may well have only 10, 12 or 14 bits."""


def read_pixels(
    image: ImageLike, preprocessing: Preprocessing, *, any_floats: bool = False
) -> Decoded:
    """As a model with this preprocessing is to see them. Floats must run from 0 to 1, unless it
    takes `any_floats`."""
    channels, levels = preprocessing.channels, preprocessing.levels
    if file := _as_file(image):
        decoded = decode(file, channels, preprocessing.jpeg_side)
        check_depth(file, level_range(decoded.pixels), levels)
        return decoded
    if isinstance(image, Image.Image):
        pixels = pil_pixels(image, channels)
    else:
        pixels = _with_channels(_narrowed(_as_array(image), levels), channels)
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind == "f":
        _check_floats(low, high, any_floats)
    elif pixels.dtype != np.uint8:
        check_depth("The image", level_range(pixels), levels)
    elif levels and levels != (0, 65535) and 0 < high <= levels[1] >> 8:
        raise OvnniError(
            f"The model reads levels from {levels[0]} to {levels[1]}, and this 8-bit image looks "
            "like only their high bytes, which is all that Pillow and OpenCV keep of deep colours. "
            "Pass the file's path or bytes, or an array of uint16."
        )
    return Decoded(pixels, pixels.shape[:2])


def pil_pixels(image: Image.Image, channels: int, *, as_stored: bool = False) -> np.ndarray:
    """(H, W, channels), upright unless it is wanted `as_stored`."""
    if not as_stored and (file := _as_file(image)):
        return decode(file, channels).pixels
    if not all(image.size):
        raise OvnniError(f"The PIL image has no pixels: it is {image.width}x{image.height}.")
    try:
        if not as_stored:
            _check_not_turned_already(image)
        return pixels_of(image if as_stored else upright(image), channels)
    except (OSError, ValueError, AssertionError) as error:
        cause = str(error) or "its file is closed"
        raise OvnniError(f"The PIL image of mode {image.mode} cannot be read: {cause}.") from error


def _check_not_turned_already(image: Image.Image) -> None:
    """`rotate` and `transpose` leave the tag in place. A camera also notes the size as stored."""
    exif = image.getexif()
    stored = exif.get_ifd(ExifTags.IFD.Exif)
    size = stored.get(ExifTags.Base.ExifImageWidth), stored.get(ExifTags.Base.ExifImageHeight)
    is_on_its_side = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    if is_on_its_side and not image.format and size != image.size == size[::-1]:
        raise OvnniError(
            "The PIL image has been turned, but its EXIF tag still asks for a turn. Use "
            "ImageOps.exif_transpose for that, or pass the file or np.asarray(image)."
        )


def is_normalised(low: float, high: float) -> bool:
    """Whether floats in this range are no plain picture."""
    return low < -OVERSHOOT or high > 1 + OVERSHOOT


def level_range(pixels: np.ndarray) -> tuple[int, int] | None:
    """The darkest and the brightest level, of an image with more than 8 bits."""
    if pixels.itemsize == 1 or pixels.dtype.kind == "f":
        return None
    values = np.sort(pixels.flatten()[:: 1 + pixels.size // 2**18])
    strays = int(STRAY_PIXELS * len(values))
    return int(values[strays]), int(values[-1 - strays])


def check_depth(name: Any, found: tuple[int, int] | None, levels: tuple[int, int] | None) -> None:
    """For an image whose `level_range` was `found`, and a model that reads those `levels`."""
    if not found:
        return
    low, high = found
    if levels is None and high and not (low >= 0 and LEAST_16_BIT_WHITE <= high < 2**16):
        cause = f"has levels from {low} to {high}, so what is white in it is unknown"
        raise FileError(name, cause, "The model was trained on 8-bit images: convert it to 8 bits.")
    is_whole_depth = levels and levels[0] == 0 and (levels[1] + 1).bit_count() == 1
    if levels and is_whole_depth and high > 2 * levels[1]:
        cause = f"has levels from {low} to {high}, and for the model {levels[1]} is white"
        raise FileError(name, cause, f"Convert it to {levels[1].bit_length()} bits.")


def _as_file(image: ImageLike) -> Path | Encoded | None:
    if isinstance(image, str | PathLike):
        return Path(image).expanduser()
    if isinstance(image, bytes | bytearray | memoryview):
        return Encoded(bytes(image), "The image")
    if isinstance(image, io.RawIOBase | io.BufferedIOBase | SpooledTemporaryFile):
        if image.seekable():
            image.seek(0)
        return Encoded(image.read() or b"", "The image")
    # Until it is decoded, a PIL image is its file, of which Pillow would misread some kinds.
    file = getattr(image, "fp", None)
    if isinstance(image, Image.Image) and getattr(image, "tile", None) and file and not file.closed:
        if getattr(image, "is_animated", False):
            return None  # The user has chosen a frame.
        position = file.tell()
        file.seek(0)
        content = file.read()
        file.seek(position)
        return Encoded(content, str(getattr(image, "filename", "") or "The image"))
    return None


def _as_array(image: Any) -> np.ndarray:
    """(H, W, C)."""
    given = (
        f"{type(image).__name__} {getattr(image, 'dtype', '')} {tuple(getattr(image, 'shape', ()))}"
    )
    if hasattr(image, "requires_grad"):
        image = image.detach().cpu().to_dense()
        image = image.float() if image.is_floating_point() else image
        image = image.movedim(0, -1) if image.ndim == 3 else image
    array = np.asarray(None if isinstance(image, list | tuple) else image)
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim != 3 or array.shape[2] > 4 or not array.size or array.dtype.kind not in "uif":
        raise OvnniError(
            "An image is a path, a file's bytes, a PIL image, an array (H, W) or (H, W, C), or a "
            f"tensor (C, H, W); not {given}. Pass several as a list."
        )
    return array


def _narrowed(array: np.ndarray, levels: tuple[int, int] | None) -> np.ndarray:
    """Signed integers are what arithmetic on 8-bit images gives, so small ones are those."""
    if array.dtype.kind != "i" or array.min() < 0 or array.max() > 255:
        return array
    if levels and levels != (0, 255) and array.any():
        raise OvnniError(
            f"An image of {array.dtype} below 256 could have 8 bits, or be a dark one with the "
            f"model's levels from {levels[0]} to {levels[1]}. Pass it as uint8 or as uint16."
        )
    return array.astype(np.uint8)


def _with_channels(array: np.ndarray, channels: int) -> np.ndarray:
    if array.dtype == np.uint8:
        return pixels_of(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array), channels)
    if array.shape[2] not in (1, channels):
        raise OvnniError(
            f"The model takes {channels} channel(s), and the image has {array.shape[2]}."
        )
    kind = np.float32 if array.dtype.kind == "f" else np.int64
    return np.broadcast_to(array.astype(kind), (*array.shape[:2], channels))


def _check_floats(low: float, high: float, any_floats: bool) -> None:
    if not np.isfinite([low, high]).all():
        raise OvnniError("The image holds NaN or infinity.")
    if high > 32 or (is_normalised(low, high) and not any_floats):
        raise OvnniError(
            f"A float image must run from 0 to 1, and this one runs from {low:.3g} to {high:.3g}. "
            "Divide levels by 255, and leave normalising to the model."
        )
