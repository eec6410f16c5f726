"""A table of classes, as people type it or save it from a spreadsheet."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from ovnni.data.images import normalised_name
from ovnni.data.masks import Colour
from ovnni.errors import OvnniError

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
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class ClassRow:
    name: str
    value: int | None = None
    colour: Colour | None = None


def read_class_table(path: Path) -> list[ClassRow]:
    """Either a column of names, or headed columns: name, and value or r, g, b or colour."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError as error:
        raise OvnniError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error

    readings = [_lines(path, text, delimiter) for delimiter in ",;\t|"]
    headed = [
        (columns, place, cells, lines[place + 1 :])
        for lines in readings
        for place, (_, cells) in enumerate(lines[:20])
        if "name" in (columns := _columns(cells))
    ]
    if headed:
        columns, place, heading, body = max(headed, key=lambda found: len(found[0]))
        if place and len(heading) == 1:
            raise OvnniError(
                f"{path}: is '{heading[0]}' a heading or a class? Make 'name' the first line."
            )
        _check_no_other_values(path, columns, heading, body)
        rows = [_row(path, line, columns, len(heading)) for line in body if line[1] != heading]
    else:
        for number, cells in (line for lines in readings for line in lines):
            if len(cells) > 1:
                raise OvnniError(
                    f"{path}, line {number}: several columns need a heading row, such as "
                    "'name,value' or 'name,r,g,b'."
                )
        rows = [ClassRow(normalised_name(cells[0])) for _, cells in readings[0]]
    if not rows:
        raise OvnniError(f"{path} lists no class.")
    return rows


def _check_no_other_values(
    path: Path, columns: dict[str, int], heading: list[str], body: list[Line]
) -> None:
    """Reading masks by the wrong column of numbers would mislabel them all, and silently."""
    if "value" in columns and "value" in heading[columns["value"]].lower():
        return
    for place, title in enumerate(heading):
        cells = [row[place] for _, row in body if place < len(row)]
        if place not in columns.values() and cells and all(map(str.isdecimal, cells)):
            raise OvnniError(
                f"{path}: is '{title}' the column of mask values? Head the one that is 'value'."
            )


def _lines(path: Path, text: str, delimiter: str) -> list[Line]:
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


def _columns(cells: list[str]) -> dict[str, int]:
    words = [re.sub(r"[^a-z]", "", cell.lower()) for cell in cells]
    places = {
        kind: [i for i, w in enumerate(words) if w in known] for kind, known in HEADINGS.items()
    }
    # Beside a column headed 'name', one headed 'label' or 'class' holds the values.
    names = sorted(places["name"], key=lambda place: "name" not in words[place])
    values = sorted(places["value"], key=lambda place: "value" not in words[place])
    places |= {"name": names, "value": values or names[1:]}
    return {kind: found[0] for kind, found in places.items() if found}


def _row(path: Path, line: Line, columns: dict[str, int], width: int) -> ClassRow:
    number, cells = line

    def refuse(why: str) -> OvnniError:
        return OvnniError(f"{path}, line {number}: {why}.")

    def cell(kind: str) -> str:
        if columns[kind] >= len(cells) or not cells[columns[kind]]:
            raise refuse(f"the {kind} column is empty")
        return cells[columns[kind]]

    def whole(text: str, most: int) -> int:
        match = re.fullmatch(r"\+?(\d+)([.,]0{1,2})?", text)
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
