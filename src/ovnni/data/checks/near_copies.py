"""Finds images that show the same shot: shifted a little, exposed otherwise, or saved again.

Two cheap descriptors of each image's thumbnail propose candidates. A pair then counts if the fine
detail of the two agrees under some shift. Distinct objects of one kind share their outline, but
not their detail.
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

SIDE = 64
MIN_SIDE = 32
"""In smaller images, distinct objects look alike."""
MAX_SHIFT = 8
PADDED = SIDE + MAX_SHIFT
CANDIDATES = 3
"""For each image and descriptor."""
SIMILARITY = 0.55
SMALL_SIMILARITY = 0.88
"""For images smaller than the thumbnail, whose detail is little more than their outline."""
LAYOUT_WIDTH = 64
CHUNK = 128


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


def look_alikes(thumbnails: Thumbnails, images: Sequence[Thumbnail]) -> Candidates:
    if len(images) < 2:
        return Candidates(np.empty((0, 2), np.int64), np.empty(0), np.empty(0, bool))
    rows = torch.tensor([image.row for image in images])
    described = _in_chunks(lambda chunk: torch.cat(_descriptors(thumbnails.read(chunk)), 1), rows)
    proposed = [_nearest(kind.contiguous()) for kind in described.tensor_split([LAYOUT_WIDTH], 1)]
    pairs = torch.cat(proposed).sort(1).values.unique(dim=0)
    similarity = _in_chunks(
        lambda chunk: _detail_agreement(*map(thumbnails.read, chunk.T)), rows[pairs]
    )
    is_small = torch.tensor([image.is_enlarged for image in images])[pairs].any(1)
    is_near = similarity >= torch.where(is_small, SMALL_SIMILARITY, SIMILARITY)
    return Candidates(pairs.numpy(), similarity.numpy(), is_near.numpy())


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


def _descriptors(images: Tensor) -> tuple[Tensor, Tensor]:
    """Unit vectors: the coarse layout, and the detail's spectrum, which a shift does not change."""
    layout = F.avg_pool2d(_blurred(images, 3)[..., 8:-8, 8:-8], 6).flatten(1)
    window = torch.hann_window(SIDE, periodic=False).sqrt()
    spectrum = torch.fft.rfft2(_detail(images) * window[:, None] * window).abs()
    band = spectrum.roll(10, 2)[..., :20, 1:11].sqrt()
    speckle = band - F.avg_pool2d(band, 5, 1, 2, count_include_pad=False)
    return F.normalize(layout - layout.mean(1, True)), F.normalize(speckle.flatten(1))


def _nearest(descriptors: Tensor) -> Tensor:
    """(N, D) -> pairs of each row with its nearest others."""

    def pairs_of(chunk: Tensor) -> Tensor:
        cosines = descriptors[chunk] @ descriptors.T
        cosines[torch.arange(len(chunk)), chunk] = -2
        others = cosines.topk(min(CANDIDATES, len(descriptors) - 1)).indices
        return torch.stack([chunk[:, None].expand_as(others), others], 2)

    return _in_chunks(pairs_of, torch.arange(len(descriptors))).flatten(0, 1)


def _detail_agreement(first: Tensor, second: Tensor) -> Tensor:
    """The correlation of each pair's detail where they overlap, at the best shift."""
    spectra = []
    for images in (first, second):
        inner = _detail(images)[:, 0, 2:-2, 2:-2]
        unit = inner / (inner.norm(dim=(1, 2), keepdim=True) + 1e-6)
        spectra.append(torch.fft.rfft2(unit, (PADDED, PADDED)))
    shifts = torch.arange(-MAX_SHIFT, MAX_SHIFT + 1)
    correlations = torch.fft.irfft2(spectra[0] * spectra[1].conj())[:, shifts[:, None], shifts]
    overlap = 1 - shifts.abs() / (SIDE - 4)
    return (correlations / (overlap[:, None] * overlap)).amax((1, 2)).clamp(max=1)
