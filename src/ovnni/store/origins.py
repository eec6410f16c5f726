"""What the user's code read while a member trained, which no key can know beforehand."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from ovnni.core.manifest import file_digest
from ovnni.core.source_files import is_installed

UNTRACEABLE = {
    "subprocess.Popen": "ran another program",
    "os.system": "ran another program",
    "socket.connect": "used the network",
    "sqlite3.connect": "opened a database",
}
CALLERS = ("ovnni.training.", "ovnni.networks.", "ovnni.core.targets")
"""What calls the user's code on a member's behalf."""
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")


@dataclass
class Reads:
    """Of this process so far, since code may keep what it has read for a later member."""

    files: dict[str, str] = field(default_factory=dict)
    """The digest of each as it was last read. That of a missing one is empty."""
    readers: dict[str, str] = field(default_factory=dict)
    """The files of the user's modules that read those, since a copy elsewhere may read others."""
    written: set[str] = field(default_factory=set)
    untraceable: set[str] = field(default_factory=set)

    @property
    def record(self) -> dict[str, Any]:
        files = {path: found for path, found in self.files.items() if path not in self.written}
        readers = dict(self.readers) if files else {}
        return {"files": files, "readers": readers, "untraceable": sorted(self.untraceable)}

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" and event not in UNTRACEABLE:
            return
        if caller := _users_caller(sys._getframe(1)):
            if event == "open":
                self.readers[caller.get("__name__", "")] = caller.get("__file__") or ""
                self._opened(arguments[0], arguments[2])
            else:
                self.untraceable.add(UNTRACEABLE[event])

    def _opened(self, file: Any, flags: int) -> None:
        if isinstance(file, int):
            return
        path = str(Path(os.fsdecode(file)))  # A relative one is checked from where a run starts.
        if "__pycache__" in path:
            with suppress(ValueError):
                path = source_from_cache(path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.written.add(path)
        elif not (is_installed(path) or path.startswith(SYSTEM_FOLDERS)):
            self.files[path] = _digest_of(path)


@cache
def watched_reads() -> Reads:
    """Starts to watch, on the first call. Python lets no hook be removed."""
    reads = Reads()
    sys.addaudithook(reads.audit)
    return reads


def why_stale(record: dict[str, Any]) -> str:
    """Nothing, if all that was read is as it was."""
    for path, digest in record.get("files", {}).items():
        if _digest_of(path) != digest:
            return f"your code read {path}, which has changed"
    for module, file in record.get("readers", {}).items():
        if getattr(sys.modules.get(module), "__file__", file) != file:
            return f"your code read files as {file}, and now lies elsewhere"
    for deed in record.get("untraceable", []):
        return f"your code {deed}, and what it learned there cannot be checked"
    return ""


def _users_caller(frame: FrameType | None) -> dict[str, Any] | None:
    """The globals of the user's code that did this, if ovnni called it for a member. A Dataset's
    reads are in the key, and what a library does as it is imported is its own affair."""
    caller = None
    while frame:
        module, file = frame.f_globals.get("__name__") or "", frame.f_code.co_filename
        if module.startswith("ovnni."):
            return caller if module.startswith(CALLERS) else None
        if not caller and not file.startswith("<frozen"):
            if not is_installed(file):
                caller = frame.f_globals
            elif frame.f_code.co_name == "<module>":
                return None
        frame = frame.f_back
    return None


def _digest_of(path: str) -> str:
    return file_digest(Path(path)) if Path(path).is_file() and os.access(path, os.R_OK) else ""
