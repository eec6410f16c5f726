"""Which members a run has to train, and which of them train together."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, prod

from ovnni.core.digests import digest
from ovnni.core.member import Member, with_ancestors
from ovnni.core.transfer import free_gpu_bytes
from ovnni.devices.hardware import Hardware
from ovnni.devices.world import world_size
from ovnni.store.members import DamagedEntryError, Store, read_info
from ovnni.training.replay import can_be_replayed

MAX_PACK_PARAMETERS = 6_000_000
"""Beyond this a pack gains no speed, and its optimiser state falls out of the cache."""
MOST_SIDE_BY_SIDE = 8
MOST_BATCH_PIXELS = 2_000_000
BYTES_PER_MEMBER = 6 * 2**30
"""What an ENet may take of a GPU at that many pixels."""


@dataclass(frozen=True)
class Job:
    members: tuple[Member, ...]

    @property
    def name(self) -> str:
        first, last = self.members[0].name, self.members[-1].name
        return (
            first if len(self.members) == 1 else f"{first} .. {last} ({len(self.members)} packed)"
        )

    @property
    def flops(self) -> int:
        return sum(member.flops for member in self.members)

    @property
    def generation(self) -> int:
        return self.members[0].generation


@dataclass(frozen=True)
class TrainingPlan:
    jobs: list[Job]
    """Parents before children, and otherwise the longest first."""
    reused: list[Member]
    damaged: list[Member]

    @property
    def to_train(self) -> list[Member]:
        return [member for job in self.jobs for member in job.members]


def make_plan(
    wanted: Iterable[Member], store: Store, hardware: Hardware | None = None
) -> TrainingPlan:
    members = with_ancestors(wanted)
    reused: list[Member] = []
    for member in members:
        if all(need in reused for need in member.needs) and store.has(member):
            reused.append(member)
    missing = dict.fromkeys(member for member in members if member not in reused)
    damaged = [member for member in missing if store.is_damaged(member)]

    jobs: list[Job] = []
    for job in _interrupted(members, store):
        queued = {member for other in jobs for member in other.members}
        if not missing.keys().isdisjoint(job.members) and queued.isdisjoint(job.members):
            jobs.append(job)
            missing = {member: None for member in missing if member not in job.members}

    packs = defaultdict(list)
    for member in missing:
        packs[_pack_key(member)].append(member)
    for pack in packs.values():
        size = _pack_size(pack, hardware)
        jobs += [Job(tuple(pack[start : start + size])) for start in range(0, len(pack), size)]
    jobs.sort(key=lambda job: (job.generation, -job.flops, members.index(job.members[0])))
    return TrainingPlan(jobs, reused, damaged)


def _interrupted(members: list[Member], store: Store) -> Iterable[Job]:
    """A pack resumes as it was: with other packmates, its rounding could differ."""
    by_key = {member.key: member for member in members}
    for path in store.files("resume"):
        with suppress(DamagedEntryError, FileNotFoundError, KeyError):
            yield Job(tuple(by_key[key] for key in read_info(path)["members"]))


def _pack_size(alike: list[Member], hardware: Hardware | None) -> int:
    """Fully connected members become one network. Other small ones share a GPU, as far as that
    leaves work for every rank."""
    first = alike[0]
    if first.blueprint.architecture.name == "mlp":
        return max(1, MAX_PACK_PARAMETERS // max(1, first.parameters))
    pixels = first.recipe.batch_size * prod(first.blueprint.input_shape[1:])
    if not hardware or not can_be_replayed(first) or pixels > MOST_BATCH_PIXELS:
        return 1
    if hardware.parallel != "members" or hardware.compile or hardware.members_per_device:
        return 1
    room = free_gpu_bytes(hardware.device()) // BYTES_PER_MEMBER
    most = max(1, min(MOST_SIDE_BY_SIDE, room, len(alike) // world_size(hardware)))
    return ceil(len(alike) / ceil(len(alike) / most))


def _pack_key(member: Member) -> str:
    if not member.allows_packing:
        return member.key
    individual = ("index", "init", "objective")
    shared = {name: value for name, value in member.description.items() if name not in individual}
    return digest(shared, member.objective.kind, member.objective.unlabelled_negative)
