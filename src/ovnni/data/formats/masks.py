"""Reading label masks, and pairing them with their images."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ovnni.core.errors import FileError
from ovnni.core.labels import VOID
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.images.decoding import has_deep_colours, opened, upright
from ovnni.data.images.listing import find_images, normalised_name
from ovnni.data.samples import Samples, image_files
from ovnni.data.split import Split

Colour = tuple[int, int, int]
Pair = tuple[Path, Path]
_NO_CLASS = -100
VISIBLE_GREY = 64
"""A palette that is meant for the eye has no grey between this and black."""
STRAY_REMEDY = (
    "Add what is missing to the classes, or to dataset.void. If there are many such, the masks "
    "were smoothed or resized: export them again with nearest-neighbour resizing."
)


@dataclass(frozen=True)
class MaskCoding:
    """What a mask's stored values or colours mean, as labels."""

    values: Mapping[int, int] = field(default_factory=dict)
    colours: Mapping[Colour, int] = field(default_factory=dict)
    stray_colours_are_void: bool = False

    def read(self, path: Path) -> Tensor:
        """(H, W) int16."""
        mask = read_mask_file(path)
        if self._holds_colours(mask):
            return torch.from_numpy(self._from_colours(path, _rgb(mask)))
        stored = self.stored_values(path, mask)
        if stored.min() < 0 or stored.max() > 65535:
            raise FileError(path, "has values beyond 0 to 65535", STRAY_REMEDY)
        labels = _table(tuple(self.values.items()), 2**16, _NO_CLASS)[stored]
        _refuse_strays(path, [f"value {value}" for value in np.unique(stored[labels == _NO_CLASS])])
        return torch.from_numpy(labels)

    def _holds_colours(self, mask: Image.Image) -> bool:
        """Where classes have both values and colours, each file shows which it uses."""
        if not self.colours or not self.values:
            return not self.values
        if mask.mode not in ("P", "RGB", "RGBA"):
            return False
        rgb = _rgb(mask)
        used = {colour for _, colour in Image.fromarray(rgb).getcolors(4096) or []}
        if used and used <= self.colours.keys():
            return True
        if _is_grey(rgb) or mask.mode != "P":
            return not _is_grey(rgb)
        # Any editor may reorder a palette, so a known colour at another index outranks the indices.
        indices, firsts = np.unique(np.asarray(mask), return_index=True)
        entries = zip(
            indices.tolist(), map(tuple, rgb.reshape(-1, 3)[firsts].tolist()), strict=True
        )
        return any(c in self.colours and self.colours[c] != self.values.get(i) for i, c in entries)

    def stored_values(self, path: Path, mask: Image.Image) -> np.ndarray:
        """(H, W) integers."""
        stored = np.asarray(mask)
        if mask.mode == "P":
            return self._palette_values(path, mask)[stored]
        if mask.mode == "1":
            return self._choose(path, np.array([0, 1]), np.array([0, 255]))[
                (stored != 0).view("u1")
            ]
        if mask.mode == "F":
            if (stored != stored.round()).any():
                raise FileError(path, "holds fractions", "Save masks as whole numbers, in PNG.")
            return stored.astype(np.int32)
        if stored.ndim == 3 and mask.mode != "LA" and not _is_grey(stored):
            raise FileError(path, "holds colours", "Give the classes' colours in a table.")
        return stored[..., 0] if stored.ndim == 3 else stored

    def _palette_values(self, path: Path, mask: Image.Image) -> np.ndarray:
        """The value of each index. A palette may be there for the eye, and then the indices are the
        values. But GIF and PNG optimisers also make one of a grey mask's values, in any order."""
        palette = np.zeros((256, 3), np.int64)
        entries = np.reshape(mask.getpalette() or [], (-1, 3))
        palette[: len(entries)] = entries
        indices, greys = np.arange(256), palette[:, 0]
        if not _is_grey(palette) or not entries.any():
            return indices
        is_used = np.array(mask.histogram()) > 0
        greys_fit = set(greys[is_used | (greys > 0)].tolist()) <= self.values.keys()
        if greys_fit and (is_used & (greys > 0) & (greys < VISIBLE_GREY)).any():
            return greys
        if not greys_fit:
            # A few dark greys are values all the same, one of which no class has.
            return greys if greys.max() < VISIBLE_GREY else indices
        chosen = np.zeros(256, np.int64)
        chosen[is_used] = self._choose(path, indices[is_used], greys[is_used])
        return chosen

    def _fits(self, values: np.ndarray) -> bool:
        return set(values.tolist()) <= self.values.keys()

    def _choose(self, path: Path, indices: np.ndarray, greys: np.ndarray) -> np.ndarray:
        """The one of two readings that fits the classes."""
        fitting = [reading for reading in (indices, greys) if self._fits(reading)]
        meanings = {tuple(self.values[value] for value in reading.tolist()) for reading in fitting}
        if len(meanings) > 1:
            raise FileError(
                path,
                f"can be read by its indices {indices.tolist()} or by its grey levels "
                f"{greys.tolist()}, and the classes fit both",
                "Save masks as plain 8-bit grey PNG, without optimising them.",
            )
        return fitting[0] if fitting else greys

    def _from_colours(self, path: Path, rgb: np.ndarray) -> np.ndarray:
        red, green, blue = np.moveaxis(rgb, -1, 0)
        packed = (red.astype(np.int32) << 16) | (green.astype(np.int32) << 8) | blue
        labels_by_colour = tuple((int.from_bytes(c), label) for c, label in self.colours.items())
        fallback = VOID if self.stray_colours_are_void else _NO_CLASS
        labels = _table(labels_by_colour, 2**24, fallback)[packed]
        strays = np.unique(packed[labels == _NO_CLASS]).tolist()
        _refuse_strays(path, [f"colour {tuple(rgb.to_bytes(3))}" for rgb in strays])
        return labels


def read_mask_file(path: Path) -> Image.Image:
    with opened(path) as mask:
        if lossy_format := _lossy_format(path, mask):
            raise FileError(path, f"is {lossy_format}, which blurs labels", "Save masks as PNG.")
        if has_deep_colours(mask):
            raise FileError(
                path, "has 16-bit colours", "Save masks as grey, or with 8-bit colours."
            )
        return upright(mask).copy()


def _lossy_format(path: Path, mask: Any) -> str | None:
    if mask.format in ("JPEG", "MPO", "AVIF", "HEIF"):
        return f"a {mask.format} file"
    compression = str(mask.info.get("compression"))
    if mask.format == "TIFF" and ("jpeg" in compression or "webp" in compression):
        return f"a TIFF with {compression.removeprefix('tiff_').upper()} compression"
    if mask.format == "WEBP" and b"VP8 " in _riff_chunks(path.read_bytes()):
        return "a lossy WebP"
    return None


def _riff_chunks(content: bytes) -> list[bytes]:
    names, start = [], 12
    while start < len(content):
        names.append(content[start : start + 4])
        size = int.from_bytes(content[start + 4 : start + 8], "little")
        start += 8 + size + size % 2
    return names


def _rgb(mask: Image.Image) -> np.ndarray:
    return np.asarray(mask.convert("RGBA"))[..., :3]


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels[..., :3] == pixels[..., :1]).all())


@lru_cache(maxsize=2)
def _table(labels: tuple[tuple[int, int], ...], size: int, fallback: int) -> np.ndarray:
    table = np.full(size, fallback, np.int16)
    for stored, label in labels:
        if 0 <= stored < size:
            table[stored] = label
    return table


def _refuse_strays(path: Path, strays: Sequence[str]) -> None:
    if strays:
        raise FileError(path, f"has {some_of(strays, 5)}, which no class has", STRAY_REMEDY)


def pair_folders(
    images: Path, masks: Path, findings: Findings, mask_suffixes: Sequence[str] = ()
) -> list[Pair]:
    image_paths, mask_paths = (
        find_images(images, findings.notes),
        find_images(masks, findings.notes),
    )
    return pair_by_name(image_paths, images, mask_paths, masks, findings.problems, mask_suffixes)


def pair_by_name(
    images: Iterable[Path],
    image_folder: Path,
    masks: Iterable[Path],
    mask_folder: Path,
    problems: list[str],
    mask_suffixes: Sequence[str] = (),
) -> list[Pair]:
    """By the path within each folder, less its extension. Strays are named in `problems`."""
    by_name: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for path in images:
        by_name[name_within(path, image_folder)][0].append(path)
    image_names = set(by_name)
    for path in masks:
        name = name_within(path, mask_folder)
        candidates = [name, *(name.removesuffix(suffix) for suffix in mask_suffixes)]
        by_name[next((stem for stem in candidates if stem in image_names), name)][1].append(path)

    pairs = []
    for _, (its_images, its_masks) in sorted(by_name.items()):
        if not its_masks:
            problems.append(f"The image {its_images[0]} has no mask in {mask_folder}.")
        elif not its_images:
            problems.append(f"The mask {its_masks[0]} has no image in {image_folder}.")
        elif len(files := its_images + its_masks) > 2:
            problems.append(f"These files share one name: {', '.join(map(str, files))}.")
        else:
            pairs.append((its_images[0], its_masks[0]))
    return pairs


def name_within(path: Path, folder: Path) -> str:
    return normalised_name(path.relative_to(folder).with_suffix("").as_posix())


def split_of_pairs(
    pairs: Sequence[Pair], coding: MaskCoding, *, ignore_alpha: bool = False
) -> Split:
    images, masks = [image for image, _ in pairs], [mask for _, mask in pairs]
    return Split(image_files(images, ignore_alpha=ignore_alpha), Samples.of(coding.read, masks))
