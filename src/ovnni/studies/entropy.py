"""The sine paper's Figure 6: predictive entropy as an ensemble grows."""

from collections.abc import Mapping
from functools import partial
from itertools import product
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

SIZES = {
    1: {"color": GREY, "linestyle": ":"},
    5: {"color": GREY, "linestyle": "--"},
    10: {"color": BLACK, "linestyle": "-"},
}


def ensembles(methods: Mapping[str, Method]) -> dict[str, DeepEnsemble]:
    chosen = {name: method for name, method in methods.items() if isinstance(method, DeepEnsemble)}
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
        panels = list(product(splits, methods))
        with materials.figures.figure(
            "entropy", caption, len(panels), len(methods), (3.2, 2.4), legend=True, sharey="row"
        ) as axes:
            for ax, (outlier_set, method) in zip(axes, panels, strict=True):
                networks = materials.networks(methods[method].members(setup))
                for size in (size for size in SIZES if size <= len(networks)):
                    ensemble = EnsembleRule(networks[:size])
                    nats = materials.over(splits[outlier_set], partial(_entropy, ensemble))
                    shares = 100 * np.histogram(nats.clamp(0, edges[-1]), edges)[0] / len(nats)
                    label, metric = f"ensemble of {size}", f"mean_entropy_of_{size}"
                    ax.stairs(shares, edges, linewidth=1.4, label=label, **SIZES[size])
                    rows.append(Result(method, outlier_set, metric, float(nats.mean())))
                title = f"{method}: {outlier_set or 'known'}"
                ax.set(title=title, xlabel="Entropy (nats)", ylabel="Share (%)")
        return rows
