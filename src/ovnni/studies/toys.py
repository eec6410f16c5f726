"""The sine paper's toy problems: a line in the plane (Figures 1 to 4, 19, 20), and regression."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.core.member import Init, Member, Objective
from ovnni.data.formats.toys import points_of
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.methods import Method, Setup
from ovnni.report.style import BLACK, BLUE, CLASS_COLOURS, DASHES, RED
from ovnni.studies.study import Materials, Study

REACH = 3.0
GRID = 81
DRAWN = 4
"""Single networks shown of each kind."""
WEIGHT_AND_BIAS_DEVIATIONS = ((3, 1), (0.01, 0.01), (5, 5), (0.01, 1))


def _outputs(materials: Materials, members: list[Member], points: Tensor) -> Tensor:
    """(N, axes) -> (M, N, outputs)."""
    parts = points[..., None, None].to(materials.runner.device).split(1024)
    networks = materials.networks(members)
    return torch.stack([torch.cat([network(part) for part in parts]).cpu() for network in networks])


@dataclass(frozen=True, kw_only=True)
class Plane(Study):
    size: int = 50
    wide: int = 20_000

    def groups(self, setup: Setup) -> dict[str, list[Member]]:
        if setup.data.name != "toy_line":
            raise OvnniError("The plane study needs dataset=toy_line.")
        init, sine = setup.large_init, setup.with_large_init("sine")
        slower = {"learning_rate": setup.recipe.learning_rate / 30}  # Or so many units overshoot.
        inits = {
            f"weights {sigma}, biases {bias}": Init(sigma, bias=bias)
            for sigma, bias in WEIGHT_AND_BIAS_DEVIATIONS
        }
        inits = {"ReLU": init, **inits, "each its own": replace(init, spread=1.5)}
        relus = {
            name: replace(setup, large_init=inits[name]).with_large_init("relu").ensemble(self.size)
            for name in inits
        }
        wide = sine.changed({"hidden": [self.wide]}, slower).ensemble(DRAWN)
        return {"ReLU": relus.pop("ReLU"), "sine": sine.ensemble(self.size), "wide": wide, **relus}

    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        return [member for group in self.groups(setup).values() for member in group]

    def run(self, materials: Materials) -> list[Result]:
        axis = torch.linspace(-REACH, REACH, GRID)
        grid = torch.cartesian_prod(axis, axis)
        maps = {
            name: _outputs(materials, members, grid).softmax(2)[..., 1]
            for name, members in self.groups(materials.setup).items()
        }
        relu, sine, wide = (maps.pop(name) for name in ("ReLU", "sine", "wide"))
        kinds = {"ReLU": relu, "sine": sine}
        singles = {f"{k} network {i + 1}": m for k in kinds for i, m in enumerate(kinds[k][:DRAWN])}
        means = {f"{kind} ensemble": group.mean(0) for kind, group in kinds.items()}
        wides = {f"wide sine network {i + 1}": single for i, single in enumerate(wide)}
        variants = {name: group.mean(0) for name, group in maps.items()}
        draw = partial(_draw_maps, materials)
        draw("plane_networks", "Single networks, trained on the marked points.", singles)
        draw("plane_ensembles", f"The mean of {self.size} networks.", means)
        draw("plane_wide", f"Sine networks of {self.wide:,} units.", wides)
        caption = f"Means of {self.size} ReLU networks, by initial deviation."
        draw("plane_deviations", caption, variants, columns=len(variants))

        far, rows = grid[:, 1].abs() >= 1, []
        for kind, group in {"relu": relu, "sine": sine, "wide_sine": wide}.items():
            mean = group.mean(0)[far]
            rows.append(Result(kind, "", "far_confidence", float(mean.maximum(1 - mean).mean())))
            rows.append(Result(kind, "", "far_deviation", float(group[:, far].std(0).mean())))
        return rows


def _draw_maps(
    materials: Materials, name: str, caption: str, maps: Mapping[str, Tensor], columns: int = DRAWN
) -> None:
    train = points_of(materials.setup.data)
    points = torch.as_tensor(train.images).flatten(1)
    with materials.figures.figure(name, caption, len(maps), columns, (2.7, 2.5)) as axes:
        for ax, (title, probability) in zip(axes, maps.items(), strict=True):
            image, extent = probability.view(GRID, GRID).T, (-REACH, REACH, -REACH, REACH)
            drawn = ax.imshow(image, "RdBu_r", vmin=0, vmax=1, origin="lower", extent=extent)
            for label, (colour, marker) in enumerate([(BLUE, "o"), (RED, "^")]):
                style = {"color": colour, "marker": marker, "edgecolor": "white"}
                ax.scatter(*points[train.labels == label].T, s=16, linewidth=0.5, **style)
            ax.set(title=title, xlabel="x", ylabel="y")
        axes[0].figure.colorbar(drawn, ax=axes, shrink=0.8, label="Probability of the ends' class")


@dataclass(frozen=True, kw_only=True)
class Regression(Study):
    size: int = 8

    def groups(self, setup: Setup) -> dict[str, list[Member]]:
        if setup.data.name != "toy_curve":
            raise OvnniError("The regression study needs dataset=toy_curve.")
        variants = {name: setup.with_large_init(name) for name in ("relu", "sine", "tanh", "bump")}
        fit, indices = Objective("regression"), range(self.size)
        return {
            name: [variant.member(f"regressor {i}", fit, 1, index=i) for i in indices]
            for name, variant in variants.items()
        }

    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        return [member for group in self.groups(setup).values() for member in group]

    def run(self, materials: Materials) -> list[Result]:
        train, groups = points_of(materials.setup.data), self.groups(materials.setup)
        axis, rows = torch.linspace(-3 * REACH, 3 * REACH, 400), []
        points = torch.as_tensor(train.images).flatten()
        caption = "Networks with one hidden layer, fitted to the five points from different seeds."
        with materials.figures.figure("regression", caption, len(groups), 2, (4.2, 2.6)) as axes:
            for ax, (activation, members) in zip(axes, groups.items(), strict=True):
                curves = _outputs(materials, members, axis[:, None])[..., 0]
                for curve, colour, dash in zip(curves, cycle(CLASS_COLOURS), cycle(DASHES)):
                    ax.plot(axis, curve, color=colour, linestyle=dash, linewidth=1)
                ax.scatter(points, train.labels, color=BLACK, zorder=3)
                ax.set(title=activation, xlabel="x", ylabel="y", ylim=(-6, 6))
                far = curves[:, axis.abs() >= REACH]
                rows.append(Result(activation, "", "far_deviation", float(far.std(0).mean())))
        return rows
