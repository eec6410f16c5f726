"""Finding and reading image files as people have them."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ovnni.data.split import Lazy
from ovnni.errors import OvnniError

MAX_PIXELS = 64_000_000
SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


class UnreadableImageError(OvnniError):
    """An empty, truncated or otherwise undecodable file."""


def normalised_name(name: str) -> str:
    """One spelling of a file name: macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def contents(folder: Path) -> list[Path]:
    """A folder's entries in a fixed order, less what operating systems leave behind."""
    if not folder.is_dir():
        raise OvnniError(f"There is no folder {folder}.")
    entries = [
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_FILES
    ]
    return sorted(
        entries, key=lambda entry: (normalised_name(entry.stem), normalised_name(entry.name))
    )


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in contents(folder) if entry.is_dir()]


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file at any depth. Links are followed, but not in circles."""
    if (resolved := folder.resolve()) not in _above:
        for entry in contents(folder):
            yield from walk(entry, (*_above, resolved)) if entry.is_dir() else [entry]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def find_images(folder: Path, notes: list[str]) -> list[Path]:
    """The images at any depth. Other files are named in `notes`."""
    files = list(walk(folder))
    notes += [f"Skipped {path}: not an image format." for path in files if not is_image(path)]
    return list(filter(is_image, files))


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Decoded, and turned as its EXIF orientation says. The size is checked from the header."""
    too_large = OvnniError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels.")
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = "empty, or not an image" if type(error) is Image.UnidentifiedImageError else error
        raise UnreadableImageError(f"{path} is unreadable ({cause}).") from error


def pixels_of(image: Image.Image, channels: int) -> Tensor:
    """(channels, H, W) uint8. Alpha is dropped, and 16-bit values keep their high byte."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).astype(int).clip(0, 65535) >> 8).astype("u1"))
    elif image.mode == "P":
        image = image.convert("RGBA")
    pixels = np.array(image.convert("L" if channels == 1 else "RGB"))
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1).contiguous()


def read_image(path: Path, channels: int = 3) -> Tensor:
    with opened(path) as image:
        return pixels_of(image, channels)


def image_files(paths: list[Path], channels: int = 3) -> Lazy:
    return Lazy(partial(read_image, channels=channels), paths)
