"""The rows of a table, as people type it or save it from a spreadsheet."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ovnni.core.errors import OvnniError

DELIMITERS = ",;\t|"
HEADING_LINES = 20
"""A title and remarks may stand above the heading row."""
Line = tuple[int, list[str]]
"""Its number, and its cells."""


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError as error:
        raise OvnniError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    return text


def lines_of(path: Path, text: str, delimiter: str) -> list[Line]:
    """The rows that hold anything, less empty cells at their ends."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = []
    try:
        for row in reader:
            cells = [" ".join(cell.split()) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                lines.append((reader.line_num, cells))
    except csv.Error as error:
        raise OvnniError(f"{path}, line {reader.line_num}: {error}.") from error
    return lines


def heading_word(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def columns_by_kind(
    cells: Sequence[str], headings: Mapping[str, Collection[str]]
) -> dict[str, list[int]]:
    words = [heading_word(cell) for cell in cells]
    return {
        kind: [column for column, word in enumerate(words) if word in known]
        for kind, known in headings.items()
    }
