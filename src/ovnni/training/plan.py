"""Which members a run has to train, and which of them train together."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from ovnni.digests import digest
from ovnni.member import Member, with_ancestors
from ovnni.store.members import DamagedEntryError, Store, read_info

MAX_PACK_PARAMETERS = 6_000_000
"""Beyond this a pack gains no speed, and its optimiser state falls out of the cache."""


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
class Plan:
    jobs: list[Job]
    """Parents before children, and otherwise the longest first."""
    reused: list[Member]
    damaged: list[Member]

    @property
    def to_train(self) -> list[Member]:
        return [member for job in self.jobs for member in job.members]


def is_packable(member: Member) -> bool:
    return member.blueprint.architecture.name == "mlp" and member.recipe.allows_packing


def make_plan(wanted: Iterable[Member], store: Store) -> Plan:
    members = with_ancestors(wanted)
    reused = [member for member in members if store.has(member)]
    missing = dict.fromkeys(member for member in members if member not in reused)
    damaged = [member for member in missing if store.member_path(member).exists()]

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
        size = max(1, MAX_PACK_PARAMETERS // max(1, pack[0].parameters))
        jobs += [Job(tuple(pack[start : start + size])) for start in range(0, len(pack), size)]
    jobs.sort(key=lambda job: (job.generation, -job.flops, members.index(job.members[0])))
    return Plan(jobs, reused, damaged)


def _interrupted(members: list[Member], store: Store) -> Iterable[Job]:
    """A pack resumes as it was: with other packmates, its rounding could differ."""
    by_key = {member.key: member for member in members}
    for path in store.files("resume"):
        with suppress(DamagedEntryError, FileNotFoundError, KeyError):
            yield Job(tuple(by_key[key] for key in read_info(path)["members"]))


def _pack_key(member: Member) -> str:
    if not is_packable(member):
        return member.key
    individual = ("index", "init", "objective")
    shared = {name: value for name, value in member.description.items() if name not in individual}
    return digest(shared, member.objective.kind, member.objective.unlabelled_negative)
