"""Where a run computes. Of these settings, only DDP's device count changes a member's key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ovnni.core.errors import OvnniError, check_choice, check_number
from ovnni.core.member import Recipe
from ovnni.core.threads import MAX_THREADS, cores
from ovnni.devices.kernels import check_kernels
from ovnni.networks.encoder import has_fast_bf16


@dataclass(frozen=True)
class Hardware:
    accelerator: str = "auto"
    devices: int = 1
    parallel: str = "members"
    members_per_device: int | None = None
    """So many train at once, each in a process. By default, small ones share a process."""
    threads: int | None = None
    """For each process. By default they share the machine's evenly."""
    workers: int | None = None
    """Threads that read image files. By default none on a CPU, which has no cores to spare."""
    compile: bool = False
    slurm: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("trainer.accelerator", self.accelerator, ["auto", "cpu", "cuda", "gpu", "mps"])
        check_choice("parallel", self.parallel, ["members", "ddp", "slurm"])
        check_number("trainer.devices", self.devices, minimum=1, whole=True)
        if self.members_per_device is not None:
            check_number(
                "trainer.members_per_device", self.members_per_device, minimum=1, whole=True
            )
        if self.processes > self.devices and self.parallel != "members":
            raise OvnniError("trainer.members_per_device is for parallel=members.")
        check_number("trainer.threads", self.threads or 1, minimum=1, whole=True)
        check_number("trainer.workers", self.workers or 0, whole=True)

    @property
    def kind(self) -> str:
        if self.accelerator not in ("auto", "gpu"):
            return self.accelerator
        if self.parallel == "slurm":  # The submitting machine says nothing about the nodes.
            return "cuda" if self.slurm.get("gpus_per_node") else "cpu"
        if torch.backends.mps.is_available():
            return "mps"
        return "cuda" if torch.cuda.is_available() or self.accelerator == "gpu" else "cpu"

    @property
    def processes(self) -> int:
        return self.devices * (self.members_per_device or 1)

    def device(self, local_rank: int = 0) -> torch.device:
        index = local_rank // (self.members_per_device or 1)
        present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
        if self.kind == "cpu":
            return torch.device("cpu")
        if index >= present[self.kind]:
            raise OvnniError(
                f"The run needs {index + 1} {self.kind} device(s), and this machine has "
                f"{present[self.kind]}. Check trainer.accelerator and trainer.devices."
            )
        device = torch.device(self.kind, index)
        check_kernels(device, "trainer.accelerator=cpu")
        return device

    @property
    def reading_workers(self) -> int:
        if self.workers is not None:
            return self.workers
        return 0 if self.kind == "cpu" else max(1, min(MAX_THREADS, cores() // self.processes - 1))

    @property
    def fastest_precision(self) -> str:
        if self.parallel == "slurm":
            return "bf16" if self.kind == "cuda" else "float32"
        return "bf16" if has_fast_bf16(torch.device(self.kind)) else "float32"

    def resolved(self, recipe: Recipe) -> Recipe:
        """The recipe as it will really run, so that a key names the arithmetic that was used."""
        on_cuda, fastest = self.kind == "cuda", self.fastest_precision
        chosen = {"fastest": fastest, "auto": fastest if on_cuda else "float32"}
        precision = chosen.get(recipe.precision, recipe.precision)
        return replace(recipe, precision=precision, tf32=recipe.tf32 and on_cuda)


@contextmanager
def float_settings(*, tf32: bool = False) -> Iterator[None]:
    """Denormals, which Adam's moments decay into, slow some CPUs severalfold."""
    backends: Any = torch.backends
    parts = backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn

    def set_precisions(*precisions: str) -> None:
        # torch has an older switch for each of these, and refuses to read it if the two disagree.
        on_cuda, on_cpu, convolutions, _ = precisions
        level = "medium" if on_cpu == "bf16" else "high" if on_cuda == "tf32" else "highest"
        torch.set_float32_matmul_precision(level)
        backends.cudnn.allow_tf32 = convolutions == "tf32"
        for part, precision in zip(parts, precisions, strict=True):
            part.fp32_precision = precision

    before = [part.fp32_precision for part in parts]
    set_precisions(*["tf32" if tf32 else "ieee"] * len(parts))
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        set_precisions(*before)
