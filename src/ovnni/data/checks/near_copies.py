"""Finds images that show the same shot: flipped or turned, shifted a little, exposed otherwise,
or saved again.

Two cheap descriptors of each image's thumbnail propose candidates. A pair then counts if the fine
detail of the two agrees under some turn and shift. Distinct objects of one kind share their
outline, but not their detail. A "turn" is any of the eight ways to flip and rotate a square.
"""

import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ovnni.data.splits.pairs import components

SIDE = 64
MIN_SIDE = 32
"""In smaller images, distinct objects look alike."""
MAX_SHIFT = 8
PADDED = SIDE + MAX_SHIFT
CANDIDATES = 3
"""For each image and descriptor."""
SIMILARITY = 0.55
CLOSE_SIMILARITY = 0.8
"""For turned pairs, which have more chances to agree, and across classes, which may share only a
backdrop."""
SMALL_SIMILARITY = 0.88
"""For images smaller than the thumbnail, whose detail is little more than their outline."""
LAYOUT_WIDTH = 64
FREQUENCIES = 10
"""How many of the lowest, along each axis, describe an image's detail."""
CHUNK = 48


@dataclass(frozen=True)
class Thumbnail:
    row: int
    is_enlarged: bool


def thumbnail_of(image: Tensor) -> bytes:
    """Of an image (C, H, W) of any type and range. Nothing, if it is too small."""
    if min(image.shape[1:]) < MIN_SIDE:
        return b""
    step = max(1, min(image.shape[1:]) // (8 * SIDE))
    grey = image.detach()[:, ::step, ::step].float().numpy().mean(0)
    small = np.asarray(Image.fromarray(grey).resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    span = float(small.max() - small.min()) or 1
    return np.nan_to_num((small - small.min()) / span * 255).round().astype("u1").tobytes()


class Thumbnails:
    """In a temporary file, so that memory does not grow with the number of images."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.lock = threading.Lock()
        self.count = 0

    def add(self, content: bytes, size: Sequence[int]) -> Thumbnail:
        """`content` is the `thumbnail_of` an image of that size."""
        with self.lock:
            self.file.seek(self.count * SIDE**2)
            self.file.write(content)
            self.count += 1
            return Thumbnail(self.count - 1, max(size) < SIDE)

    def read(self, rows: Tensor) -> Tensor:
        """(N, 1, SIDE, SIDE), each standardised."""
        content = bytearray()
        for row in rows.tolist():
            self.file.seek(row * SIDE**2)
            content += self.file.read(SIDE**2)
        images = torch.frombuffer(content, dtype=torch.uint8).view(-1, 1, SIDE, SIDE).float()
        deviation, mean = torch.std_mean(images, (2, 3), keepdim=True)
        return (images - mean) / (deviation + 1e-6)

    def digest(self, images: Iterable[Thumbnail]) -> str:
        """Of all that a search among these images depends on."""
        checksum = sha256()
        for image in images:
            self.file.seek(image.row * SIDE**2)
            checksum.update(self.file.read(SIDE**2) + bytes([image.is_enlarged]))
        return checksum.hexdigest()

    def close(self) -> None:
        self.file.close()


class Candidates(NamedTuple):
    """Each image, paired with those that look most like it."""

    pairs: np.ndarray
    """(P, 2): indices of the images."""
    similarity: np.ndarray
    """(P,): at most 1."""
    is_near_copy: np.ndarray


def look_alikes(
    thumbnails: Thumbnails, images: Sequence[Thumbnail], classes: np.ndarray
) -> Candidates:
    found = Candidates(np.empty((0, 2), np.int64), np.empty(0), np.empty(0, bool))
    if len(images) < 2:
        return found
    rows = torch.tensor([image.row for image in images])
    is_small = np.array([image.is_enlarged for image in images])
    described = _in_chunks(lambda chunk: torch.cat(_descriptors(thumbnails.read(chunk)), 1), rows)
    queries = groups = np.arange(len(images))
    while len(queries):
        kinds = described.tensor_split([LAYOUT_WIDTH], 1)
        proposed = torch.cat([_nearest(kind, queries, groups) for kind in kinds])
        pairs = np.unique(np.sort(proposed.numpy()), axis=0)
        pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
        if not len(pairs):
            break
        judged = _judged(pairs, similarities(thumbnails, images, pairs), is_small, classes)
        found = Candidates(*map(np.concatenate, zip(found, judged, strict=True)))
        # Many copies fill one another's candidates, so a group that grew looks beyond itself.
        groups = components(len(images), found.pairs[found.is_near_copy])
        grown, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        has_grown = np.isin(grown, groups[pairs[judged.is_near_copy]])
        queries = firsts[has_grown & (sizes > CANDIDATES)]
    return found


def similarities(
    thumbnails: Thumbnails, images: Sequence[Thumbnail], pairs: np.ndarray
) -> np.ndarray:
    """(P, 8): how well each pair agrees under each turn, of which the first is none."""
    rows = torch.tensor([[images[index].row for index in pair] for pair in pairs.tolist()])
    return _in_chunks(lambda chunk: _detail_agreement(*map(thumbnails.read, chunk.T)), rows).numpy()


def _judged(
    pairs: np.ndarray, by_turn: np.ndarray, is_small: np.ndarray, classes: np.ndarray
) -> Candidates:
    """Turns count only within a class, since one class may be the mirror image of another."""
    is_one_class = classes[pairs[:, 0]] == classes[pairs[:, 1]]
    upright, best = by_turn[:, 0], by_turn.max(1)
    is_turned = is_one_class & (best >= CLOSE_SIMILARITY)
    similarity = np.where(is_turned, best, upright)
    needed = np.where(is_one_class, SIMILARITY, CLOSE_SIMILARITY)
    needed[is_small[pairs].any(1)] = SMALL_SIMILARITY
    return Candidates(pairs, similarity, similarity >= needed)


def _in_chunks(compute: Callable[[Tensor], Tensor], items: Tensor) -> Tensor:
    """Into one tensor. Small results kept between large temporaries would fragment the heap."""
    first = compute(items[:CHUNK])
    results = first.new_empty(len(items), *first.shape[1:])
    results[:CHUNK] = first
    for start in range(CHUNK, len(items), CHUNK):
        results[start : start + CHUNK] = compute(items[start : start + CHUNK])
    return results


def _blurred(images: Tensor, deviation: float) -> Tensor:
    axis = torch.arange(SIDE)
    weights = (-((axis[:, None] - axis) / deviation).square() / 2).softmax(1)
    weights = weights * (weights > 1e-6)  # Denormal numbers are slow.
    return weights @ images @ weights.T


def _detail(images: Tensor) -> Tensor:
    """A band of fine detail, at even contrast all over, which exposure does not change."""
    band = _blurred(images, 0.7) - _blurred(images, 2)
    return band / (_blurred(band.square(), 3).sqrt() + 0.02)


def _turns(images: Tensor) -> list[Tensor]:
    return [side.rot90(quarters, (-2, -1)) for quarters in range(4) for side in (images, images.mT)]


def _descriptors(images: Tensor) -> tuple[Tensor, Tensor]:
    """Unit vectors: the coarse layout, and the detail's spectrum, which neither a shift nor a turn
    changes."""
    layout = F.avg_pool2d(_blurred(images, 3)[..., 8:-8, 8:-8], 6).flatten(1)
    window = torch.hann_window(SIDE, periodic=False).sqrt()
    spectrum = torch.fft.fft2(_detail(images) * window[:, None] * window)
    lowest = torch.arange(-FREQUENCIES, FREQUENCIES + 1)
    band = spectrum[..., lowest[:, None], lowest].abs().sqrt()
    speckle = band - F.avg_pool2d(band, 5, 1, 2, count_include_pad=False)
    # A turn only swaps frequencies within sets of four, so each set is sorted.
    rows, columns = torch.triu_indices(FREQUENCIES, FREQUENCIES)
    sets = torch.cat(_turns(speckle)[:4], 1)[..., rows, columns].sort(1).values
    return F.normalize(layout - layout.mean(1, True)), F.normalize(sets.flatten(1))


def _nearest(descriptors: Tensor, queries: np.ndarray, groups: np.ndarray) -> Tensor:
    """(N, D) -> pairs of each queried row with its nearest outside its group."""

    def pairs_of(chunk: Tensor) -> Tensor:
        cosines = descriptors[chunk] @ descriptors.T
        cosines.numpy()[groups[chunk.numpy(), None] == groups] = -2
        others = cosines.topk(min(CANDIDATES, len(descriptors) - 1)).indices
        return torch.stack([chunk[:, None].expand_as(others), others], 2)

    return _in_chunks(pairs_of, torch.from_numpy(queries)).flatten(0, 1)


def _detail_agreement(first: Tensor, second: Tensor) -> Tensor:
    """(P, 8): the correlation of each pair's overlapping detail, at each turn's best shift."""
    first, second = (_detail(images)[:, 0, 2:-2, 2:-2] for images in (first, second))
    shifts = torch.arange(-MAX_SHIFT, MAX_SHIFT + 1)
    places = torch.arange(first.shape[-1]) - shifts[:, None]
    overlap = ((places >= 0) & (places < first.shape[-1])).float()
    first_scale, second_scale = (
        (window @ detail.square() @ window.T + 1e-6).rsqrt()
        for detail, window in ((first, overlap), (second, overlap.flip(0)))
    )
    spectrum = torch.fft.rfft2(second, (PADDED, PADDED)).conj()
    best = []
    for turned, scale in zip(_turns(first), _turns(first_scale), strict=True):
        products = torch.fft.irfft2(torch.fft.rfft2(turned, (PADDED, PADDED)) * spectrum)
        best.append((products[:, shifts[:, None], shifts] * scale * second_scale).amax((1, 2)))
    return torch.stack(best, 1)
