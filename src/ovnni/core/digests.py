"""Content digests, and tensors as safetensors takes them."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def digest(*parts: Any) -> str:
    """A hash of tensors and JSON values that is the same in every process."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            hasher.update(f"{part.dtype}{tuple(part.shape)}".encode())
            hasher.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:24]


def without_addresses(text: str) -> str:
    """A `repr` that is the same in every process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def digest_rows(tensor: Tensor) -> list[str]:
    """The `digest` of each row, many times as fast."""
    header = f"{tensor.dtype}{tuple(tensor.shape[1:])}".encode()
    rows = tensor.cpu().contiguous().flatten(1).view(torch.uint8).numpy()
    return [hashlib.sha256(header + row.tobytes()).hexdigest()[:24] for row in rows]


def digest_tensors(tensors: Mapping[str, Tensor]) -> str:
    return digest(*(part for name in sorted(tensors) for part in (name, tensors[name])))


def storable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies that safetensors accepts: on the CPU, contiguous, and sharing no memory."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
