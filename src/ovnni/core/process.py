"""Settings of the whole process."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def importing() -> Iterator[None]:
    """torch and its kin make a million objects that live for good. Searching them for garbage, as
    they are made and again at exit, would be a third of a short command's time."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:  # Or a sweep would keep each job's garbage.
            gc.freeze()
        gc.enable()


def quiet_libraries() -> None:
    if not os.environ.get("OVNNI_DEBUG"):
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)


class _Pipe(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def outlive_closed_pipes() -> None:
    """A command's work is its files, so it goes on when `head` or a pager stops reading."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)


def prepare_process() -> None:
    """For a process that is ours alone: the command, a rank, or a Slurm job."""
    with importing():
        import torch

    quiet_libraries()
    outlive_closed_pipes()
    # Threads inherit this when they start, so it has to come before the first parallel operation.
    torch.set_flush_denormal(True)
    torch.zeros(2**20).add_(1)
    torch.set_flush_denormal(False)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """For the caller's process, where other warnings and logs are not ours to silence."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning|torchmetrics")
            yield
    finally:
        logger.setLevel(level)
