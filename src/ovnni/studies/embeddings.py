"""OVNNI's Figure 4: the last features of the all-vs-all and the one-vs-all networks, in 2-D."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle, product

import torch
from torch import Tensor

from ovnni.core.member import Member
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.methods import Method, Setup
from ovnni.methods.ovnni import OvnniRule
from ovnni.report.style import CLASS_COLOURS, CROSSES, MARKERS
from ovnni.studies.study import Materials, Study, known_test, outliers


@dataclass(frozen=True, kw_only=True)
class Embeddings(Study):
    points: int = 1000
    """Known images. There are half as many outliers."""

    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        return [*super().members(setup, plan, methods), setup.all_vs_all(), *setup.one_vs_all()]

    def run(self, materials: Materials) -> list[Result]:
        from sklearn.decomposition import PCA
        from sklearn.manifold import TSNE

        plan = materials.plan
        all_vs_all, *one_vs_all = materials.networks(self.members(materials.setup, plan, {}))

        def of_predicted_class(inputs: Tensor) -> Tensor:
            predicted = OvnniRule([all_vs_all], one_vs_all)(inputs).log_scores.argmax(1)
            features = torch.stack([network.outputs(inputs).features for network in one_vs_all])
            return features[predicted, torch.arange(len(inputs))]

        def of_all_vs_all(inputs: Tensor) -> Tensor:
            return all_vs_all.outputs(inputs).features

        name = plan.outlier_sets[0]
        splits = known_test(plan, self.points), outliers(plan, name, self.points // 2)
        labels = torch.cat([torch.as_tensor(split.labels) for split in splits]).numpy()
        spaces = {"all-vs-all": of_all_vs_all, "one-vs-all": of_predicted_class}
        tsne = TSNE(perplexity=min(30, len(labels) / 4), random_state=0)
        views = product({"PCA": PCA(2, random_state=0), "t-SNE": tsne}.items(), spaces.items())
        caption = "Last hidden features. One-vs-all ones come from the predicted class's network."
        with materials.figures.figure("embeddings", caption, 4, 2, (4.2, 3.4), legend=True) as axes:
            for ax, ((method, reducer), (space, compute)) in zip(axes, views, strict=True):
                features = torch.cat([materials.over(split, compute) for split in splits])
                points = reducer.fit_transform(features.numpy())
                styles = zip(plan.classes, cycle(CLASS_COLOURS), cycle(MARKERS))
                for j, (title, colour, marker) in enumerate(styles):
                    style = {"color": colour, "marker": marker, "linewidth": 0}
                    ax.scatter(*points[labels == j].T, s=14, label=f"class {title}", **style)
                ax.scatter(*points[labels < 0].T, s=9, linewidth=0.6, label=name, **CROSSES)
                ax.set(title=f"{space}, {method}", xlabel=f"{method} 1", ylabel=f"{method} 2")
        return []
