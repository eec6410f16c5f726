"""Recognises what ovnni wrote, so that it is never read as data. Names alone prove nothing."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from ovnni.core.output_kinds import MAPS, OLD_MAPS_MARKER
from ovnni.core.outputs import manifest_path

DESCRIPTION_KEYS = {
    "run.json": {"format_version", "results"},
    "model.json": {"format_version", "method", "classes"},
}
MAP_ENTRIES = {"masks", "confidence", "overlays", "legend.csv", "areas.csv", "regions.csv"}
ANSWER_TABLES = ("predictions.csv", "suggestions.csv")
ANSWER_COLUMNS = {b"file", b"label", b"confidence", b"unknown"}
"""Every table of a model's answers has these: also images.csv and new_classes.csv."""
HEAD_BYTES = 4096


def is_run_or_model(folder: Path) -> bool:
    for name, keys in DESCRIPTION_KEYS.items():
        with suppress(OSError, ValueError, TypeError, RecursionError):
            if keys <= set(json.loads((folder / name).read_bytes())):
                return True
    return False


def is_answer_table(path: Path) -> bool:
    heading = _head(path).splitlines()[:1]
    return any(set(re.findall(rb"\w+", line)) >= ANSWER_COLUMNS for line in heading)


def has_predicted_maps(folder: Path) -> bool:
    is_in_manifest = b'"legend.csv"' in _head(manifest_path(folder, MAPS))
    return is_in_manifest or os.access(folder / OLD_MAPS_MARKER, os.F_OK)


def output_names(folder: Path) -> set[str]:
    """The entries that `predict` or `report` put into a folder that may hold data too."""
    names = set(MAP_ENTRIES) if has_predicted_maps(folder) else set()
    if b"ovnni" in _head(folder / "report.html").lower():
        names.add("figures")
    return names


def holds_outputs(folder: Path) -> bool:
    """Whether answers lie in it, or runs up to two levels below it, as a sweep's do."""
    runs = (path.parent for depth in (1, 2) for path in folder.glob("*/" * depth + "run.json"))
    return (
        bool(output_names(folder))
        or any(is_answer_table(folder / name) for name in ANSWER_TABLES)
        or any(map(is_run_or_model, runs))
    )


def _head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(HEAD_BYTES)
    return b""
