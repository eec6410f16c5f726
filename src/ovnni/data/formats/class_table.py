"""A table of classes, as people type it or save it from a spreadsheet."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.data.formats.masks import Colour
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
    "name": {
        "name",
        "names",
        "class",
        "classes",
        "classname",
        "classnames",
        "label",
        "labelname",
        "category",
    },
    "value": {"value", "id", "index", "classid", "labelid", "pixelvalue", "maskvalue"},
    "r": {"r", "red"},
    "g": {"g", "green"},
    "b": {"b", "blue"},
    "colour": {"colour", "color", "rgb", "hex"},
}
LABELME_FIRST_ROWS = ("__ignore__", "_background_")
TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class ClassRow:
    name: str
    value: int | None = None
    colour: Colour | None = None
    doubt: str = ""
    """A problem, should no mask have this class."""


def read_class_table(path: Path) -> list[ClassRow]:
    """Either a column of names, or headed columns: name, and value or r, g, b or colour."""
    text = read_text(path)
    readings = [lines_of(path, text, delimiter) for delimiter in DELIMITERS]
    headed = [
        (columns, position, cells, lines[position + 1 :])
        for lines in readings
        for position, (_, cells) in enumerate(lines[:HEADING_LINES])
        if "name" in (columns := _columns(cells))
    ]
    if headed:
        columns, position, heading, body = max(headed, key=lambda candidates: len(candidates[0]))
        if position and len(heading) == 1:
            raise OvnniError(
                f"{path}: is '{heading[0]}' a heading or a class? Make 'name' the first line."
            )
        body = _without_total(body)
        _check_no_other_values(path, columns, heading, body)
        rows = [_row(path, line, columns, len(heading)) for line in body if line[1] != heading]
    else:
        for number, cells in (line for lines in readings for line in lines):
            if len(cells) > 1:
                raise OvnniError(
                    f"{path}, line {number}: several columns need a heading row, such as "
                    "'name,value' or 'name,r,g,b'."
                )
        rows = [ClassRow(normalised_name(cells[0])) for _, cells in _without_total(readings[0])]
        if len(rows) > 2 and rows[0].name not in LABELME_FIRST_ROWS:
            doubt = (
                f"{path}: no mask has the value {len(rows) - 1}, so is '{rows[0].name}' a "
                f"heading, or '{rows[-1].name}' no class? Remove it if so, and else add 'name' as "
                "the first line."
            )
            rows[-1] = replace(rows[-1], doubt=doubt)
    if not rows:
        raise OvnniError(f"{path} lists no class.")
    return rows


def _without_total(lines: list[Line]) -> list[Line]:
    """Spreadsheets put one first or last. Between the others, it is a class."""

    def is_total(line: Line) -> bool:
        return any(cell.lower().rstrip(":") in TOTALS for cell in line[1][:2])

    ends = {0, len(lines) - 1}
    return [line for index, line in enumerate(lines) if not (index in ends and is_total(line))]


def _check_no_other_values(
    path: Path, columns: dict[str, int], heading: list[str], body: list[Line]
) -> None:
    """Reading masks by the wrong column of numbers would mislabel them all, and silently."""
    if "value" in columns and "value" in heading[columns["value"]].lower():
        return
    for position, title in enumerate(heading):
        cells = [row[position] for _, row in body if position < len(row)]
        if position not in columns.values() and cells and all(map(str.isdecimal, cells)):
            raise OvnniError(
                f"{path}: is '{title}' the column of mask values? Head the one that is 'value'."
            )


def _columns(cells: list[str]) -> dict[str, int]:
    words, columns = list(map(heading_word, cells)), columns_by_kind(cells, HEADINGS)
    # Beside a column headed 'name', one headed 'label' or 'class' holds the values.
    names = sorted(columns["name"], key=lambda position: "name" not in words[position])
    values = sorted(columns["value"], key=lambda position: "value" not in words[position])
    columns |= {"name": names, "value": values or names[1:]}
    return {kind: candidates[0] for kind, candidates in columns.items() if candidates}


def _row(path: Path, line: Line, columns: dict[str, int], width: int) -> ClassRow:
    number, cells = line

    def refuse(why: str) -> OvnniError:
        return OvnniError(f"{path}, line {number}: {why}.")

    def cell(kind: str) -> str:
        if columns[kind] >= len(cells) or not cells[columns[kind]]:
            raise refuse(f"the {kind} column is empty")
        return cells[columns[kind]]

    def whole(text: str, most: int) -> int:
        match = re.fullmatch(r"\+?(\d{1,9})([.,]0{1,2})?", text)
        if not match or int(match[1]) > most:
            raise refuse(f"'{text}' is not a whole number from 0 to {most}")
        return int(match[1])

    if len(cells) > width:
        raise refuse(
            f"{len(cells)} cells under {width} headings; quote a cell that has a separator"
        )
    levels = []
    if columns.keys() & set("rgb"):
        if not columns.keys() >= set("rgb"):
            raise refuse("a colour needs all of the columns r, g and b")
        levels = [whole(cell(channel), 255) for channel in "rgb"]
    elif "colour" in columns:
        if hexadecimal := re.fullmatch(r"#?([0-9a-fA-F]{6})", cell("colour")):
            levels = list(bytes.fromhex(hexadecimal[1]))
        elif len(levels := [whole(n, 255) for n in re.findall(r"[\d.]+", cell("colour"))]) != 3:
            raise refuse(f"'{cell('colour')}' is not a colour like #80ff00 or 128 255 0")
    value = whole(cell("value"), 65535) if "value" in columns else None
    colour = (levels[0], levels[1], levels[2]) if levels else None
    return ClassRow(normalised_name(cell("name")), value, colour)
