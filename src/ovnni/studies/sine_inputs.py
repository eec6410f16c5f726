"""The sine paper's section 6.2: do the sine's inputs gather at its extrema?"""

from collections.abc import Mapping
from math import pi

import numpy as np
import torch

from ovnni.core.errors import OvnniError
from ovnni.core.member import Member
from ovnni.evaluation.intervals import Row
from ovnni.methods import Method, Setup
from ovnni.networks.activations import Sine
from ovnni.report.style import BLACK, GREY
from ovnni.studies.study import Materials, Study, outliers

IMAGES = 5000
UNITS = 2


class SineInputs(Study):
    def members(self, setup: Setup, methods: Mapping[str, Method]) -> list[Member]:
        if getattr(methods.get("sine_ensemble"), "activation", "") != "sine":
            raise OvnniError("The sine_inputs study needs sine_ensemble among the methods.")
        return [*super().members(setup, methods), methods["sine_ensemble"].members(setup)[0]]

    def run(self, materials: Materials) -> list[Row]:
        benchmark = materials.setup.benchmark
        network = materials.runner.network(self.members(materials.setup, materials.methods)[0])
        sine = next(layer for layer in network.body.modules() if isinstance(layer, Sine))
        name = benchmark.outlier_sets[0]
        train = benchmark.train[
            torch.arange(0, len(benchmark.train), len(benchmark.train) // IMAGES + 1)
        ]
        seen = []
        with sine.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].cpu())):
            for split in (train, outliers(benchmark, name, IMAGES)):
                materials.over(split, network)
        known, unknown = torch.cat(seen).tensor_split([len(train)])

        views = {"All units": (known, unknown)}
        for unit in range(min(UNITS, known.shape[1], len(benchmark.classes))):
            title = f"Unit {unit}, on class {benchmark.classes[unit]}"
            views[title] = known[train.labels == unit, unit], unknown[:, unit]
        edges = np.linspace(-2 * pi, 2 * pi, 81)
        caption = (
            "Inputs of the sine layer in the first member. Dotted lines mark the nearest extrema."
        )
        with materials.gallery.figure("sine_inputs", caption, len(views), legend=True) as axes:
            for ax, (title, (of_training, of_outliers)) in zip(axes, views.items(), strict=True):
                ax.hist(
                    of_training.flatten(),
                    edges,
                    density=True,
                    color="#c8c8c8",
                    label="training images",
                )
                ax.hist(
                    of_outliers.flatten(),
                    edges,
                    density=True,
                    histtype="step",
                    color=BLACK,
                    label=name,
                )
                for extremum in (-pi / 2, pi / 2):
                    ax.axvline(extremum, color=GREY, linestyle=":")
                ax.set(title=title, xlabel="Input of the sine", ylabel="Density")
        sizes = {"": known, name: unknown}
        return [
            Row("sine_ensemble", n, "mean_abs_sine", float(x.sin().abs().mean()))
            for n, x in sizes.items()
        ]
