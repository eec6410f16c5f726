"""How often conformal prediction sets hold the true class, and how large they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ovnni.core.errors import OvnniError
from ovnni.core.member import Member
from ovnni.core.prediction_sets import PredictionSets
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import Result, interval_of, resamples
from ovnni.features.sampling import sample_rows
from ovnni.methods import Method, Setup
from ovnni.studies.study import Materials, Study, known_test


@dataclass(frozen=True, kw_only=True)
class Sets(Study):
    coverage: float = 0.9
    kinds: Sequence[str] = ("lac", "aps", "raps", "lac_by_class")

    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        if plan.task.has_masks:
            raise OvnniError("Prediction sets are for whole images. Leave the study out for masks.")
        for kind in self.kinds:
            PredictionSets(np.zeros((0, 4)), setup.classes, kind, self.coverage)
        return []

    def run(self, materials: Materials) -> list[Result]:
        plan, models, runner = materials.plan, materials.models, materials.runner
        test = known_test(plan)
        rules = {name: model.rule for name, model in models.items()}
        samples = sample_rows(runner, test, plan.preprocessing, rules, rules.values(), len(test))
        groups, rows = test.group_numbers.numpy(), []
        drawn = list(resamples(np.zeros_like(groups), groups, materials.bootstrap))
        for name, sample in samples.items():
            labels, scores = sample.labels.numpy(), [column.numpy() for column in sample.values]
            for kind in self.kinds:
                is_in = models[name].prediction_sets(kind, self.coverage)(*scores)
                covered = is_in[np.arange(len(labels)), labels]
                for measure, values in {"coverage": covered, "size": is_in.sum(1)}.items():
                    means = [values[images].mean() for images in drawn]
                    rows.append(Result(name, "", f"set_{measure}_{kind}", *interval_of(means)))
                worst = min(covered[labels == j].mean() for j in np.unique(labels))
                rows.append(Result(name, "", f"set_least_class_coverage_{kind}", float(worst)))
        return rows
