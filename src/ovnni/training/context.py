"""The data, the runner and the watcher that a process's jobs share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ovnni.core.member import Member
from ovnni.data.plan import TrainingData
from ovnni.data.residency import resident
from ovnni.data.split import Split
from ovnni.features.runner import Runner
from ovnni.store.members import Store
from ovnni.training.watcher import Watcher


@dataclass(frozen=True)
class TrainingContext:
    """What one process trains with."""

    all_data: Sequence[TrainingData]
    """What any member may train on. Those of folds train on other images than the final ones."""
    runner: Runner
    watcher: Watcher = field(default_factory=Watcher)
    compile: bool = False
    resident: Callable[..., Split] = field(default_factory=lambda: lru_cache(2)(resident))
    """Keeps the last training and validation data decoded, for the next member."""

    def data_of(self, member: Member) -> TrainingData:
        """A frozen member has none of its own, and goes by the first."""
        for data in self.all_data:
            digest = data.digest_with_validation if member.recipe.callbacks else data.digest
            if member.data in ("", digest):
                return data
        raise LookupError(f"The data of {member.name} is not in this run.")

    @property
    def store(self) -> Store:
        assert self.runner.store
        return self.runner.store
