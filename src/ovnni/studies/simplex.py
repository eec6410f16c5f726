"""OVNNI's Figure 3: with three classes, where each method's scores lie."""

from collections.abc import Mapping

from ovnni.core.errors import OvnniError
from ovnni.core.member import Member
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.methods import Method, Setup
from ovnni.report.style import COLOURS, CROSSES, GREY, MARKERS
from ovnni.studies.study import Materials, Study, known_test, outliers

POINTS = 900


class Simplex(Study):
    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        if setup.classes != 3:
            raise OvnniError(f"The simplex study needs three known classes, not {setup.classes}.")
        return super().members(setup, plan, methods)

    def run(self, materials: Materials) -> list[Result]:
        plan, models = materials.plan, materials.models
        known, name = known_test(plan, POINTS), plan.outlier_sets[0]
        caption = (
            "Each test image's three scores. A softmax lies on the triangle; OVNNI's need not."
        )
        in_3d = {"projection": "3d", "computed_zorder": False}
        with materials.figures.figure(
            "simplex", caption, len(models), size=(3.6, 3.5), legend=True, subplot_kw=in_3d
        ) as axes:
            for ax, (method, model) in zip(axes, models.items(), strict=True):
                of_known, of_outliers = (
                    materials.over(split, lambda x, rule=model.rule: rule(x).log_scores.exp())  # type: ignore[misc]
                    for split in (known, outliers(plan, name, POINTS))
                )
                ax.plot([1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0], color=GREY, linewidth=1)
                ax.scatter(*of_outliers.T, s=7, linewidth=0.5, label=f"outliers: {name}", **CROSSES)
                for j, title in enumerate(plan.classes):
                    style = {"color": COLOURS[j], "marker": MARKERS[j], "label": f"class {title}"}
                    ax.scatter(*of_known[known.labels == j].T, s=12, **style)
                x, y, z = (f"Score of {title}" for title in plan.classes)
                ax.set(title=method, xlabel=x, ylabel=y, zlabel=z)
                ax.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], zticks=[0, 0.5, 1])
                ax.view_init(18, 20)
                ax.set_box_aspect(None, zoom=0.82)
        return []
