"""Remembers what checking a file found, so that an unchanged file is not decoded again."""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ovnni.core.digests import without_addresses

FINDINGS_VERSION = 2
"""Raise it when a check, or the search for near-copies, comes to find something else."""
Remembered = tuple[Any, bytes]
"""A JSON value, and bytes."""


class _Memory:
    """Only a cache: whatever goes wrong with it, files are simply read again."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.Lock()
        self.versions = FINDINGS_VERSION, version("pillow")
        self.unsaved: list[tuple[bytes, str, bytes]] = []
        self.connection: sqlite3.Connection | None = None

    def get(self, key: bytes) -> Remembered | None:
        with self.lock, suppress(sqlite3.Error, OSError, ValueError):
            if self.connection or self.path.exists():
                query = "SELECT value, content FROM checks WHERE key = ?"
                if row := self._connected().execute(query, (key,)).fetchone():
                    return json.loads(row[0]), row[1]
        return None

    def put(self, key: bytes, remembered: Remembered) -> None:
        with self.lock:
            self.unsaved.append((key, json.dumps(remembered[0]), remembered[1]))
            if len(self.unsaved) >= 1000:
                self.save()

    def save(self) -> None:
        rows, self.unsaved = self.unsaved, []
        with suppress(sqlite3.Error, OSError):
            if rows:
                with self._connected() as connection:
                    connection.executemany("REPLACE INTO checks VALUES (?, ?, ?)", rows)

    def _connected(self) -> sqlite3.Connection:
        if not self.connection:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.connection = sqlite3.connect(self.path, check_same_thread=False)
            self.connection.execute(
                "CREATE TABLE IF NOT EXISTS checks (key BLOB PRIMARY KEY, value TEXT, content BLOB)"
            )
        return self.connection


_memories: list[_Memory] = []


@contextmanager
def remembering_checks(path: Path) -> Iterator[None]:
    memory = _Memory(path)
    _memories.append(memory)
    try:
        yield
    finally:
        _memories.remove(memory)
        memory.save()
        if memory.connection:
            memory.connection.close()


def signature(reader: object) -> str:
    """A digest of how files are read."""
    return sha256(without_addresses(ascii(reader)).encode()).hexdigest()


def remembered(reading: str, sources: list[Any], find: Callable[[], Remembered]) -> Remembered:
    """`find()`, unless it is remembered for this way of `reading` and for these sources, unchanged.
    The first of them must be a file."""
    if not _memories or not isinstance(sources[0], Path):
        return find()
    memory = _memories[-1]
    try:
        key = sha256(ascii([memory.versions, reading, *map(_state, sources)]).encode()).digest()
    except OSError:
        return find()  # It says what is wrong with the file.
    if (result := memory.get(key)) is None:
        result = find()
        memory.put(key, result)
    return result


def _state(source: Any) -> object:
    if not isinstance(source, Path):
        return source
    status = source.stat()  # A copy can keep a file's modification time, but not its change time.
    return source.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
