"""Lets Pillow open HEIC files, and imports pillow-heif only for the first of them.

Its wheels hold the x265 encoder, which is under the GPL, so everything else works without it. The
decode-only pi-heif is no alternative: it is discontinued, and has a known heap overflow.
"""

from typing import IO, Any

from PIL import Image

BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")


def register_heic() -> None:
    Image.register_open("HEIF", _open, _is_heif)


def _is_heif(start: bytes) -> bool:
    """A file begins with a box: four bytes of length, its type, and the major brand."""
    return start[4:8] == b"ftyp" and start[8:12] in BRANDS


def _open(file: IO[bytes], name: str | bytes) -> Any:
    try:
        import pillow_heif
    except ImportError as error:
        raise OSError("HEIC needs `pip install pillow-heif`") from error
    pillow_heif.options.THUMBNAILS = False
    return pillow_heif.HeifImageFile(file, name)
