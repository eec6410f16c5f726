"""The contract of a study."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER, is_known
from ovnni.core.member import Member
from ovnni.core.seeds import generator
from ovnni.data.plan import DataPlan
from ovnni.data.split import Split
from ovnni.evaluation.intervals import Result
from ovnni.features.runner import Runner
from ovnni.methods import Method, Setup
from ovnni.model.model import Model
from ovnni.networks.network import Network
from ovnni.report.style import Figures


@dataclass(frozen=True)
class Materials:
    setup: Setup
    plan: DataPlan
    methods: Mapping[str, Method]
    models: Mapping[str, Model]
    runner: Runner
    figures: Figures
    bootstrap: int = 0

    def over(self, split: Split, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """`compute` on each batch of a split, joined on axis 0."""
        batches = self.runner.batches(split, self.plan.preprocessing)
        return torch.cat([compute(batch.inputs).cpu() for batch in batches])

    def networks(self, members: Iterable[Member]) -> list[Network]:
        return list(map(self.runner.network, members))


@dataclass(frozen=True, kw_only=True)
class Study:
    """A paper's figure that takes more than the methods' metrics. Like a method it declares its
    members, which are trained and shared in the same way; that is also the time to refuse a run."""

    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        if plan.task.has_masks or not plan.outlier_sets:
            raise OvnniError(f"The study {type(self).__name__} needs whole images, and outliers.")
        return []

    def run(self, materials: Materials) -> list[Result]:
        """Draws into the figures. Any rows join the run's results."""
        raise NotImplementedError


def known_test(plan: DataPlan, most: int | None = None) -> Split:
    return _some(plan.test, is_known(plan.test.strata), most)


def outliers(plan: DataPlan, name: str, most: int | None = None) -> Split:
    split = plan.scored.splits[name]
    return _some(split, torch.as_tensor(split.labels) == OUTLIER, most)


def _some(split: Split, chosen: Tensor, most: int | None) -> Split:
    indices = chosen.nonzero()[:, 0]
    return split[indices[torch.randperm(len(indices), generator=generator("study"))[:most]]]
