"""Shares a plan's jobs out over the ranks of a launch."""

import os
from contextlib import ExitStack
from itertools import groupby

from filelock import Timeout

from ovnni.errors import OvnniError, bullets
from ovnni.training.fit import fit
from ovnni.training.hardware import Hardware
from ovnni.training.plan import Job, Plan
from ovnni.training.reader import Reader
from ovnni.training.world import World


class TrainingFailedError(OvnniError):
    on_every_rank = True

    @classmethod
    def of(cls, failures: list[str]) -> "TrainingFailedError":
        return cls(
            f"Training failed. Members that finished are kept in the store.\n{bullets(failures)}"
        )


def generations(plan: Plan) -> list[list[Job]]:
    return [list(jobs) for _, jobs in groupby(plan.jobs, key=lambda job: job.generation)]


def train(plan: Plan, reader: Reader, hardware: Hardware, world: World) -> None:
    """Whichever rank is free takes the next job, or under DDP all of them do."""
    together = hardware.parallel == "ddp" and world.size > 1
    failures: list[str] = []
    for jobs in generations(plan):
        own: list[str] = []
        busy = []
        for job in jobs:
            later = sum(other.flops for other in plan.jobs[plan.jobs.index(job) + 1 :])
            if together:
                own += _train_together(job, reader, hardware, world, later)
            elif world.claim(job.members[0].key):
                try:
                    own += attempt(job, reader, hardware, later / world.size, wait=False)
                except Timeout:
                    busy.append(job)
        for job in busy:
            reader.watcher.note(f"Waiting for another run, which is training {job.name}.")
            own += attempt(job, reader, hardware)
        failures += dict.fromkeys(each for theirs in world.gather(own) for each in theirs)
    if failures:
        raise TrainingFailedError.of(failures)


def attempt(
    job: Job, reader: Reader, hardware: Hardware, flops_after: float = 0, *, wait: bool = True
) -> list[str]:
    """Returns why members failed. Only trouble with the disk stops the jobs that follow."""
    with reader.store.locked((member.key for member in job.members), wait=wait):
        remaining, failures = _remaining(job, reader)
        if not remaining:
            return failures
        try:
            return fit(remaining, reader, compiled=hardware.compile, flops_after=flops_after)
        except Exception as error:
            if isinstance(error, OSError) or os.environ.get("OVNNI_DEBUG"):
                raise
            kind = "" if isinstance(error, OvnniError) else f"{type(error).__name__}: "
            return [f"{job.name}: {kind}{error}"]


def _train_together(
    job: Job, reader: Reader, hardware: Hardware, world: World, flops_after: float
) -> list[str]:
    with ExitStack() as held:
        if world.rank == 0:
            held.enter_context(reader.store.locked(member.key for member in job.members))
        remaining, failures = world.from_first(lambda: _remaining(job, reader))
        if not remaining:
            return failures
        return fit(
            remaining, reader, shard=world.rank, compiled=hardware.compile, flops_after=flops_after
        )


def _remaining(job: Job, reader: Reader) -> tuple[Job | None, list[str]]:
    """What is left of a job now that we hold its locks: another run may have got there first."""
    store = reader.store
    missing = tuple(member for member in job.members if not store.has(member))
    if not missing:
        store.resume_path(job.members).unlink(missing_ok=True)
        return None, []
    if lacking := [each.name for each in job.members[0].needs if not store.has(each)]:
        return None, [f"{job.name} needs {lacking[0]}, which failed."]
    return job if store.resume_path(job.members).exists() else Job(missing), []
