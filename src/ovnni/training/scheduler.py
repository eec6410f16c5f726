"""Shares a plan's jobs out over the ranks of a launch."""

import os
import traceback
from contextlib import ExitStack
from itertools import groupby

from filelock import Timeout

from ovnni.core.errors import OvnniError, bullets
from ovnni.core.source_files import is_installed
from ovnni.devices.world import World
from ovnni.store.members import Store
from ovnni.training.context import TrainingContext
from ovnni.training.job import train_job
from ovnni.training.plan import Job, TrainingPlan


class TrainingFailedError(OvnniError):
    on_every_rank = True

    @classmethod
    def of(cls, failures: list[str]) -> "TrainingFailedError":
        return cls(
            f"Training failed. Members that finished are kept in the store.\n{bullets(failures)}"
        )


def generations(plan: TrainingPlan) -> list[list[Job]]:
    return [list(jobs) for _, jobs in groupby(plan.jobs, key=lambda job: job.generation)]


def train(plan: TrainingPlan, context: TrainingContext, world: World | None = None) -> None:
    """Puts the plan's members in the store. Whichever rank is free takes the next job, and all of
    them take one whose members have several replicas."""
    world = world or World()
    failures: list[str] = []
    for jobs in generations(plan):
        failed_here: list[str] = []
        busy = []
        for job in jobs:
            later = sum(other.flops for other in plan.jobs[plan.jobs.index(job) + 1 :])
            if job.members[0].replicas > 1:
                failed_here += _train_together(job, context, world, later)
            elif world.claim(job.members[0].key):
                try:
                    failed_here += attempt(job, context, later / world.size, wait=False)
                except Timeout:
                    busy.append(job)
        for job in busy:
            context.watcher.note(f"Waiting for another run, which is training {job.name}.")
            failed_here += attempt(job, context)
        failures += dict.fromkeys(each for on_rank in world.gather(failed_here) for each in on_rank)
    if failures:
        raise TrainingFailedError.of(failures)


def attempt(
    job: Job, context: TrainingContext, flops_after: float = 0, *, wait: bool = True
) -> list[str]:
    """Returns why members failed. Only trouble with the disk stops the jobs that follow."""
    with context.store.locked((member.key for member in job.members), wait=wait):
        remaining, failures = _remaining(job, context.store)
        if not remaining:
            return failures
        try:
            return train_job(remaining, context, flops_after=flops_after)
        except Exception as error:
            if isinstance(error, OSError) or os.environ.get("OVNNI_DEBUG"):
                raise
            kind = "" if isinstance(error, OvnniError) else f"{type(error).__name__}: "
            return [f"{job.name}: {kind}{error}{_place_in_users_code(error)}"]


def _place_in_users_code(error: BaseException) -> str:
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    places = [f" ({f.filename}, line {f.lineno})" for f in frames if not is_installed(f.filename)]
    return places[-1] if places else ""


def _train_together(
    job: Job, context: TrainingContext, world: World, flops_after: float
) -> list[str]:
    with ExitStack() as held:
        if world.rank == 0:
            held.enter_context(context.store.locked(member.key for member in job.members))
        remaining, failures = world.from_first(lambda: _remaining(job, context.store))
        if not remaining:
            return failures
        return train_job(remaining, context, shard=world.rank, flops_after=flops_after)


def _remaining(job: Job, store: Store) -> tuple[Job | None, list[str]]:
    """What is left of a job now that we hold its locks: another run may have got there first."""
    missing = tuple(member for member in job.members if not store.has(member))
    if not missing:
        store.resume_path(job.members).unlink(missing_ok=True)
        return None, []
    if lacking := [each.name for each in job.members[0].needs if not store.has(each)]:
        return None, [f"{job.name} needs {lacking[0]}, which failed."]
    return job if store.resume_path(job.members).exists() else Job(missing), []
