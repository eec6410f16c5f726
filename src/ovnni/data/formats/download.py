"""Checksummed downloads. A data set's folder appears only when it is whole."""

import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pooch
from filelock import FileLock

from ovnni.core.errors import OvnniError

TIMEOUT_SECONDS = (4, 30)
"""To connect, and between two pieces of data."""
HEADERS = {"User-Agent": "ovnni"}
"""Zenodo has refused the default of requests."""


@dataclass(frozen=True)
class Download:
    url: str
    md5: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def obtain(folder: Path, downloads: Sequence[Download], *, inner: str = "") -> Path:
    """`folder`, made if need be from the unpacked downloads, or from their subfolder `inner`."""
    if _is_filled(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if not _is_filled(folder):
            archives = [_fetch(download, downloads, folder) for download in downloads]
            with tempfile.TemporaryDirectory(prefix=".unpacking", dir=folder.parent) as scratch:
                unpacked = Path(scratch, "unpacked")
                unpacked.mkdir()
                for archive in archives:
                    _unpack(archive, unpacked)
                (unpacked / inner).replace(folder)
    return folder


def _is_filled(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _unpack(archive: Path, folder: Path) -> None:
    from torchvision.datasets.utils import extract_archive

    if archive.suffix in (".gz", ".tar", ".zip"):
        extract_archive(archive, folder)
    else:
        archive.replace(folder / archive.name)


def _fetch(download: Download, wanted: Sequence[Download], folder: Path) -> Path:
    mirror = os.environ.get("OVNNI_MIRROR")
    url = f"{mirror.rstrip('/')}/{download.md5}/{download.name}" if mirror else download.url
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS, headers=HEADERS)
    try:
        checksum = f"md5:{download.md5}"
        return Path(pooch.retrieve(url, checksum, download.name, folder.parent, None, downloader))
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The disk's fault, not the network's.
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        if (response := getattr(error, "response", None)) is not None:
            cause = f"HTTP status {response.status_code}"
        listing = "\n".join(f"  {download.url}" for download in wanted)
        raise OvnniError(
            f"{folder} is missing, and downloading {url} failed ({cause}).\n"
            f"Put these files in {folder.parent} and run again, or set paths.data:\n{listing}"
        ) from error
