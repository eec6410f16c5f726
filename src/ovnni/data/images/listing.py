"""Finding image files."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.core.files import path_text
from ovnni.data.images.own_outputs import holds_outputs, is_run_or_model, output_names

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
}
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def normalised_name(name: str) -> str:
    """One spelling of a file name: macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", path_text(name))


def contents(folder: Path) -> list[Path]:
    """A folder's entries in a fixed order, less what operating systems and ovnni leave behind."""
    if not folder.is_dir():
        raise OvnniError(f"There is no folder {folder}.")
    outputs = output_names(folder)
    entries = [
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".")
        and entry.name.lower() not in SYSTEM_FILES
        and entry.name not in outputs
        and (is_image(entry) or not _is_output_folder(entry))
    ]
    return sorted(entries, key=name_order)


def _is_output_folder(path: Path) -> bool:
    if not path.is_dir():
        return False
    if is_run_or_model(path):  # We put no image there, so any is the user's.
        return not any(map(is_image, path.iterdir()))
    # A link may lead back to a folder that is being listed.
    return not path.is_symlink() and holds_outputs(path) and not has_images(path)


def name_order(path: Path) -> tuple[str, str]:
    return normalised_name(path.stem), normalised_name(path.name)


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in contents(folder) if entry.is_dir()]


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file at any depth. Links are followed, but not in circles."""
    if (resolved := folder.resolve()) not in _above:
        for entry in contents(folder):
            yield from walk(entry, (*_above, resolved)) if entry.is_dir() else [entry]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def has_images(folder: Path) -> bool:
    return any(map(is_image, walk(folder)))


def find_images(folder: Path, notes: list[str]) -> list[Path]:
    """The images at any depth. Other files are named in `notes`."""
    files = list(walk(folder))
    notes += [f"Skipped {path}: not an image format." for path in files if not is_image(path)]
    return list(filter(is_image, files))
