"""The rows of a table with the columns file and label, and optionally split and group."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.data.checks.files import Findings
from ovnni.data.class_names import is_untagged
from ovnni.data.formats.layout import ROBOFLOW_TABLE, role_of
from ovnni.data.formats.text_table import (
    DELIMITERS,
    HEADING_LINES,
    Line,
    columns_by_kind,
    heading_word,
    lines_of,
    read_text,
)
from ovnni.data.images.listing import normalised_name

HEADINGS = {
    "file": [
        *("file", "filename", "filepath", "path", "imagepath"),
        *("image", "imagename", "img", "imageid", "id"),
    ],
    "label": ["label", "labelname", "classname", "class", "category", "labels", "choice", "target"],
    "split": ["split", "subset", "set"],
    "group": ["group", "groupid"],
}
"""The better ones come first."""
MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
WHOLE_NUMBER = re.compile(r"^(\d+)[.,]00?$")
"""Spreadsheets write 3 as 3.0 or 3,00. Three zeros may be a thousand."""
LIST_SYNTAX = re.compile(r"""^[\[{]\s*["'\d\]]|\w\s*[|;]\s*\w""")
LIST_SEPARATORS = (r"\s*,\s*", r"[\s,]+")
ONE_LABEL_REMEDY = "An image has one class: give it one label, or remove its row."


class NoLabelColumnError(OvnniError):
    """The table has no heading row that names its files and labels."""


@dataclass(frozen=True)
class LabelRow:
    where: str
    file: str
    label: str
    """Empty for an image that has none."""
    split: str | None
    group: str


def read_rows(table: Path) -> list[LabelRow]:
    text, is_one_hot = read_text(table), table.name == ROBOFLOW_TABLE
    for delimiter in DELIMITERS:
        lines = lines_of(table, text, delimiter)
        for position, (_, heading) in enumerate(lines[:HEADING_LINES]):
            columns = _columns(heading[:1] if is_one_hot else heading)
            if "file" in columns and (len(heading) > 1 if is_one_hot else "label" in columns):
                body = [line for line in lines[position + 1 :] if line[1] != heading]
                return [_row(table, line, heading, columns) for line in body]
    if is_one_hot:
        raise OvnniError(
            f"{table} must start with the column filename. For masks, use dataset=masks."
        )
    raise NoLabelColumnError(f"{table} needs a heading row with the columns file and label.")


def _columns(heading: Sequence[str]) -> dict[str, int]:
    return {
        kind: min(columns, key=lambda column: HEADINGS[kind].index(heading_word(heading[column])))
        for kind, columns in columns_by_kind(heading, HEADINGS).items()
        if columns
    }


def _row(table: Path, line: Line, heading: Sequence[str], columns: dict[str, int]) -> LabelRow:
    number, cells = line
    where = f"{table}, line {number}"
    if len(cells) > len(heading):
        raise OvnniError(
            f"{where}: {len(cells)} cells under {len(heading)} headings; quote a cell that has a "
            "separator."
        )

    def cell(kind: str) -> str:
        column = columns.get(kind, len(cells))
        text = normalised_name(cells[column]) if column < len(cells) else ""
        return "" if kind != "file" and text.lower() in MISSING else text

    if "label" in columns:
        label, role = cell("label"), role_of(table.stem)
    else:
        label, role = _marked_class(where, heading[1:], cells[1:]), role_of(table.parent.name)
    if cell("split") and not (role := role_of(cell("split"))):
        raise OvnniError(f"{where}: the split '{cell('split')}' is none of train, val and test.")
    file, group = _plain_number(cell("file")), _plain_number(cell("group"))
    return LabelRow(where, file, "" if is_untagged(label) else label, role, group)


def _marked_class(where: str, classes: Sequence[str], cells: Sequence[str]) -> str:
    marks = list(map(_plain_number, cells))
    if strays := set(marks) - {"", "0", "1"}:
        raise OvnniError(f"{where}: a class's column must hold 0 or 1, not '{min(strays)}'.")
    marked = [name for name, mark in zip(classes, marks, strict=False) if mark == "1"]
    if len(marked) > 1:
        raise OvnniError(f"{where}: it marks {' and '.join(marked)}. {ONE_LABEL_REMEDY}")
    return normalised_name("".join(marked))


def _plain_number(text: str) -> str:
    return WHOLE_NUMBER.sub(r"\1", text)


def with_one_spelling(rows: Sequence[LabelRow], findings: Findings) -> list[LabelRow]:
    """Words that differ only in case are one class, under the commonest. Single letters are not."""
    commonest: dict[str, str] = {}
    spelling = {}
    for label, _ in Counter(row.label for row in rows).most_common():
        plain = _plain_number(label)
        first = commonest.setdefault(plain.casefold() if len(plain) > 1 else plain, label)
        spelling[label] = _plain_number(first)
        if first != label:
            findings.notes.append(f"The labels '{label}' and '{first}' are read as one class.")
    return [replace(row, label=spelling[row.label]) for row in rows]


def refuse_lists(rows: Sequence[LabelRow]) -> None:
    """Each combination of labels would become a class of its own."""
    labels = {row.label.casefold() for row in rows}
    lists = {
        label
        for label in labels
        for parts in (re.split(separator, label) for separator in LIST_SEPARATORS)
        if LIST_SYNTAX.search(label) or (len(parts) > 1 and all(parts) and labels.issuperset(parts))
    }
    if affected := [row for row in rows if row.label.casefold() in lists]:
        raise OvnniError(
            f"{affected[0].where}: '{affected[0].label}' looks like a list of labels, as in "
            f"{len(affected):,} of {len(rows):,} rows. {ONE_LABEL_REMEDY} If it is one class, join "
            "its words with _."
        )
