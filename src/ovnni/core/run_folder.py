"""A run's folder appears whole or not at all, and replaces nothing."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from ovnni.core.errors import OvnniError
from ovnni.core.progress import Progress

RUN_ENTRIES = {
    *("run.json", "config.yaml", "results.csv", "differences.csv", "images.csv", "report.html"),
    *(
        "tables.md",
        "tables.tex",
        "classes.csv",
        "galleries.json",
        "figures",
        "models",
        "records",
        "earlier_models",
    ),
}
LOG_FOLDERS = {"wandb", "slurm", ".hydra"}
"""Written while a run is under way."""
EARLIER = ".earlier-"
UNFINISHED = ".unfinished"


def check_run_folder(out: Path, in_use: Iterable[Path] = ()) -> None:
    """Refuses a folder that could not be exchanged as a whole without harm."""
    out, advice = out.resolve(), "Give the run a folder of its own, with --out."
    for path in [Path.cwd(), *in_use]:
        if path.resolve().is_relative_to(out):
            raise OvnniError(f"The run's folder, {out}, must not hold {path.resolve()}. {advice}")
    if os.path.ismount(out) or out.is_file():
        raise OvnniError(f"{out} is a file or a mount point. {advice}")
    if out.is_dir() and not _holds_a_run(out):
        for entry in sorted(out.iterdir()):
            if entry.name in RUN_ENTRIES or (entry.is_dir() and entry.name not in LOG_FOLDERS):
                raise OvnniError(f"{entry} is not from a finished run of ovnni. {advice}")


def _holds_a_run(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {"format_version", "results"} <= set(json.loads((folder / "run.json").read_bytes()))
    return False


@contextmanager
def whole_folder(out: Path, progress: Progress) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `out` once the block has ended. An earlier
    run is renamed, and files that are no part of it stay where they were."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    draft = out.with_name(f".{out.name}{UNFINISHED}")
    with FileLock(out.with_name(f".{out.name}.lock")):
        shutil.rmtree(draft, ignore_errors=True)  # What a killed run left.
        draft.mkdir()
        try:
            yield draft
            check_run_folder(out)
            _exchange(draft, out, progress)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _exchange(draft: Path, out: Path, progress: Progress) -> None:
    if not out.exists():
        draft.rename(out)
        return
    stem = f"{out.name}{EARLIER}{time.strftime('%Y-%m-%d_%H-%M-%S')}"
    names = (out.with_name(f"{stem}_{n}" if n else stem) for n in count())
    aside = next(name for name in names if not name.exists())
    out.rename(aside)
    try:
        draft.rename(out)
    except BaseException:
        if not out.exists():
            aside.rename(out)
        raise
    for entry in list(aside.iterdir()):
        if entry.name not in RUN_ENTRIES:
            entry.rename(out / entry.name)
    if any(aside.iterdir()):
        progress.note(f"The earlier run in {out.name} is now in {aside}.")
    else:
        aside.rmdir()


def is_set_aside(path: Path) -> bool:
    return any(EARLIER in part or part.endswith(UNFINISHED) for part in path.parts)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Like `whole_folder`, for an `out` that must not hold anything yet."""
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise OvnniError(f"{out} exists already. Name a new folder.")
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(UNFINISHED, ".", out.resolve().parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        yield draft
        with suppress(FileNotFoundError):
            out.rmdir()
        draft.rename(out)
