"""Keeps decoded training data where the network is, so that each epoch need not decode it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ovnni.core.preprocessing import Preprocessing
from ovnni.core.threads import in_threads
from ovnni.core.transfer import free_gpu_bytes
from ovnni.data.split import Split

RESIDENT_BYTES = 512 * 2**20
"""What cached images may take of main memory, and the least that they may take of a GPU's."""
GPU_SHARE = 1 / 3
"""The share of free GPU memory that cached images may take."""
CHUNK_BYTES = 2**23


def resident(split: Split, preprocessing: Preprocessing, device: torch.device) -> Split:
    """As tensors on `device`, or unchanged if they would not fit. The images may still have to be
    resized, where they are smaller as they are stored."""
    if not len(split):
        return split
    room = max(RESIDENT_BYTES, int(GPU_SHARE * free_gpu_bytes(device)))
    read_labels = partial(split.read_labels, size=preprocessing.size)
    room -= len(split) * read_labels(torch.tensor([0])).nbytes
    images = None
    if isinstance(split.images, Tensor):
        images = split.images.to(device) if split.images.nbytes <= room else None
    else:
        for read in (split.read_compact, split.read_images):
            if images is None:
                images = _filled(partial(read, preprocessing=preprocessing), split, room, device)
    if images is None:
        return split
    labels = _filled(read_labels, split, 2**62, device)
    assert labels is not None
    return Split(images, labels)


def _filled(
    read: Callable[[Tensor], Tensor], split: Split, room: int, device: torch.device
) -> Tensor | None:
    """None if the split's items take more than `room` bytes, or differ in shape or type."""
    first = read(torch.tensor([0]))
    if len(split) * first.nbytes > room:
        return None
    whole = torch.empty(len(split), *first.shape[1:], dtype=first.dtype, device=device)
    size = max(1, CHUNK_BYTES // first.nbytes)
    parts = in_threads(read, torch.arange(len(split)).split(size))
    for destination, part in zip(whole.split(size), parts, strict=True):
        if (part.shape, part.dtype) != (destination.shape, destination.dtype):
            return None
        destination.copy_(part)
    return whole
