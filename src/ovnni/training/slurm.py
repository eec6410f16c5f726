"""Members as Slurm job arrays over a shared store, through submitit."""

import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import submitit
import torch
from submitit.core.utils import UncompletedJobError

from ovnni.core.errors import OvnniError
from ovnni.core.process import prepare_process
from ovnni.data.plan import TrainingData
from ovnni.devices.hardware import Hardware
from ovnni.features.runner import Runner
from ovnni.store.members import Store
from ovnni.training.context import TrainingContext
from ovnni.training.plan import Job, TrainingPlan
from ovnni.training.scheduler import TrainingFailedError, attempt, generations
from ovnni.training.watcher import Watcher

POLL_SECONDS = 5


@dataclass
class _Task(submitit.helpers.Checkpointable):
    """Being Checkpointable gets it requeued on pre-emption or time-out. The store has its state."""

    work: Callable[[], Any]
    threads: int | None

    def __call__(self) -> Any:
        torch.set_num_threads(self.threads or torch.get_num_threads())
        prepare_process()
        try:
            return self.work()
        except (OvnniError, OSError) as error:
            return OvnniError(str(error))


@dataclass
class Cluster:
    hardware: Hardware
    folder: Path
    watcher: Watcher

    def train(self, plan: TrainingPlan, all_data: Sequence[TrainingData], store: Store) -> None:
        """One array for each generation, so that parents finish before their children start."""
        failures: list[str] = []
        for jobs in generations(plan):
            tasks = [partial(_train, job, all_data, store, self.hardware) for job in jobs]
            for job, outcome in zip(jobs, self._array("train", tasks), strict=True):
                failures += (
                    [f"{job.name}: {outcome}"] if isinstance(outcome, OvnniError) else outcome
                )
        if failures:
            raise TrainingFailedError.of(failures)

    def call(self, name: str, work: Callable[[], Any]) -> Any:
        (outcome,) = self._array(name, [work])
        if isinstance(outcome, OvnniError):
            raise outcome
        return outcome

    def _array(self, name: str, works: Sequence[Callable[[], Any]]) -> list[Any]:
        settings = {k: v for k, v in self.hardware.slurm.items() if v or k == "max_requeues"}
        requeues = settings.pop("max_requeues", 20)
        try:
            executor = submitit.SlurmExecutor(self.folder, max_num_timeout=requeues)
            executor.update_parameters(job_name=f"ovnni-{name}", **settings)
            jobs = executor.submit_array([_Task(work, self.hardware.threads) for work in works])
        except (RuntimeError, ValueError) as error:
            raise OvnniError(f"Could not submit to Slurm: {error}") from error
        array = jobs[0].job_id.partition("_")[0]
        self.watcher.note(f"Slurm job {array}: {len(jobs)} to {name}. Logs are in {self.folder}.")
        return [_outcome(job) for job in self.watcher.track(jobs, f"Slurm job {array}", len(jobs))]


def _train(
    job: Job, all_data: Sequence[TrainingData], store: Store, hardware: Hardware
) -> list[str]:
    runner = Runner(hardware.device(), store, hardware.reading_workers)
    return attempt(job, TrainingContext(all_data, runner, Watcher(), hardware.compile))


def _outcome(job: submitit.Job) -> Any:
    while not job.paths.result_pickle.exists() and _is_queued(job):
        time.sleep(POLL_SECONDS)
    deadline = time.monotonic() + 15  # A shared file system may show the result late.
    while not job.paths.result_pickle.exists():
        if time.monotonic() > deadline:
            return OvnniError(
                f"Slurm job {job.job_id} was cancelled or killed; see {job.paths.stderr}."
            )
        time.sleep(1)
    try:
        return job.result()
    except UncompletedJobError:
        return OvnniError(f"Slurm job {job.job_id} failed; see {job.paths.stderr}.")


def _is_queued(job: submitit.Job) -> bool:
    """submitit asks sacct, which clusters without accounting lack, so this asks squeue."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--jobs={job.job_id}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:  # Slurm has forgotten the job, or did not answer this time.
        return "Invalid job id" not in answer.stderr
    return bool(answer.stdout.strip())
