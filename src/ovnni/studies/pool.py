"""The error bars of the sine paper's Figures 7, 17 and 18."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, stdev

import torch
from torch import Tensor

from ovnni.core.errors import check_number
from ovnni.core.member import Member
from ovnni.core.seeds import generator
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.methods import Method, Setup
from ovnni.methods.rule import softmax_scores
from ovnni.metrics.detection import auroc
from ovnni.metrics.ranking import exact_counts
from ovnni.networks.network import Network
from ovnni.report.sweep import POOL_METRIC, neg_log_error
from ovnni.studies.entropy import ensembles
from ovnni.studies.study import Materials, Study, known_test, outliers


def _probabilities(networks: list[Network], inputs: Tensor) -> Tensor:
    return torch.stack([network(inputs).cpu().double().softmax(1) for network in networks], 2)


@dataclass(frozen=True, kw_only=True)
class Pool(Study):
    """Trains `size` members of each ensemble method, and scores `draws` ensembles of them."""

    size: int = 50
    ensemble: int = 10
    draws: int = 30

    def __post_init__(self) -> None:
        check_number("study.pool.size", self.size, minimum=self.ensemble + 1, whole=True)
        check_number("study.pool.draws", self.draws, minimum=2, whole=True)

    def pools(self, setup: Setup, methods: Mapping[str, Method]) -> dict[str, list[Member]]:
        chosen = ensembles(methods)
        return {name: replace(chosen[name], size=self.size).members(setup) for name in chosen}

    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        pooled = [member for pool in self.pools(setup, methods).values() for member in pool]
        return [*super().members(setup, plan, methods), *pooled]

    def run(self, materials: Materials) -> list[Result]:
        plan, draws, rows = materials.plan, generator("pool"), []
        ranks = torch.rand(self.size, self.draws, generator=draws).argsort(0)
        shares = (ranks < self.ensemble).double() / self.ensemble
        splits = [known_test(plan), *(outliers(plan, n) for n in plan.outlier_sets)]
        for method, pool in self.pools(materials.setup, materials.methods).items():
            compute = partial(_probabilities, materials.networks(pool))
            known, *others = (
                -softmax_scores((materials.over(split, compute) @ shares).log()).certainty.T.numpy()
                for split in splits
            )
            for name, scores in zip(plan.outlier_sets, others, strict=True):
                pairs = zip(known, scores, strict=True)
                values = [neg_log_error(auroc(*exact_counts(pair))) for pair in pairs]
                mean, bar = fmean(values), 2 * stdev(values)
                rows.append(Result(method, name, POOL_METRIC, mean, mean - bar, mean + bar))
        return rows
