"""Reading label masks, and pairing them with their images."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ovnni.data.images import image_files, normalised_name, opened
from ovnni.data.split import Lazy, Split
from ovnni.errors import OvnniError
from ovnni.labels import VOID

Colour = tuple[int, int, int]
Pair = tuple[Path, Path]
_NO_CLASS = -100


@dataclass(frozen=True)
class MaskCoding:
    """What a mask's stored values or colours mean, as labels."""

    values: Mapping[int, int] = field(default_factory=dict)
    colours: Mapping[Colour, int] = field(default_factory=dict)
    stray_colours_are_void: bool = False

    def read(self, path: Path) -> Tensor:
        """(H, W) int16."""
        with opened(path) as mask:
            if mask.format == "JPEG":
                raise OvnniError(f"{path} is a JPEG, which blurs labels. Save masks as PNG.")
            if self._holds_colours(mask):
                labels = self._from_colours(path, _rgb(mask))
            else:
                labels = self._from_values(path, mask)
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

    def _from_values(self, path: Path, mask: Image.Image) -> np.ndarray:
        stored = np.asarray(mask)
        if stored.ndim == 3:
            if mask.mode != "LA" and not _is_grey(stored):
                raise OvnniError(f"{path} holds colours, but no table gives the classes' colours.")
            stored = stored[..., 0]
        if mask.mode == "1":
            stored = stored != 0
        return _look_up(path, stored.astype(np.int32), self.values, "value {}".format)

    def _from_colours(self, path: Path, rgb: np.ndarray) -> np.ndarray:
        packed = rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
        table = {(r << 16) + (g << 8) + b: label for (r, g, b), label in self.colours.items()}
        fallback = VOID if self.stray_colours_are_void else _NO_CLASS
        return _look_up(path, packed, table, lambda c: f"colour {tuple(c.to_bytes(3))}", fallback)


def _rgb(mask: Image.Image) -> np.ndarray:
    return np.asarray(mask.convert("RGBA"))[..., :3]


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels[..., :3] == pixels[..., :1]).all())


def _look_up(
    path: Path,
    stored: np.ndarray,
    table: Mapping[int, int],
    describe: Callable[[int], str],
    fallback: int = _NO_CLASS,
) -> np.ndarray:
    keys, meanings = np.array(sorted(table.items())).T
    places = np.searchsorted(keys, stored).clip(max=len(keys) - 1)
    labels = np.where(keys[places] == stored, meanings[places], fallback).astype(np.int16)
    if len(strays := np.unique(stored[labels == _NO_CLASS])):
        listed = ", ".join(describe(int(stray)) for stray in strays[:5])
        more = f" and {len(strays) - 5} more" if len(strays) > 5 else ""
        raise OvnniError(f"{path} has {listed}{more}, which no class has.")
    return labels


def pair_by_name(
    images: Iterable[Path],
    image_folder: Path,
    masks: Iterable[Path],
    mask_folder: Path,
    problems: list[str],
    mask_suffixes: Sequence[str] = (),
) -> list[Pair]:
    """By the path within each folder, less its extension. Strays are named in `problems`."""
    found: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for path in images:
        found[_name(path, image_folder)][0].append(path)
    image_names = set(found)
    for path in masks:
        name = _name(path, mask_folder)
        candidates = [name, *(name.removesuffix(suffix) for suffix in mask_suffixes)]
        found[next((each for each in candidates if each in image_names), name)][1].append(path)

    pairs = []
    for _, (its_images, its_masks) in sorted(found.items()):
        if not its_masks:
            problems.append(f"The image {its_images[0]} has no mask in {mask_folder}.")
        elif not its_images:
            problems.append(f"The mask {its_masks[0]} has no image in {image_folder}.")
        elif len(files := its_images + its_masks) > 2:
            problems.append(f"These files share one name: {', '.join(map(str, files))}.")
        else:
            pairs.append((its_images[0], its_masks[0]))
    return pairs


def _name(path: Path, folder: Path) -> str:
    return normalised_name(path.relative_to(folder).with_suffix("").as_posix())


def split_of_pairs(pairs: Sequence[Pair], coding: MaskCoding) -> Split:
    images, masks = [image for image, _ in pairs], [mask for _, mask in pairs]
    return Split(image_files(images), Lazy(coding.read, masks))
