"""Finding image files."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from ovnni.core.errors import OvnniError
from ovnni.core.files import path_text

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
}
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def normalised_name(name: str) -> str:
    """One spelling of a file name: macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", path_text(name))


def contents(folder: Path) -> list[Path]:
    """A folder's entries in a fixed order, less what operating systems leave behind."""
    if not folder.is_dir():
        raise OvnniError(f"There is no folder {folder}.")
    entries = [
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_FILES
    ]
    return sorted(entries, key=name_order)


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


class ImageIndex:
    """Finds images by the names that a label file gives them, which are often from another machine:
    with its folders in front, with backslashes, in another case, or with no extension."""

    def __init__(self, root: Path, images: Iterable[Path]) -> None:
        self.root = root
        self.by_name: dict[str, list[Path]] = defaultdict(list)
        for path in images:
            for name in (path.name, path.stem):
                self.by_name[_folded(name)].append(path)

    def find(self, written: str, near: Iterable[Path] = ()) -> list[Path]:
        """The best matches: those that share most folders with `written`, then those in the first
        of the folders `near` that has any, then those spelled exactly so."""
        wanted = PurePosixPath(written.replace("\\", "/"))
        matches = self.by_name.get(_folded(wanted.name), [])
        if len(matches) > 1:
            depths = [_shared_folders(path, wanted) for path in matches]
            matches = [
                path for path, depth in zip(matches, depths, strict=True) if depth == max(depths)
            ]
            for folder in near:
                if inside := [path for path in matches if path.is_relative_to(folder)]:
                    matches = inside
                    break
            matches = [path for path in matches if path == self.root / wanted] or matches
        return [path for path in matches if wanted.name in (path.name, path.stem)] or matches


def _folded(name: str) -> str:
    return normalised_name(name).casefold()


def _shared_folders(path: Path, written: PurePosixPath) -> int:
    pairs = zip(reversed(path.parent.parts), reversed(written.parent.parts), strict=False)
    shared = 0
    for actual, named in pairs:
        if _folded(actual) != _folded(named):
            break
        shared += 1
    return shared
