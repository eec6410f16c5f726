"""The sine paper's section 6.2: do the sine's inputs gather at its extrema?"""

from collections.abc import Mapping
from functools import partial
from math import pi

import numpy as np
import torch

from ovnni.core.errors import OvnniError
from ovnni.core.member import Member
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.methods import Method, Setup
from ovnni.networks.activations import Sine
from ovnni.report.style import BLACK, GREY, SILVER
from ovnni.studies.study import Materials, Study, outliers

IMAGES = 5000
UNITS = 2


class SineInputs(Study):
    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        if getattr(methods.get("sine_ensemble"), "activation", "") != "sine":
            raise OvnniError("The sine_inputs study needs sine_ensemble among the methods.")
        return [*super().members(setup, plan, methods), methods["sine_ensemble"].members(setup)[0]]

    def run(self, materials: Materials) -> list[Result]:
        plan = materials.plan
        (network,) = materials.networks(self.members(materials.setup, plan, materials.methods))
        sine = next(layer for layer in network.body.modules() if isinstance(layer, Sine))
        name = plan.outlier_sets[0]
        train = plan.train[torch.arange(0, len(plan.train), len(plan.train) // IMAGES + 1)]
        seen = []
        with sine.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].cpu())):
            for split in (train, outliers(plan, name, IMAGES)):
                materials.over(split, network)
        known, unknown = torch.cat(seen).tensor_split([len(train)])

        views = {"All units": (known, unknown)}
        for unit in range(min(UNITS, known.shape[1], len(plan.classes))):
            title = f"Unit {unit}, on class {plan.classes[unit]}"
            views[title] = known[train.labels == unit, unit], unknown[:, unit]
        edges = np.linspace(-2 * pi, 2 * pi, 81)
        caption = (
            "Inputs of the sine layer in the first member. Dotted lines mark the nearest extrema."
        )
        with materials.figures.figure("sine_inputs", caption, len(views), legend=True) as axes:
            for ax, (title, (of_training, of_outliers)) in zip(axes, views.items(), strict=True):
                histogram = partial(ax.hist, bins=edges, density=True)
                histogram(of_training.flatten(), color=SILVER, label="training images")
                histogram(of_outliers.flatten(), histtype="step", color=BLACK, label=name)
                for extremum in (-pi / 2, pi / 2):
                    ax.axvline(extremum, color=GREY, linestyle=":")
                ax.set(title=title, xlabel="Input of the sine", ylabel="Density")
        sizes = {"": known, name: unknown}
        return [
            Result("sine_ensemble", n, "mean_abs_sine", float(x.sin().abs().mean()))
            for n, x in sizes.items()
        ]
