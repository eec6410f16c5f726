"""What the benchmarks share."""

import platform
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from ovnni.core.member import Member
from ovnni.data.plan import TrainingData
from ovnni.features.runner import Runner
from ovnni.store.members import Store
from ovnni.training.context import TrainingContext
from ovnni.training.job import train_job
from ovnni.training.plan import Job


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The best of `repeats`."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def train_afresh(members: list[Member], data: TrainingData, device: torch.device) -> None:
    """The real path: Lightning, a checkpoint after each epoch, and the store."""
    with tempfile.TemporaryDirectory() as folder:
        assert not train_job(
            Job(tuple(members)), TrainingContext([data], Runner(device, Store(Path(folder))))
        )


def megabytes(usage: resource.struct_rusage | None = None) -> float:
    """Peak resident memory."""
    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak / 1e6 * (1 if sys.platform == "darwin" else 1024)


def machine() -> str:
    return f"torch {torch.__version__}, {platform.machine()}, {torch.get_num_threads()} threads"
