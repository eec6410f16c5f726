"""Reading batches ahead in worker processes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

Key = TypeVar("Key")
Batch = TypeVar("Batch")


class _Calls(Dataset):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.read = read

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)


def read_ahead(
    read: Callable[[Key], Batch], keys: Sequence[Key], workers: int, device: torch.device
) -> Iterator[Batch]:
    if not workers or len(keys) < 2:
        return map(read, keys)
    loader = DataLoader(
        _Calls(read),
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # Or it would draw from the generator that dropout uses.
    )
    return iter(loader)
