"""A small network cannot fill a GPU: the host queues its kernels more slowly than they run. So
several such members train on each GPU at once, each in a process of its own."""

from dataclasses import replace
from math import prod

from ovnni.devices.hardware import Hardware
from ovnni.devices.world import torchrun_world
from ovnni.member import Member
from ovnni.threads import cores
from ovnni.training.plan import Plan
from ovnni.transfer import free_gpu_bytes

MOST_PER_GPU = 5
BYTES_PER_MEMBER = 6 * 2**30
MOST_BATCH_PIXELS = 2_000_000
LEAST_FLOPS = 1e13
"""A shorter training is not worth starting a process for."""


def with_sharing(hardware: Hardware, plan: Plan) -> Hardware:
    """With `members_per_device` chosen for the plan, unless the user or torchrun has."""
    is_open = hardware.members_per_device is None and hardware.parallel == "members"
    if not is_open or hardware.kind != "cuda" or torchrun_world():
        return hardware
    long_jobs = [job for job in plan.jobs if job.flops >= LEAST_FLOPS]
    if not long_jobs or not all(_is_small(job.members[0]) for job in long_jobs):
        return hardware
    limits = (
        MOST_PER_GPU,
        len(long_jobs) // hardware.devices,
        cores() // (2 * hardware.devices),
        free_gpu_bytes(hardware.device()) // BYTES_PER_MEMBER,
    )
    return replace(hardware, members_per_device=max(1, min(limits)))


def _is_small(member: Member) -> bool:
    """Only of our own networks do we know how much memory they take."""
    pixels = member.recipe.batch_size * prod(member.blueprint.input_shape[1:])
    is_ours = member.blueprint.architecture.name in ("enet", "convnet", "mlp", "confidence_head")
    return is_ours and pixels <= MOST_BATCH_PIXELS
