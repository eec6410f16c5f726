"""Labels in a table with the columns file and label, and optionally split and group."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.formats.layout import IMAGE_FOLDERS, SPLIT_NAMES, role_of
from ovnni.data.formats.text_table import (
    DELIMITERS,
    HEADING_LINES,
    columns_by_kind,
    heading_word,
    lines_of,
    read_text,
)
from ovnni.data.images.listing import (
    ImageIndex,
    contents,
    is_image,
    name_order,
    normalised_name,
    subfolders,
    walk,
)

HEADINGS = {
    "file": [
        "file",
        "filename",
        "filepath",
        "path",
        "imagepath",
        "image",
        "imagename",
        "img",
        "imageid",
        "id",
    ],
    "label": ["label", "labelname", "classname", "class", "category", "labels", "choice", "target"],
    "split": ["split", "subset", "set"],
    "group": ["group", "groupid"],
}
"""The better ones first."""
MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}


@dataclass(frozen=True)
class LabelRow:
    where: str
    file: str
    label: str
    split: str
    group: str


def find_label_tables(top: Path, labels: str | None) -> list[Path]:
    """The one named, or labels.csv, or where there are no class folders any tables at the top."""
    if labels:
        candidates = [Path(labels).expanduser(), top / labels]
        if not (table := next(filter(Path.is_file, reversed(candidates)), None)):
            raise OvnniError(f"There is no table of labels {labels}.")
        return [table]
    tables = [path for path in contents(top) if path.suffix.lower() in (".csv", ".tsv")]
    if named := [path for path in tables if path.stem.lower() == "labels"]:
        return named[:1]
    folders = [each for each in subfolders(top) if each.name.lower() not in IMAGE_FOLDERS]
    if any(subfolders(each) or not role_of(each.name) for each in folders):
        return []
    if len(tables) > 1 and not all(role_of(path.stem) for path in tables):
        raise OvnniError(f"Which of {some_of(tables)} has the labels? Name it in dataset.labels.")
    return tables


def read_label_tables(
    tables: Sequence[Path], top: Path, excluded: Collection[Path], findings: Findings
) -> tuple[dict[str, dict[str, list[Path]]], dict[Path, str]]:
    """The files by split and class, and the name of each file's group."""
    images = [path for path in walk(top) if is_image(path)]
    if excluded:
        images = [path for path in images if not any(map(path.resolve().is_relative_to, excluded))]
    index, folders = ImageIndex(top, images), subfolders(top)
    rows = [row for table in tables for row in _rows(table)]
    spelling = _spellings([row.label for row in rows], findings)
    files: dict[str, dict[str, list[Path]]] = {role: defaultdict(list) for role in SPLIT_NAMES}
    groups: dict[Path, str] = {}
    listed: set[tuple[Path, str, str]] = set()
    for row in rows:
        near = [folder for folder in folders if role_of(folder.name) == row.split]
        matches = index.find(row.file, near)
        if not matches and Path(row.file).is_absolute() and Path(row.file).is_file():
            matches = [Path(row.file)]
        if not matches and not (row.file and row.label):
            findings.notes.append(f"Skipped {row.where}: it names no labelled image.")
            continue
        if len(matches) != 1:
            cause = f"could be {some_of(matches)}" if matches else f"is not in {top}"
            findings.problems.append(f"{row.where}: the image '{row.file}' {cause}.")
            continue
        path, label = matches[0], spelling[row.label]
        if label.lower() in MISSING:
            findings.notes.append(f"Skipped {path}: {row.where} gives it no label.")
        elif (path, label, row.split) not in listed:
            files[row.split][label].append(path)
        listed.add((path, label, row.split))
        if row.group.lower() not in MISSING:
            groups[path] = row.group.casefold()
    named = {path for path, _, _ in listed}
    findings.notes += [f"Skipped {path}: not in the table." for path in images if path not in named]
    for by_class in files.values():
        for paths in by_class.values():
            paths.sort(key=lambda path: (name_order(path), path))
    return {role: by_class for role, by_class in files.items() if by_class}, groups


def _rows(table: Path) -> Iterator[LabelRow]:
    text = read_text(table)
    for delimiter in DELIMITERS:
        lines = lines_of(table, text, delimiter)
        for position, (_, heading) in enumerate(lines[:HEADING_LINES]):
            columns = _columns(heading)
            if "file" in columns and "label" in columns:
                for number, cells in lines[position + 1 :]:
                    where = f"{table}, line {number}"
                    if len(cells) > len(heading):
                        raise OvnniError(
                            f"{where}: {len(cells)} cells under {len(heading)} headings; quote a "
                            "cell that has a separator."
                        )
                    if cells != heading:
                        yield _row(where, cells, columns, role_of(table.stem))
                return
    raise OvnniError(f"{table} needs a heading row with the columns file and label.")


def _columns(heading: Sequence[str]) -> dict[str, int]:
    return {
        kind: min(columns, key=lambda column: HEADINGS[kind].index(heading_word(heading[column])))
        for kind, columns in columns_by_kind(heading, HEADINGS).items()
        if columns
    }


def _row(
    where: str, cells: Sequence[str], columns: dict[str, int], table_role: str | None
) -> LabelRow:
    def cell(kind: str) -> str:
        column = columns.get(kind, len(cells))
        text = normalised_name(cells[column]) if column < len(cells) else ""
        return re.sub(r"^(\d+)[.,]0+$", r"\1", text)  # Spreadsheets write 3 as 3.0.

    written = cell("split")
    role = table_role or "train" if written.lower() in MISSING else role_of(written)
    if role is None:
        raise OvnniError(f"{where}: the split '{written}' is none of train, val and test.")
    return LabelRow(where, cell("file"), cell("label"), role, cell("group"))


def _spellings(labels: Sequence[str], findings: Findings) -> dict[str, str]:
    """Words that differ only in case are one class, under the commonest. Single letters are not."""
    commonest: dict[str, str] = {}
    spelling = {}
    for label, _ in Counter(labels).most_common():
        spelling[label] = commonest.setdefault(label.casefold() if len(label) > 1 else label, label)
        if spelling[label] != label:
            findings.notes.append(f"The label '{label}' is read as '{spelling[label]}'.")
    return spelling
