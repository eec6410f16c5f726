"""Member key -> weights, and the state that an unfinished training resumes from."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import safetensors.torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ovnni.core.digests import digest, digest_tensors, storable
from ovnni.core.errors import OvnniError
from ovnni.core.files import atomic_write, write_bytes
from ovnni.core.member import STORE_FORMAT, Member


class DamagedEntryError(OvnniError):
    pass


@dataclass(frozen=True)
class Entry:
    tensors: Mapping[str, Tensor]
    info: Mapping[str, Any]

    @classmethod
    def copied(cls, parts: Mapping[str, Mapping[str, Tensor]], info: Mapping[str, Any]) -> Self:
        """In main memory, where further training does not reach it."""
        named = {f"{part}/{k}": v for part in parts for k, v in parts[part].items()}
        return cls(storable(named), info)

    def write(self, path: Path) -> None:
        text = json.dumps({"format_version": STORE_FORMAT, "key": path.stem, **self.info})
        metadata = {"info": text, "checksum": digest(text, digest_tensors(self.tensors))}
        with atomic_write(path) as file:
            file.write(safetensors.torch.save(dict(self.tensors), metadata))

    def part(self, name: str) -> dict[str, Tensor]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}


def write_entry(
    path: Path, parts: Mapping[str, Mapping[str, Tensor]], info: Mapping[str, Any]
) -> None:
    Entry.copied(parts, info).write(path)


def read_info(path: Path) -> dict[str, Any]:
    """From the header alone, unverified."""
    with _readable(path), safe_open(path, "pt") as file:
        return json.loads(file.metadata()["info"])


def read_entry(path: Path) -> Entry:
    with _readable(path), safe_open(path, "pt") as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        info = json.loads(metadata["info"])
        checksum = digest(metadata["info"], digest_tensors(tensors))
        if checksum != metadata["checksum"] or info["key"] != path.stem:
            raise ValueError("its checksum is wrong")
    return Entry(tensors, info)


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedEntryError(f"{path} is damaged ({error})") from error


@dataclass(frozen=True)
class Store:
    root: Path

    def member_path(self, member: Member) -> Path:
        return self.root / "members" / f"{member.key}.safetensors"

    def resume_path(self, members: Iterable[Member]) -> Path:
        return self.root / "resume" / f"{digest([each.key for each in members])}.safetensors"

    def files(self, folder: str, pattern: str = "*.safetensors") -> list[Path]:
        return sorted((self.root / folder).glob(pattern))

    def read(self, member: Member) -> Entry:
        return read_entry(self.member_path(member))

    def has(self, member: Member) -> bool:
        """Whether it is there and whole."""
        try:
            return self.member_path(member).exists() and bool(self.read(member))
        except DamagedEntryError:
            return False

    def cached_graph(self, key: str, trace: Callable[[], bytes]) -> bytes:
        path = self.root / "graphs" / f"{key}.graph"
        with suppress(FileNotFoundError):
            stored = path.read_bytes()
            if stored[:32] == sha256(stored[32:]).digest():
                return stored[32:]
        graph = trace()
        with suppress(OSError):  # A read-only store does without.
            write_bytes(path, sha256(graph).digest() + graph)
        return graph

    @contextmanager
    def locked(self, keys: Iterable[str], *, wait: bool = True) -> Iterator[None]:
        """Raises `filelock.Timeout` if another process holds one and we are not to `wait`. The
        system frees a dead process's locks, and taking them in order rules out deadlock."""
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            for key in sorted(keys):
                held.enter_context(FileLock(self.root / "locks" / f"{key}.lock", blocking=wait))
            yield
