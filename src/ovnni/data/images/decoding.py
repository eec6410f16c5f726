"""Reading image files as people have them, and as a viewer shows them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from ovnni.core.errors import FileError, UnreadableImageError
from ovnni.data.images.heic import register_heic

register_heic()

MAX_PIXELS = 64_000_000
TAGS = ExifTags.Base
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's own `exif_transpose` also rewrites the tags, and fails on odd
ones."""
BANDS_BY_PHOTOMETRIC = {0: 1, 1: 1, 3: 1, 5: 4}
"""TIFF's grey, palette and CMYK. Its other colour spaces have three bands."""


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray
    """(H, W, C): uint8, or int32 where the file has more than 8 bits."""
    full_size: tuple[int, int]
    """The height and width of the upright image, which a reduced JPEG's pixels have less of."""
    was_turned: bool = False
    has_transparency: bool = False


@dataclass(frozen=True)
class Encoded:
    """A file's content, which is read as a path is."""

    content: bytes
    name: str

    def __str__(self) -> str:
        return self.name

    def open(self, mode: str) -> BinaryIO:
        return io.BytesIO(self.content)

    def read_bytes(self) -> bytes:
        return self.content


ImageFile = Path | Encoded


@contextmanager
def opened(path: ImageFile) -> Iterator[Any]:
    """Not yet decoded. What cannot be read rightly is refused from the header."""
    too_large = FileError(path, f"has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
        with path.open("rb") as file:
            _refuse_unsupported_tiff(path, file)
            with Image.open(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                if _has_several_pictures(image):
                    raise FileError(path, "holds several pages or frames", "Save each as a file.")
                yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError) as error:
        cause = "empty, or not an image" if type(error) is Image.UnidentifiedImageError else error
        raise UnreadableImageError(path, f"is unreadable ({str(cause).strip()})") from error


def _refuse_unsupported_tiff(path: ImageFile, file: BinaryIO) -> None:
    """Pillow calls some of these no image at all, and silently drops the bands of others."""
    header = file.read(16)
    if header[:4] in TiffImagePlugin.PREFIXES and len(header) == 16:
        is_big = header[2] == 43
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_big else header[:8])
        file.seek(tags.next or 0)
        tags.load(file)
        bands = tags.get(TAGS.SamplesPerPixel, 1)
        alphas = sum(kind in (1, 2) for kind in tags.get(TAGS.ExtraSamples, ()))
        if bands - alphas > BANDS_BY_PHOTOMETRIC.get(
            tags.get(TAGS.PhotometricInterpretation, 1), 3
        ):
            raise FileError(path, f"has {bands} bands", "Save one grey or three colour bands.")
        if 3 in tags.get(TAGS.SampleFormat, ()) and (bands, *tags[TAGS.BitsPerSample]) != (1, 32):
            raise _floating_point_error(path)
    file.seek(0)


def _floating_point_error(path: ImageFile) -> FileError:
    return FileError(
        path, "has floating-point pixels, whose range is unknown", "Save it with 8 or 16 bits."
    )


def _has_several_pictures(image: Any) -> bool:
    """Phones add previews and depth maps to JPEG and HEIC files, and scanners thumbnails to
    TIFF."""
    if image.format in ("MPO", "HEIF") or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    for page in range(1, image.n_frames):
        image.seek(page)
        if not image.tag_v2.get(TAGS.NewSubfileType, 0) & 1:
            return True
    image.seek(0)
    return False


def orientation_of(image: Image.Image) -> int:
    with suppress(SyntaxError, ValueError, TypeError, OSError):  # A viewer ignores broken tags too.
        return int(image.getexif().get(TAGS.Orientation, 1))
    return 1


def upright(image: Image.Image) -> Image.Image:
    image.load()  # This turns a TIFF, and clears its tag.
    return _turned(image, orientation_of(image))


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width."""
    with opened(path) as image:
        return _upright_size(image)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    is_sideways = image.format != "TIFF" and 5 <= orientation_of(image) <= 8
    return image.size if is_sideways else (image.height, image.width)


def has_deep_colours(image: Any) -> bool:
    """Pillow would keep only the high byte of these, which for 10-bit data is nearly black."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "TIFF":
        return max(image.tag_v2.get(TAGS.BitsPerSample, [8])) > 8
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)


def decode(
    path: ImageFile, channels: int = 3, jpeg_side: int | None = None, *, ignore_alpha: bool = False
) -> Decoded:
    """A JPEG is decoded at the smallest scale that leaves both its sides at `jpeg_side` or more."""
    with opened(path) as image:
        if image.mode == "F":
            raise _floating_point_error(path)
        if has_deep_colours(image):
            orientation = orientation_of(image)
            pixels = _deep_colours(path, orientation, channels)
            return Decoded(pixels, pixels.shape[:2], orientation in TURNS)
        full_size = _upright_size(image)
        if jpeg_side:
            image.draft(None, (jpeg_side, jpeg_side))
        was_turned, picture = orientation_of(image) in TURNS, upright(image)
        if ignore_alpha:
            picture = picture.convert("RGBA").convert("RGB")
        return Decoded(
            pixels_of(picture, channels), full_size, was_turned, _has_transparency(picture)
        )


def _deep_colours(path: ImageFile, orientation: int, channels: int) -> np.ndarray:
    import imagecodecs

    content = path.read_bytes()
    is_png = imagecodecs.png_check(content)
    stored = imagecodecs.png_decode(content) if is_png else imagecodecs.tiff_decode(content)
    is_planar = stored.shape[-1] > 4
    planes = (stored if is_planar else np.moveaxis(stored, -1, 0)).astype(np.int32)
    if len(planes) in (2, 4):
        opacity = planes[-1] / 65535
        planes = (planes[:-1] * opacity + 65535 * (1 - opacity)).round().astype(np.int32)
    turned = np.dstack(
        [np.asarray(_turned(Image.fromarray(plane), orientation)) for plane in planes]
    )
    if channels == 1:
        return turned.mean(2, keepdims=True).astype(np.int32)
    return np.broadcast_to(turned, (*turned.shape[:2], 3))


def _has_transparency(image: Image.Image) -> bool:
    if not image.has_transparency_data or image.mode.startswith("I"):
        return False
    return image.convert("RGBA").getchannel("A").getextrema() != (255, 255)


def pixels_of(image: Image.Image, channels: int) -> np.ndarray:
    """(H, W, channels), on white where it is transparent: uint8, or int32 beyond 8 bits."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    if image.mode.startswith("I"):
        return np.broadcast_to(
            np.array(image, np.int32)[..., None], (image.height, image.width, channels)
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
