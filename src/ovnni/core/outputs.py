"""Decides where a command may write, and writes there whole or not at all.

A file is deleted only if the folder's manifest shows it to be ovnni's own, and unedited."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from filelock import FileLock

from ovnni.core.drafts import (
    HIDDEN,
    Note,
    Workspace,
    dated_folder,
    is_set_aside,
    move_all,
    workspace_for,
)
from ovnni.core.errors import OvnniError, printable
from ovnni.core.manifest import file_digest, read_manifest, write_manifest
from ovnni.core.output_kinds import FAILURE_FILE, FINISHED_RUN, STARTED_SWEEP, OutputKind, Signature

LOG_FOLDERS = {"wandb", "slurm", ".hydra"}
"""They are written while a run is under way, and may hold open files, so they never move."""
OWN_FOLDER = "Give the output a folder of its own."


class _Earlier(NamedTuple):
    """What has to make way for a new output."""

    to_delete: list[Path]
    to_set_aside: list[Path]


def _print_note(text: str) -> None:
    print(printable(text))


class Output:
    """Making one refuses a folder that cannot take it, so make it before any long work.

    `reads` are the files and folders that the command needs."""

    def __init__(self, folder: str | Path, kind: OutputKind, reads: Iterable[Path] = ()) -> None:
        self.folder, self.kind = Path(os.path.realpath(Path(folder).expanduser())), kind
        self._manifest = manifest_path(self.folder, kind)
        self._lock_file = self._manifest.with_suffix(".lock")
        self._check_writable()
        is_shared = self._manifest.exists() or self._lock_file.exists()
        with FileLock(self._lock_file) if is_shared else nullcontext():
            self._check_reads(reads)
            self._earlier()

    @property
    def subfolders(self) -> list[Path]:
        """The existing ones that it fills or clears. Nothing in them is an input."""
        recorded = {
            path.relative_to(self.folder).parts[0] for path in read_manifest(self._manifest)
        }
        folders = (self.folder / name for name in {*self.kind.folders, *recorded})
        return [folder.resolve() for folder in folders if folder.is_dir()]

    @contextmanager
    def writing(self, note: Note = _print_note) -> Iterator[Path]:
        """Yields an empty folder, whose content becomes the output once the block has ended."""
        with workspace_for(self.folder, note) as workspace:
            yield workspace.draft
            workspace.finished_flag.touch()
            try:
                _record_outputs(workspace.draft, self.kind)
                self._publish(workspace, note)
            except (OSError, OvnniError) as error:
                raise OvnniError(
                    f"The output could not be moved into {self.folder}: {error}\n"
                    f"It is complete, and is kept in {workspace.rescue_draft(self.folder.name)}."
                ) from error
            workspace.finished_flag.unlink()

    def _check_writable(self) -> None:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise OvnniError(f"{nearest} is a file, and a folder is needed. Choose another place.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise OvnniError(f"{nearest} is read-only or not yours. Choose another place.")

    def _check_reads(self, reads: Iterable[Path]) -> None:
        is_run = bool(self.kind.set_aside)
        claimed = [self.folder] if is_run else self.subfolders
        for path in [Path.cwd(), *reads] if is_run else reads:
            for folder in claimed:
                if path.expanduser().resolve().is_relative_to(folder):
                    raise OvnniError(
                        f"The output goes to {folder}, which must not hold {path}. {OWN_FOLDER}"
                    )

    def _earlier(self) -> _Earlier:
        """Refuses the folder if anything of the user's would have to make way."""
        if not self.folder.is_dir():
            return _Earlier([], [])
        for name, content in self.kind.barred_by.items():
            if (self.folder / name).exists():
                raise OvnniError(f"{self.folder} has {name}, so it holds {content}. {OWN_FOLDER}")
        if self.kind.needs_empty_folder and self._entries():
            raise OvnniError(f"{self.folder} exists already. Name a new folder.")
        if self.kind.has_jobs:
            return self._earlier_sweep()
        return self._earlier_run() if self.kind.set_aside else self._earlier_files()

    def _entries(self) -> list[Path]:
        return sorted(path for path in self.folder.iterdir() if not path.name.startswith(HIDDEN))

    def _earlier_run(self) -> _Earlier:
        entries = self._entries()
        if not self._shows(FINISHED_RUN):
            for entry in entries:
                is_ours = entry.name in LOG_FOLDERS or is_set_aside(Path(entry.name))
                if entry.name in self.kind.set_aside or (entry.is_dir() and not is_ours):
                    raise OvnniError(f"{entry} is not from a finished run of ovnni. {OWN_FOLDER}")
        return _Earlier([], [entry for entry in entries if entry.name in self.kind.set_aside])

    def _earlier_sweep(self) -> _Earlier:
        entries = [e for e in self._entries() if e.name in self.kind.set_aside or _is_job(e)]
        if entries and not self._shows(STARTED_SWEEP):
            raise OvnniError(f"{entries[0]} is not from a sweep of ovnni. {OWN_FOLDER}")
        return _Earlier([], entries)

    def _earlier_files(self) -> _Earlier:
        recorded, earlier = read_manifest(self._manifest), _Earlier([], [])
        for path, digest in recorded.items():
            if (
                path.is_symlink()
                or path.is_dir()
                or (path.exists() and file_digest(path) != digest)
            ):
                _refuse(path, "has been edited since ovnni wrote it")
            if path.exists():
                earlier.to_delete.append(path)
        for pattern, signatures in self.kind.files.items():
            unrecorded = sorted(set(self.folder.glob(pattern)) - set(recorded))
            if unrecorded and (recorded or not any(map(self._shows, signatures))):
                _refuse(unrecorded[0], "is not from this command of ovnni")
            # Without a manifest there is no telling whether these were edited.
            earlier.to_set_aside.extend(unrecorded)
        ours = [*recorded, *earlier.to_set_aside]
        for folder in (self.folder / name for name in self.kind.folders):
            is_used = folder.is_file() or any(path.is_file() for path in folder.rglob("[!.]*"))
            if is_used and not any(path.is_relative_to(folder) for path in ours):
                _refuse(folder, "is not from this command of ovnni")
        return earlier

    def _shows(self, signature: Signature) -> bool:
        path = self.folder / signature.file
        return path.is_file() and bool(re.search(signature.content, path.read_bytes()))

    def _publish(self, workspace: Workspace, note: Note) -> None:
        if not self.folder.exists():
            with suppress(OSError):  # Another command may have made the folder just now.
                workspace.draft.rename(self.folder)
                return
            self.folder.mkdir(exist_ok=True)
        # The folder itself stays, since Windows cannot rename one that holds an open file.
        with FileLock(self._lock_file):
            earlier, aside = self._earlier(), self._aside_folder()
            move_all([*self._departures(earlier, workspace, aside), *self._arrivals(workspace)])
            self._remove_emptied_folders([*earlier.to_delete, *earlier.to_set_aside])
        if earlier.to_set_aside:
            what = "sweep" if self.kind.has_jobs else "run" if self.kind.set_aside else "output"
            note(f"The earlier {what} in {self.folder.name} is now in {aside}.")

    def _aside_folder(self) -> Path:
        parent = self.folder.parent
        if self.kind.set_aside and os.access(parent, os.W_OK) and not os.path.ismount(self.folder):
            return dated_folder(parent, self.folder.name, "earlier")
        return dated_folder(self.folder, "", "earlier")

    def _departures(
        self, earlier: _Earlier, workspace: Workspace, aside: Path
    ) -> list[tuple[Path, Path]]:
        places = dict.fromkeys(earlier.to_delete, workspace.replaced)
        places |= dict.fromkeys(earlier.to_set_aside, aside)
        if self._manifest.exists():
            places[self._manifest] = aside if earlier.to_set_aside else workspace.replaced
        paths = sorted(places, key=lambda path: path != self.folder / self.kind.main_file)
        return [(path, places[path] / path.relative_to(self.folder)) for path in paths]

    def _arrivals(self, workspace: Workspace) -> list[tuple[Path, Path]]:
        """The manifest arrives first, so that no new file is ever taken for the user's."""
        draft = workspace.draft
        files = (path for path in draft.rglob("*") if path.is_file())
        names = [
            path.relative_to(draft) for path in (draft.iterdir() if self.kind.set_aside else files)
        ]
        order = {Path(self._manifest.name): -1, Path(self.kind.main_file): 1}
        names.sort(key=lambda name: order.get(name, 0))
        return [(draft / name, self.folder / name) for name in names]

    def _remove_emptied_folders(self, departed: Iterable[Path]) -> None:
        parents = {parent for path in departed for parent in path.parents}
        for folder in sorted(parents - {self.folder, *self.folder.parents}, reverse=True):
            with suppress(OSError):
                folder.rmdir()


def _is_job(entry: Path) -> bool:
    """Hydra numbers them, unless hydra.sweep.subdir says otherwise."""
    if not entry.is_dir() or is_set_aside(Path(entry.name)):
        return False
    return entry.name.isdecimal() or any(
        any(entry.rglob(name)) for name in (FINISHED_RUN.file, FAILURE_FILE)
    )


def _record_outputs(folder: Path, kind: OutputKind) -> None:
    """Notes the folder's files of this kind as ovnni's own."""
    if files := [path for pattern in kind.files for path in folder.glob(pattern) if path.is_file()]:
        write_manifest(manifest_path(folder, kind), files)


def manifest_path(folder: Path, kind: OutputKind) -> Path:
    return folder / f"{HIDDEN}{kind.name}.json"


def _refuse(path: Path, cause: str) -> NoReturn:
    raise OvnniError(f"{path} {cause}, so it is not replaced. Move it, or choose another place.")
