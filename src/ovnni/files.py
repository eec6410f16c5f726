"""Atomic writes and content digests."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from ovnni.errors import OvnniError

PARTIAL = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename: a reader finds the old file or the whole new one."""
    partial = path.with_name(path.name + PARTIAL)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write() names no file.
        raise
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_versioned_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise OvnniError(f"{path} is damaged, or was not written by ovnni: {error}") from error
    if version not in range(1, newest + 1):
        raise OvnniError(f"{path} has format version {version}; this ovnni reads up to {newest}.")
    return content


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


def digest_tensors(tensors: Mapping[str, Tensor]) -> str:
    return digest(*(part for name in sorted(tensors) for part in (name, tensors[name])))


def storable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies that safetensors accepts: on the CPU, contiguous, and sharing no memory."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
