"""Listing the store, and pruning what no running job needs."""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from ovnni.core.errors import OvnniError
from ovnni.core.files import PARTIAL, write_text
from ovnni.core.member import Member
from ovnni.store.members import DamagedEntryError, Store, read_entry

ABANDONED_DAYS = 1 / 24
"""A half-written file that nothing has touched for this long has lost its writer."""
CLAIMS_LOCK = "claims"
"""Held while pruning, so that no run claims a member between its check and its removal."""


@dataclass(frozen=True)
class Item:
    path: Path
    kind: str
    size: int
    days: float
    name: str = ""
    dataset: str = ""
    locks: Sequence[str] = ()

    @property
    def key(self) -> str:
        return self.path.name.partition(".")[0]


def list_store(store: Store) -> list[Item]:
    items = []
    for folder, kind in {
        "members": "member",
        "resume": "unfinished",
        "features": "features",
        "graphs": "features",
        "checks": "features",
    }.items():
        for path in store.files(folder, "*"):
            with suppress(FileNotFoundError):  # A running job has just renamed it.
                if path.suffix in (".safetensors", ".features", ".graph", ".sqlite", PARTIAL):
                    items.append(_item(path, "half-written" if path.suffix == PARTIAL else kind))
    return sorted(items, key=lambda item: (item.kind, item.dataset, -item.days))


def _item(path: Path, kind: str) -> Item:
    status = path.stat()
    measures = status.st_size, (time.time() - status.st_mtime) / 86400
    if path.suffix != ".safetensors":
        return Item(path, kind, *measures)
    try:
        info = read_entry(path).info
    except DamagedEntryError:
        return Item(path, "damaged", *measures)
    return Item(
        path, kind, *measures, info["name"], info.get("dataset", ""), info.get("members", ())
    )


@contextmanager
def in_use(store: Store, members: Iterable[Member]) -> Iterator[None]:
    """Keeps `prune` from these members and from cached features. A claim counts for as long as
    its lock is held, so it ends with a killed process."""
    claim = store.root / "locks" / f"run-{secrets.token_hex(8)}.claim"
    with ExitStack() as held:
        with suppress(OSError), store.locked([CLAIMS_LOCK]):  # A read-only store does without.
            held.callback(_remove_claim, claim)
            held.enter_context(store.locked([claim.stem]))
            write_text(claim, "\n".join(member.key for member in members))
        yield


def _remove_claim(claim: Path) -> None:
    for path in (claim, claim.with_suffix(".lock")):
        with suppress(OSError):
            path.unlink()


def _claimed_keys(store: Store) -> set[str]:
    keys: set[str] = set()
    for claim in store.files("locks", "*.claim"):
        try:
            with store.locked([claim.stem], wait=False):
                pass
        except Timeout:
            with suppress(FileNotFoundError):  # Its run has just ended.
                keys.update(claim.read_text().split())
        else:
            _remove_claim(claim)
    return keys


def prune(
    store: Store,
    items: Sequence[Item],
    keys: Sequence[str],
    dataset: str | None,
    older_than: float | None,
    features: bool,
    *,
    dry_run: bool,
) -> list[Item]:
    """Removes what matches every filter given or, with none, only what is of no use to anyone.
    What a running job writes or has claimed stays."""
    if features and dataset:
        raise OvnniError(
            "Cached features belong to images, not to a data set. Prune them by age or key."
        )
    for key in keys:
        if (count := len({item.key for item in items if item.key.startswith(key)})) != 1:
            raise OvnniError(
                f"'{key}' starts {count} keys in the store; it must start exactly one."
            )

    def is_chosen(item: Item) -> bool:
        matches = []
        if keys:
            matches.append(item.key.startswith(tuple(keys)))
        if dataset is not None:
            matches.append(item.dataset == dataset)
        if older_than is not None:
            matches.append(item.days > older_than)
        if features:
            matches.append(item.kind == "features")
        is_abandoned = item.kind == "half-written" and item.days > ABANDONED_DAYS
        return all(matches) if matches else is_abandoned or item.kind == "damaged"

    removed = []
    with store.locked([CLAIMS_LOCK]):
        claimed = _claimed_keys(store)
        for item in filter(is_chosen, items):
            locks = item.locks or [item.key]
            if claimed and (item.kind == "features" or claimed.intersection(locks)):
                continue
            with suppress(Timeout), store.locked(locks, wait=False):
                if not dry_run:
                    for path in [item.path, *item.path.parent.glob(f"{item.key}.*.images")]:
                        path.unlink(missing_ok=True)
                removed.append(item)
    return removed
