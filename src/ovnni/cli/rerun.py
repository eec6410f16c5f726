"""`ovnni rerun`: a run again from its own folder, and what differs from then."""

from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

import yaml

from ovnni.cli.saved_config import CONFIG_FILE
from ovnni.cli.train import train
from ovnni.core.errors import OvnniError, printable
from ovnni.report.changes import changes
from ovnni.report.run_record import RunRecord

TYPED_PATHS = ("paths.data", "paths.store", "dataset.root")


def rerun(folder: Path, out: Path, overrides: Sequence[str]) -> None:
    folder, out = folder.expanduser().resolve(), out.expanduser().resolve()
    if not (folder / "run.json").is_file():
        raise OvnniError(f"{folder} holds no run.json. Name a run, or one job of a sweep.")
    if not (folder / CONFIG_FILE).is_file():
        raise OvnniError(f"{folder} has no {CONFIG_FILE}: only `ovnni train` writes one.")
    then = RunRecord.load(folder)
    arguments = [str(folder / CONFIG_FILE), *map(_from_here, overrides), "--out", str(out)]
    working_directory = _working_directory(folder, then)
    if working_directory != Path.cwd():
        print(printable(f"The run's relative paths start from {working_directory}."))
    with chdir(working_directory):
        train(arguments)
    print(
        printable("\n".join(["", f"Compared with {folder}:", *changes(then, RunRecord.load(out))]))
    )


def _from_here(override: str) -> str:
    key, _, value = override.partition("=")
    is_plain_path = key in TYPED_PATHS and value[:1] not in "'\""
    return f"{key}={Path(value).expanduser().absolute()}" if is_plain_path else override


def _working_directory(folder: Path, record: RunRecord) -> Path:
    """Where it was started. For a project that has moved, or a run from before 0.3, that is the
    nearest folder above it in which its data, or else its store, is found."""
    saved = yaml.safe_load((folder / CONFIG_FILE).read_bytes())
    places = saved["dataset"].get("root"), saved["paths"]["store"]
    paths = [Path(str(place)).expanduser() for place in places if place]
    relative = [path for path in paths if not path.is_absolute()]
    recorded = [Path(record.working_directory)] if record.working_directory else []
    candidates = [*recorded, *folder.parents, Path.cwd()]
    found = [top for path in relative for top in candidates if (top / path).exists()]
    return next(top for top in [*found, *recorded, Path.cwd()] if top.is_dir())
