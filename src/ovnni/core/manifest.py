"""The digests of a command's outputs, by which a rerun tells them from the user's files."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from ovnni.core.files import write_text

MANIFEST_FORMAT = 1


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(path: Path, files: Iterable[Path]) -> None:
    digests = {file.relative_to(path.parent).as_posix(): file_digest(file) for file in files}
    # ASCII escapes also hold the names that are not valid Unicode.
    write_text(path, json.dumps({"format_version": MANIFEST_FORMAT, "sha256": digests}, indent=1))


def read_manifest(path: Path) -> dict[Path, str]:
    """A missing or damaged manifest vouches for nothing, and none does outside its own folder."""
    try:
        digests = json.loads(path.read_bytes())["sha256"].items()
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    return {
        path.parent / name: digest
        for name, digest in digests
        if not Path(name).anchor and ".." not in Path(name).parts
    }
