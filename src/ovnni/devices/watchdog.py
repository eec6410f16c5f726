"""Ends a launch when one of its ranks dies. NCCL would wait for it until its time-out."""

import _thread
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ovnni.core.errors import OvnniError

RANK_STOPPED = "Another process of this run stopped. Run it again to resume."
GRACE_SECONDS = 15
"""To notice by itself, and then again to unwind."""


@contextmanager
def watching(children: Sequence[subprocess.Popen]) -> Iterator[None]:
    ended, interrupted = threading.Event(), threading.Event()
    is_main = threading.current_thread() is threading.main_thread()

    def watch() -> None:
        while not any(child.poll() for child in children):
            if ended.wait(0.5):
                return
        if ended.wait(GRACE_SECONDS):
            return
        if is_main:
            interrupted.set()
            _thread.interrupt_main()
        if not ended.wait(GRACE_SECONDS):  # It waits for the device, where no signal reaches it.
            print(f"Error: {RANK_STOPPED}", file=sys.stderr, flush=True)
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except BaseException as error:
        if interrupted.is_set():
            raise OvnniError(RANK_STOPPED) from error
        raise
    finally:
        ended.set()
