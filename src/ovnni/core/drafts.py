"""Hidden folders in which outputs are written, and the moves that put them in place."""

import platform
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock

from ovnni.core.files import short_tag

HIDDEN = ".ovnni-"
"""The start of the names of workspaces, manifests and locks."""
UNFINISHED = ".unfinished"
_SET_ASIDE = re.compile(r"\.(earlier|finished)-\d{4}-\d\d-\d\d_|^\..*\.unfinished$")
MAX_STEM_LENGTH = 50
"""The characters of a folder's name that its dated name keeps, so that it fits any file system."""

Note = Callable[[str], None]


@dataclass(frozen=True)
class Workspace:
    """Its writer holds the lock, so one that can be locked was left by a killed process."""

    folder: Path

    @property
    def draft(self) -> Path:
        return self.folder / "draft"

    @property
    def replaced(self) -> Path:
        """Earlier outputs wait here until the new ones are all in place."""
        return self.folder / "replaced"

    @property
    def finished_flag(self) -> Path:
        return self.folder / "finished"

    def lock(self) -> FileLock:
        return FileLock(self.folder / "lock", timeout=0)

    def rescue_draft(self, name: str) -> Path:
        """Gives a finished draft a visible name if it can. Returns where the draft is."""
        with suppress(OSError):
            return self.draft.rename(dated_folder(self.folder.parent, name, "finished"))
        return self.draft

    def remove(self) -> None:
        """Does nothing while it holds a finished draft."""
        if not (self.finished_flag.exists() and self.draft.exists()):
            shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def workspace_for(out: Path, note: Note) -> Iterator[Workspace]:
    """It lies in `out` if that exists, whose parent may be read-only or on another disk."""
    tags = short_tag(out.name), short_tag(platform.node())
    for place in (out.parent, out):
        for folder in place.glob(f"{HIDDEN}*{UNFINISHED}"):
            # Not every network file system shows the locks of other machines.
            if any(tag in folder.name for tag in tags):
                _clear_if_abandoned(Workspace(folder), note)
    place = out if out.is_dir() else out.parent
    place.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(Path(tempfile.mkdtemp(UNFINISHED, f"{HIDDEN}{'-'.join(tags)}-", place)))
    try:
        with workspace.lock():
            workspace.replaced.mkdir()
            workspace.draft.mkdir()
            yield workspace
    finally:
        workspace.remove()


def _clear_if_abandoned(workspace: Workspace, note: Note) -> None:
    with suppress(OSError):  # It is locked, or another user's.
        if not workspace.replaced.exists():  # Its writer is about to take the lock.
            return
        with workspace.lock():
            if workspace.finished_flag.exists() and workspace.draft.exists():
                note(f"What an interrupted command had written is in {workspace.rescue_draft('')}.")
        workspace.remove()


def dated_folder(parent: Path, name: str, role: str) -> Path:
    """An unused name, such as `run.earlier-2026-01-31_12-00-00`."""
    stem = f"{name[:MAX_STEM_LENGTH] or 'ovnni'}.{role}-{time.strftime('%Y-%m-%d_%H-%M-%S')}"
    candidates = (parent / (f"{stem}_{number}" if number else stem) for number in count())
    return next(path for path in candidates if not path.exists())


def is_set_aside(path: Path) -> bool:
    """Whether it lies in an earlier output or a draft."""
    return any(_SET_ASIDE.search(part) for part in path.parts)


def move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Makes the renames in order, and takes them back if one fails."""
    started, made_folders = [], []
    try:
        for source, target in moves:
            missing = list(takewhile(lambda parent: not parent.exists(), target.parents))
            for folder in reversed(missing):
                folder.mkdir()
                made_folders.append(folder)
            if target.exists() or target.is_symlink():
                raise FileExistsError(f"{target} is in the way")
            started.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(started):
            if not source.exists():
                with suppress(OSError):
                    target.rename(source)
        for folder in reversed(made_folders):
            with suppress(OSError):
                folder.rmdir()
        raise
