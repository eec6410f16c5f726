"""How long work says what it is doing."""

from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
BAR = "{desc} {percentage:3.0f}%|{bar:20}| {remaining} left{postfix}"


def progress_bar(items: Iterable[Item] | None, title: str, total: int, done: int = 0) -> tqdm:
    """Shown only on a terminal, and only for work that takes more than a moment."""
    return tqdm(
        items, title, total, leave=False, initial=done, disable=None, bar_format=BAR, delay=0.5
    )


class Progress:
    """Says nothing."""

    def note(self, text: str) -> None:
        pass

    def data_understood(self, plan: Any) -> None:
        pass

    def track(self, items: Iterable[Item], title: str, total: int) -> Iterable[Item]:
        return items
