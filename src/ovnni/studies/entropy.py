"""The sine paper's Figure 6: predictive entropy as an ensemble grows."""

from collections.abc import Mapping
from functools import partial
from math import log

import numpy as np
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.core.member import Member
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.methods import Method, Setup
from ovnni.methods.ensembles import DeepEnsemble, EnsembleRule, entropy
from ovnni.report.style import BLACK, GREY
from ovnni.studies.study import Materials, Study, known_test, outliers

SIZES = {1: (GREY, ":"), 5: (GREY, "--"), 10: (BLACK, "-")}


def ensembles(methods: Mapping[str, Method]) -> dict[str, DeepEnsemble]:
    chosen = {name: each for name, each in methods.items() if isinstance(each, DeepEnsemble)}
    if not chosen:
        raise OvnniError("This study needs an ensemble among the methods, such as sine_ensemble.")
    return chosen


def _entropy(ensemble: EnsembleRule, inputs: Tensor) -> Tensor:
    return entropy(ensemble(inputs).log_scores)


class EntropyHistograms(Study):
    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        ensembles(methods)
        return super().members(setup, plan, methods)

    def run(self, materials: Materials) -> list[Result]:
        setup, methods = materials.setup, ensembles(materials.methods)
        name = materials.plan.outlier_sets[0]
        splits = {"": known_test(materials.plan), name: outliers(materials.plan, name)}
        edges, rows = np.linspace(0, log(setup.classes), 31), []
        caption = (
            "The entropy of the mean softmax. Its largest value is the log of the class count."
        )
        with materials.figures.figure(
            "entropy", caption, 2 * len(methods), len(methods), (3.2, 2.4), True, sharey="row"
        ) as axes:
            panels = iter(axes)
            for outlier_set, split in splits.items():
                for method, ensemble in methods.items():
                    ax, networks = (
                        next(panels),
                        list(map(materials.runner.network, ensemble.members(setup))),
                    )
                    for size in (size for size in SIZES if size <= len(networks)):
                        nats = materials.over(
                            split, partial(_entropy, EnsembleRule(networks[:size]))
                        )
                        shares = 100 * np.histogram(nats.clamp(0, edges[-1]), edges)[0] / len(nats)
                        colour, dash = SIZES[size]
                        ax.stairs(
                            shares,
                            edges,
                            color=colour,
                            linestyle=dash,
                            linewidth=1.4,
                            label=f"ensemble of {size}",
                        )
                        rows.append(
                            Result(
                                method, outlier_set, f"mean_entropy_of_{size}", float(nats.mean())
                            )
                        )
                    ax.set(
                        title=f"{method}: {outlier_set or 'known'}",
                        xlabel="Entropy (nats)",
                        ylabel="Share (%)",
                    )
        return rows
