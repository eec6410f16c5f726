"""Atomic writes, and JSON files with a format version."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ovnni.core.errors import OvnniError

PARTIAL = ".partial"
MAX_NAME_BYTES = 255
"""The longest name that common file systems take."""


def short_tag(name: str) -> str:
    """Eight characters that stand for a name of any length."""
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def fitting_name(stem: str, ending: str) -> str:
    """Their concatenation. A stem that would make it too long is cut, and tagged to stay unique."""
    if len(os.fsencode(stem + ending)) > MAX_NAME_BYTES:
        ending = f"~{short_tag(stem)}{ending}"
        while len(os.fsencode(stem + ending)) > MAX_NAME_BYTES:
            stem = stem[:-1]
    return stem + ending


def path_text(path: object) -> str:
    """A path as it is spelled on disk, so that it opens. Bytes that are no UTF-8 are escaped."""
    try:
        content = os.fsencode(str(path))
    except UnicodeEncodeError:  # It is text already, and the system's names are ASCII.
        content = str(path).encode(errors="surrogateescape")
    return content.decode(errors="backslashreplace")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename: a reader finds the old file or the whole new one."""
    partial = path.with_name(fitting_name(path.name, PARTIAL))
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
