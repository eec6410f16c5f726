"""Finds images by the names that a label file gives them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ovnni.data.checks.files import some_of
from ovnni.data.images.listing import normalised_name

LOCAL_FILE_QUERY = "?d="
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
"""Label Studio writes a local file as a URL with that query, and an upload with this prefix."""


class ImageIndex:
    """Names often come from another machine: with its folders in front, with backslashes, in
    another case, with no extension, or as URLs."""

    def __init__(self, root: Path, images: Iterable[Path]) -> None:
        self.root = root
        self.by_name: dict[str, dict[Path, list[Path]]] = defaultdict(dict)
        self.folders_by_ending: dict[tuple[str, ...], set[Path]] = defaultdict(set)
        self.results: dict[tuple[str, tuple[Path, ...]], list[Path]] = {}
        folders = set()
        for path in images:
            folders.add(folder := path.parent)
            for name in (path.name, path.stem):
                self.by_name[_folded(name)].setdefault(folder, []).append(path)
        for folder in folders:
            for ending in _endings(folder.absolute().parts):
                self.folders_by_ending[ending].add(folder)

    def find(self, written: str, near: Iterable[Path] = ()) -> list[Path]:
        """The best matches. Among namesakes, those in the first of the folders `near` that has any
        come first, and then those spelled exactly so."""
        key = written, tuple(near)
        if key not in self.results:
            matches = (self._matches(spelling, key[1]) for spelling in _spellings(written))
            self.results[key] = next(filter(None, matches), [])
        return self.results[key]

    def problem(self, written: str, matches: Sequence[Path] = ()) -> str:
        """Why a name does not stand for one image."""
        if len(matches) > 1:
            return f"the image '{written}' could be {some_of(matches)}. Give its folder too."
        namesakes = self.find(_spellings(written)[0].name)
        if namesakes:
            return (
                f"the image '{written}' is missing, and {namesakes[0]} only has its name. If it is "
                "the same image, write that path."
            )
        return f"the image '{written}' is not in {self.root}. Add it, or remove its entry."

    def _matches(self, wanted: PurePosixPath, near: Sequence[Path]) -> list[Path]:
        by_folder = self.by_name.get(_folded(wanted.name), {})
        # If the folder that is written exists here, a namesake elsewhere is another image.
        folders: Iterable[Path] = by_folder
        for ending in _endings(wanted.parent.parts):
            if named := self.folders_by_ending.get(ending):
                folders = sorted(by_folder.keys() & named)
                break
        matches = [path for folder in folders for path in by_folder[folder]]
        if len(matches) > 1:
            for folder in near:
                if inside := [path for path in matches if path.is_relative_to(folder)]:
                    matches = inside
                    break
            if (exact := self.root / wanted) in matches:
                return [exact]
        return [path for path in matches if wanted.name in (path.name, path.stem)] or matches


def _spellings(written: str) -> list[PurePosixPath]:
    decoded = unquote(written.rpartition(LOCAL_FILE_QUERY)[2])
    plain, from_url = (PurePosixPath(text.replace("\\", "/")) for text in (written, decoded))
    return [plain, from_url, from_url.parent / UPLOAD_PREFIX.sub("", from_url.name)]


def _endings(parts: Sequence[str]) -> list[tuple[str, ...]]:
    """The longest comes first."""
    folded = tuple(map(_folded, parts))
    return [folded[start:] for start in range(len(folded))]


def _folded(name: str) -> str:
    return normalised_name(name).casefold()
