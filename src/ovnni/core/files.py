"""Atomic writes, and JSON files with a format version."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ovnni.core.errors import OvnniError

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


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_versioned_json(path: Path, newest: int | None) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise OvnniError(f"{path} is damaged, or was not written by ovnni: {error}") from error
    if newest and version not in range(1, newest + 1):
        raise OvnniError(f"{path} has format version {version}; this ovnni reads up to {newest}.")
    return content
