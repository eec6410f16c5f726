"""The processes of one distributed launch: torchrun's, or ones that we start."""

import atexit
import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TypeVar

import cloudpickle
import torch
from torch import distributed

from ovnni.core.errors import OvnniError
from ovnni.devices.hardware import Hardware
from ovnni.devices.watchdog import RANK_STOPPED, watching

Value = TypeVar("Value")
PATIENCE = timedelta(days=30)
"""A rank may wait for another's whole training. A dead rank is noticed all the same: by the
watchdog, or by torchrun."""
LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}
"""Where our own ranks meet. On other systems, Gloo takes the address of the host's name."""


@dataclass
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    counters: distributed.Store | None = None
    is_together: bool = field(default=False, init=False)
    """The ranks' last meeting ended, and this one has not failed since."""
    _round: int = field(default=0, init=False)

    def claim(self, name: str) -> bool:
        """True for the first rank to ask since the last `gather`."""
        return not self.counters or self.counters.add(f"claim/{self._round}/{name}", 1) == 1

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        self._round += 1
        self.is_together = False
        pickled = [b""] * self.size
        try:
            arrival = distributed.all_reduce(torch.zeros(1), async_op=True)
            while not arrival.is_completed():
                time.sleep(0.01)  # A blocking wait would not hear signals.
            arrival.wait()
            distributed.all_gather_object(pickled, cloudpickle.dumps(value))
        except RuntimeError as error:
            raise OvnniError(RANK_STOPPED) from error
        self.is_together = True
        return [
            value if rank == self.rank else cloudpickle.loads(theirs)
            for rank, theirs in enumerate(pickled)
        ]

    def from_first(self, make: Callable[[], Value]) -> Value:
        return self.gather([make()] if self.rank == 0 else [])[0][0]

    def leave(self) -> None:
        """NCCL's shutdown waits for all ranks, so one that leaves alone breaks off instead. Gloo's
        threads abort the process if they outlive the interpreter."""
        gc.collect()  # A finished DDP wrapper may still hold the group.
        if group := distributed.group.WORLD:
            if not self.is_together:
                group.abort()
            distributed.destroy_process_group()


def is_first_rank() -> bool:
    """Of a launch by torchrun, in which every rank runs the whole command."""
    return not (torchrun_world() or World()).rank


@cache
def torchrun_world() -> World | None:
    """Joined once, and kept for all the runs of a sweep."""
    if not distributed.is_torchelastic_launched():
        return None
    counters, rank, size = next(distributed.rendezvous("env://", timeout=PATIENCE))
    world = join(counters, rank, size, int(os.environ["LOCAL_RANK"]))
    atexit.register(world.leave)
    return world


def join(counters: distributed.Store, rank: int, size: int, local_rank: int) -> World:
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()  # Windows has none.
    backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    distributed.init_process_group(backend, None, PATIENCE, size, rank, counters)
    return World(rank, size, local_rank, counters)


def world_size(hardware: Hardware) -> int:
    world = torchrun_world()
    return world.size if world else hardware.devices


@contextmanager
def launched(hardware: Hardware, work: Callable[[World], object]) -> Iterator[World]:
    """This process's place in the launch. Outside torchrun it is rank 0, and starts the other
    ranks on `work`. They get it pickled rather than run the command again, which is why this also
    works within a sweep, a launcher or a notebook."""
    with ExitStack() as stack:
        threads = torch.get_num_threads()
        stack.callback(torch.set_num_threads, threads)
        world = torchrun_world()
        share = threads if world else max(1, threads // hardware.processes)
        torch.set_num_threads(hardware.threads or share)
        if not world and hardware.processes > 1:
            hardware.device(hardware.processes - 1)
            world = stack.enter_context(_own_launch(hardware.processes, work))
        world = world or World()
        try:
            yield world
        except BaseException:
            world.is_together = False
            raise


@contextmanager
def _own_launch(size: int, work: Callable[[World], object]) -> Iterator[World]:
    if loopback := LOOPBACK_INTERFACES.get(sys.platform):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as stack:
        meeting = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "ranks"))
        pickled = cloudpickle.dumps(work)
        children = []
        for rank in range(1, size):
            arguments = map(str, [meeting, rank, size, torch.get_num_threads()])
            command = [sys.executable, "-m", "ovnni.devices.rank", *arguments]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        counters = distributed.FileStore(meeting)
        for child in children:
            assert child.stdin
            child.stdin.write(pickled)
            child.stdin.flush()
        while counters.add("ready", 0) < size - 1:
            if any(child.poll() is not None for child in children):
                raise OvnniError("A process of this run failed to start.")
            time.sleep(0.02)
        stack.enter_context(watching(children))
        world = join(counters, 0, size, 0)
        stack.callback(world.leave)
        yield world
        world.gather(None)
