"""Independent random streams, each named by what it is for."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*names: object) -> int:
    text = "/".join(map(str, names))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])


def generator(*names: object) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*names))


@contextmanager
def seeded(*names: object) -> Iterator[None]:
    """Seed torch's global CPU generator within the block, for code that takes no generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*names))
        yield
