"""Finds a data set's tables of labels, and the image of each row."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ovnni.core.errors import OvnniError
from ovnni.data.checks.files import Findings, some_of
from ovnni.data.formats.label_rows import (
    LabelRow,
    NoLabelColumnError,
    read_rows,
    refuse_lists,
    with_one_spelling,
)
from ovnni.data.formats.layout import IMAGE_FOLDERS, SPLIT_NAMES, roboflow_tables, role_of
from ovnni.data.formats.text_table import heading_word
from ovnni.data.images.index import ImageIndex
from ovnni.data.images.listing import (
    contents,
    is_image,
    name_order,
    normalised_name,
    subfolders,
    walk,
)
from ovnni.data.images.own_outputs import is_answer_table

KAGGLE_EXAMPLE = "samplesubmission"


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
    folders = [folder for folder in subfolders(top) if folder.name.lower() not in IMAGE_FOLDERS]
    if any(subfolders(folder) or not role_of(folder.name) for folder in folders):
        return []
    tables = [
        path
        for path in tables
        if not is_answer_table(path) and heading_word(path.stem) != KAGGLE_EXAMPLE
    ]
    if len(tables) > 1 and not all(role_of(path.stem) for path in tables):
        raise OvnniError(f"Which of {some_of(tables)} has the labels? Name it in dataset.labels.")
    return tables or roboflow_tables(top)


def read_label_tables(
    tables: Sequence[Path],
    top: Path,
    excluded: Collection[Path],
    findings: Findings,
    *,
    overrules_folders: bool,
) -> tuple[dict[str, dict[str, list[Path]]], dict[Path, str]]:
    """The files by split and class, and the name of each file's group."""
    images = [path for path in walk(top) if is_image(path)]
    if excluded:
        images = [path for path in images if not any(map(path.resolve().is_relative_to, excluded))]
    rows, index = _rows(tables, findings), ImageIndex(top, images)
    located = _located(rows, index, findings)
    moved = [] if overrules_folders else _moved(rows, index)
    _compare_with_folders([*located, *moved], top, findings, overrules_folders)

    files: dict[str, dict[str, set[Path]]] = {role: defaultdict(set) for role in SPLIT_NAMES}
    for row, path in located:
        if row.label:
            files[row.split or "train"][row.label].add(path)
        else:
            findings.notes.append(f"Skipped {path}: {row.where} gives it no label.")
    named = {path for _, path in located}
    findings.notes += [f"Skipped {path}: not in the table." for path in images if path not in named]
    ordered = {
        role: {
            label: sorted(paths, key=lambda path: (name_order(path), path))
            for label, paths in by_class.items()
        }
        for role, by_class in files.items()
        if by_class
    }
    return ordered, {path: row.group.casefold() for row, path in located if row.group}


def _rows(tables: Sequence[Path], findings: Findings) -> list[LabelRow]:
    rows = []
    for table in tables:
        if is_answer_table(table):
            raise OvnniError(
                f"{table} holds a model's answers, which are no labels. If you have corrected "
                "them, save only the columns file and label, as labels.csv."
            )
        try:
            rows += read_rows(table)
        except NoLabelColumnError:
            if len(tables) == 1 or role_of(table.stem) != "test":
                raise
            findings.notes.append(f"Skipped {table}: it has no column label.")
    refuse_lists(rows)
    return with_one_spelling(rows, findings)


def _located(
    rows: Sequence[LabelRow], index: ImageIndex, findings: Findings
) -> list[tuple[LabelRow, Path]]:
    """Each row that stands for one image, with that image. The others go to the findings."""
    split_folders: dict[str | None, list[Path]] = defaultdict(list)
    for folder in subfolders(index.root):
        split_folders[role_of(folder.name)].append(folder)
    located = []
    for row in rows:
        near = split_folders[row.split or "train"]
        matches = index.find(row.file, near) or _outside_the_root(row.file)
        if not matches and not (row.file and row.label):
            findings.notes.append(f"Skipped {row.where}: it names no labelled image.")
        elif len(matches) != 1 or (near and _is_in_another_split(row, matches[0], index.root)):
            findings.problems.append(f"{row.where}: {index.problem(row.file, matches)}")
        else:
            located.append((row, matches[0]))
    return located


def _moved(rows: Sequence[LabelRow], index: ImageIndex) -> list[tuple[LabelRow, Path]]:
    """The rows whose image is missing, but whose file name occurs once elsewhere."""
    missing = [row for row in rows if not index.find(row.file)]
    namesakes = [(row, index.find(PureWindowsPath(row.file).name)) for row in missing]
    return [(row, paths[0]) for row, paths in namesakes if len(paths) == 1]


def _outside_the_root(written: str) -> list[Path]:
    with suppress(OSError):  # A cell can be too long for a path.
        if Path(written).is_absolute() and Path(written).is_file():
            return [Path(written)]
    return []


def _is_in_another_split(row: LabelRow, path: Path, top: Path) -> bool:
    """Splits often number their files alike, so train/7.jpg is not test/7.jpg."""
    folder = next(iter(_folders_below(top, path)), "")
    is_other = role_of(folder) not in (None, row.split)
    return (
        row.split is not None and is_other and folder not in row.file.replace("\\", "/").split("/")
    )


def _folders_below(top: Path, path: Path) -> Sequence[str]:
    return path.relative_to(top).parts[:-1] if path.is_relative_to(top) else ()


def _compare_with_folders(
    located: Sequence[tuple[LabelRow, Path]], top: Path, findings: Findings, table_wins: bool
) -> None:
    # Where trains are a class, a folder named train is still the split.
    labels = {row.label.casefold() for row, _ in located} - set(SPLIT_NAMES)
    differing = []
    for row, path in located:
        folders = {normalised_name(name).casefold() for name in _folders_below(top, path)}
        if row.label and row.label.casefold() not in folders and labels & folders:
            differing.append(f"{path} is '{row.label}' in {row.where}")
    if not differing:
        return
    found = f"{len(differing):,} images lie in another class's folder: {some_of(differing)}."
    if table_wins:
        findings.notes.append(f"{found} The table's labels are used.")
    else:
        findings.problems.append(
            f"{found} If the folders are right, correct or remove the table. If the table is, name "
            "it in dataset.labels, or give it in place of the folder."
        )
