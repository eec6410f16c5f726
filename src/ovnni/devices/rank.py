"""The program of each rank that `world.launched` starts. Its work comes on standard input."""

import os
import signal
import sys
import threading
import traceback

import cloudpickle
import torch
from torch import distributed

from ovnni.core.errors import OvnniError
from ovnni.core.process import importing, prepare_process
from ovnni.devices.watchdog import RANK_STOPPED
from ovnni.devices.world import join


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end closes, even by kill -9.
    os._exit(1)


def main() -> None:
    meeting, (rank, size, threads) = sys.argv[1], map(int, sys.argv[2:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Rank 0 answers Ctrl-C for all.
    torch.set_num_threads(threads)
    prepare_process()
    with importing():
        work = cloudpickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    counters = distributed.FileStore(meeting)
    counters.add("ready", 1)
    try:
        world = join(counters, rank, size, rank)
        work(world)
        world.gather(None)
    except (OvnniError, OSError) as error:
        if not getattr(error, "on_every_rank", False) and str(error) != RANK_STOPPED:
            print(f"Error in process {rank}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    except Exception:
        traceback.print_exc()
        os._exit(1)  # An orderly exit would wait for the other ranks.
    world.leave()
    threading.Event().wait()  # Rank 0 ends it, once it has all that it is receiving.


if __name__ == "__main__":
    main()
