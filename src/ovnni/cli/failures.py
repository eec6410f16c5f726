"""Turns what can go wrong into a short message and a non-zero exit."""

import errno
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from ovnni.core.errors import OvnniError, printable

DISK_ADVICE = {
    errno.ENOSPC: "The disk is full. Free some space (see `ovnni store`) and run again.",
    errno.EDQUOT: "The disk quota is used up. Free some space and run the command again.",
    errno.EFBIG: "The disk takes no more. Free some space and run the command again.",
    errno.EROFS: "It is read-only. Choose a place you can write to, as with paths.store.",
    errno.EACCES: "It is read-only or not yours. Choose another place, as with paths.store.",
    errno.EPERM: "It is read-only or not yours. Choose another place, as with paths.store.",
}


class Stopped(BaseException):
    """Not KeyboardInterrupt or SystemExit, which Lightning catches and ends in its own way."""


def _stop(number: int, _: object) -> NoReturn:
    raise Stopped(number)


def fail(message: str, status: int = 1) -> NoReturn:
    print(printable(message), file=sys.stderr)
    raise SystemExit(status)


@contextmanager
def short_messages() -> Iterator[None]:
    before = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except Stopped as stopped:
        name = signal.Signals(stopped.args[0]).name
        fail(
            f"Stopped by {name}. Finished work is kept: run the same command to go on.",
            128 + stopped.args[0],
        )
    except (OvnniError, OSError) as error:
        if os.environ.get("OVNNI_DEBUG"):
            raise
        fail(f"Error: {explain(error)}")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return (
            f"{error.filename}: {error.strerror}. {DISK_ADVICE.get(error.errno or 0, '')}".strip()
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (  # Our other files are named when they fail.
            f"A temporary file in {tempfile.gettempdir()} could not be written: {error.strerror}. "
            "Free some space there, or set TMPDIR to another folder."
        )
    return str(error)
