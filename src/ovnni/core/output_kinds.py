"""What each command writes, and how the outputs of versions without a manifest are recognised."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovnni.core.errors import OvnniError
from ovnni.core.files import short_tag


class Signature(NamedTuple):
    """A file of the folder, and a regular expression that it matches if ovnni wrote it."""

    file: str
    content: bytes


@dataclass(frozen=True)
class OutputKind:
    name: str
    """Kinds of one name share a manifest, and so replace each other's files."""
    main_file: str
    """It leaves first and arrives last, so the output is whole wherever this file is found."""
    files: Mapping[str, Sequence[Signature]] = field(default_factory=dict)
    """Glob patterns of the files that a rerun replaces. In a folder without a manifest, any one of
    the signatures shows that they came from ovnni."""
    folders: Sequence[str] = ()
    """Subfolders that it does not share with anything else."""
    barred_by: Mapping[str, str] = field(default_factory=dict)
    """Entries that rule a folder out, and what they show it to hold."""
    set_aside: Sequence[str] = ()
    """The entries of a run. They are too costly to replace, so a rerun moves them away together."""
    has_jobs: bool = False
    """Its subfolders with runs in them are set aside too."""
    needs_empty_folder: bool = False


def _files(patterns: Sequence[str], *signatures: Signature) -> dict[str, Sequence[Signature]]:
    return dict.fromkeys(patterns, signatures)


def _single_file(name: str, file: str, content: bytes) -> OutputKind:
    return OutputKind(name, file, _files([file], Signature(file, content)))


FINISHED_RUN = Signature("run.json", rb'(?s)\A(?=.*"format_version":)(?=.*"results":)')
_REPORT_FILES = _files(
    ["report.html", "tables.md", "tables.tex", "figures/sigma.png", "figures/sigma_[0-9]*.png"],
    Signature("report.html", b"<title>ovnni: "),
    FINISHED_RUN,
)
REPORT = OutputKind("report", "report.html", _REPORT_FILES)

_RUN_ENTRIES = (
    *("run.json", "config.yaml", "results.csv", "differences.csv", "images.csv", "classes.csv"),
    *("report.html", "tables.md", "tables.tex", "galleries.json"),
    *("figures", "models", "records", "earlier_models"),
)
_A_MODEL = {"model.json": "a model"}
RUN = OutputKind("report", "run.json", _REPORT_FILES, barred_by=_A_MODEL, set_aside=_RUN_ENTRIES)
EVALUATION = replace(RUN, barred_by=_A_MODEL | {"models": "trained models"})
MODEL = OutputKind("model", "model.json", needs_empty_folder=True)

PREDICTIONS = _single_file("predict", "predictions.csv", rb"\Afile,label,confidence,unknown")

MAP_FOLDERS = ("masks", "confidence", "overlays")
OLD_MAPS_MARKER = ".ovnni-predict"
"""Versions without a manifest left this empty file beside their maps."""
_MAP_FILES = ["legend.csv", "areas.csv", "regions.csv", *(f"{f}/**/*.png" for f in MAP_FOLDERS)]
MAPS = replace(
    PREDICTIONS,
    files={
        **PREDICTIONS.files,
        **_files([*_MAP_FILES, OLD_MAPS_MARKER], Signature(OLD_MAPS_MARKER, b"")),
    },
    folders=MAP_FOLDERS,
    barred_by={"images": "a data set, and predicted masks would be taken for its labels"},
)

SUGGESTIONS = OutputKind(
    "suggest",
    "suggestions.csv",
    _files(
        ["suggestions.csv", "new_classes.csv", "suggestions.html"],
        Signature("suggestions.csv", rb"\Arank,file,label,confidence,unknown"),
        Signature("new_classes.csv", rb"\Afile,label,confidence,unknown,new_class"),
    ),
)
TUNED = _single_file("tuned", "tuned.json", rb'\A\{\s*"format_version": 1,\s*"held_out"')

STARTED_SWEEP = Signature("multirun.yaml", rb"\Ahydra:")
FAILURE_FILE = "failure.json"
"""What a sweep's job leaves in place of a run."""
SWEEP = OutputKind(
    "report",
    STARTED_SWEEP.file,
    barred_by=_A_MODEL | {"run.json": "a single run"},
    set_aside=(
        *(STARTED_SWEEP.file, ".submitit", "tuned.json"),
        *("report.html", "tables.md", "tables.tex", "figures"),
    ),
    has_jobs=True,
)

_ONNX_METADATA_KEY = rb"\n\rpreprocessing\x12"


def onnx_export(file: str, model_files: Sequence[str]) -> OutputKind:
    """Past 2 GB, the weights are a second file. An export may lie in a model's folder, but not
    under the name of one of the `model_files`."""
    if file in ("", ".."):
        raise OvnniError("Give the export a file name, such as model.onnx.")
    patterns = [glob.escape(name) for name in (file, f"{file}.data")]
    return OutputKind(
        f"export-{short_tag(file)}",
        file,
        _files(patterns, Signature(file, _ONNX_METADATA_KEY)),
        barred_by=_A_MODEL if file.lower() in model_files else {},
    )
