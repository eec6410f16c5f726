"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from ovnni.core.files import atomic_write

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class RowWriter(Protocol):
    def __call__(self, row: Iterable[object]) -> object: ...


@contextmanager
def csv_rows(path: Path, header: Iterable[str]) -> Iterator[RowWriter]:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="", write_through=True)
        writer = csv.writer(text)
        writer.writerow(header)
        yield lambda row: writer.writerow(map(_cell, row))
        text.detach()


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS):
        return f"'{value}"
    return f"{value:.8g}" if isinstance(value, float) else value
