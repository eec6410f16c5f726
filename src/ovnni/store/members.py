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
from ovnni.store import origins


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

    def is_damaged(self, member: Member) -> bool:
        try:
            return self.member_path(member).exists() and not self.read(member)
        except DamagedEntryError:
            return True

    def read(self, member: Member) -> Entry:
        return read_entry(self.member_path(member))

    def write(
        self, member: Member, parts: Mapping[str, Mapping[str, Tensor]], info: Mapping[str, Any]
    ) -> None:
        about = {
            "name": member.name,
            "member": member.description,
            "weights_digest": digest_tensors(parts["weights"]),
        }
        write_entry(self.member_path(member), parts, {**about, **info, **self.origins(member)})

    def has(self, member: Member) -> bool:
        """Whether it is there, whole, and made from the weights that its trunk and parent have."""
        try:
            return self._fits_its_needs(member, self.read(member).info)
        except (FileNotFoundError, DamagedEntryError):
            return False

    def weights_digest(self, member: Member) -> str:
        """One key's weights differ from one processor to the next. Before version 0.3, an entry
        had no digest of them."""
        return read_info(self.member_path(member)).get("weights_digest", "")

    def origins(self, member: Member) -> dict[str, Any]:
        """What its training has drawn on, beyond what its key covers."""
        return {
            "needs": [self.weights_digest(need) for need in member.needs],
            "reads": origins.watched_reads().record if member.users_code else {},
        }

    def why_stale(self, member: Member, info: Mapping[str, Any]) -> str:
        """Nothing, if the `origins` in `info` still hold."""
        if not self._fits_its_needs(member, info):
            return "the network that it builds on has been trained again"
        return origins.why_stale(info.get("reads", {}))

    def discard_stale(self, members: Iterable[Member]) -> dict[Member, str]:
        """Those for which the user's code may now read something else, each with the reason."""
        reasons = {}
        for member in members:
            path = self.member_path(member)
            with suppress(FileNotFoundError, DamagedEntryError):
                if member.users_code and (
                    why := origins.why_stale(read_info(path).get("reads", {}))
                ):
                    path.unlink()
                    reasons[member] = why
        return reasons

    def _fits_its_needs(self, member: Member, info: Mapping[str, Any]) -> bool:
        made_from = info.get("needs", [""] * len(member.needs))
        return made_from == [self.weights_digest(need) for need in member.needs]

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
