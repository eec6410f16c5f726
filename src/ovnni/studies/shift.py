"""Accuracy, calibration and the share kept, as known test images are corrupted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from ovnni.core.errors import OvnniError, check_number
from ovnni.core.member import Member
from ovnni.core.preprocessing import Preprocessing
from ovnni.data.corruptions import CORRUPTIONS, STRENGTHS, corrupted
from ovnni.data.plan import DataPlan, ScoredSets
from ovnni.data.samples import Samples
from ovnni.data.split import Split
from ovnni.evaluation.intervals import Result
from ovnni.evaluation.loop import evaluate
from ovnni.features.runner import Runner
from ovnni.methods import Method, Setup
from ovnni.report.style import Figures, in_legible_groups, look
from ovnni.studies.study import Materials, Study, known_test

MEASURES = {"accuracy": "Accuracy (%)", "ece": "ECE (%)", "known_kept": "Kept (%)"}
Measured = dict[tuple[str, str, str, int], float]
"""By method, measure, corruption and strength."""


@dataclass(frozen=True, kw_only=True)
class Shift(Study):
    images: int | None = None
    """Each is scored 26 times. By default 500, or 20 with masks."""

    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        if self.images is not None:
            check_number("study.shift.images", self.images, minimum=1, whole=True)
        if plan.is_points or plan.preprocessing.channels not in (1, 3):
            raise OvnniError("The shift study needs grey or colour images.")
        return []

    def run(self, materials: Materials) -> list[Result]:
        plan = materials.plan
        test = known_test(plan, self.images or (20 if plan.task.has_masks else 500))
        runner = Runner(materials.runner.device)  # With no store, which these would only fill.

        def measure(split: Split, runner: Runner, kinds: list[str], strength: int) -> Measured:
            data = ScoredSets(split, has_held_out=plan.has_held_out)
            evaluations = evaluate(materials.models, data, runner)
            return {
                (method, name, kind, strength): evaluations[method].values["", name]
                for method, name, kind in product(evaluations, MEASURES, kinds)
            }

        measured = measure(test, materials.runner, list(CORRUPTIONS), 0)
        cases = list(product(CORRUPTIONS, STRENGTHS))
        for kind, strength in materials.runner.progress.track(cases, "Shift", len(cases)):
            read = partial(_read, test, plan.preprocessing, kind, strength)
            shifted = replace(test, images=Samples.of(read, range(len(test))))
            measured |= measure(shifted, runner, [kind], strength)
        for ending, methods in in_legible_groups(materials.models).items():
            _draw(materials.figures, f"shift{ending}", methods, measured, len(test))
        return [
            Result(method, "", f"shift_{name}_{kind}_{strength}", value)
            for (method, name, kind, strength), value in sorted(measured.items())
        ]


def _read(
    split: Split, preprocessing: Preprocessing, kind: str, strength: int, index: int
) -> Tensor:
    """At the networks' size, so that a strength means the same for any camera."""
    (image,) = split.read_images(torch.tensor([index]), preprocessing)
    return corrupted(image, kind, strength, index)


def _draw(figures: Figures, name: str, methods: list[str], measured: Measured, images: int) -> None:
    caption = f"{images:,} known test images under shift, at the saved thresholds. 0 is unchanged."
    panels, strengths = list(product(MEASURES, CORRUPTIONS)), [0, *STRENGTHS]
    with figures.figure(
        name, caption, len(panels), len(CORRUPTIONS), (2.2, 2), legend=True, sharey="row"
    ) as axes:
        for ax, (measure, kind) in zip(axes, panels, strict=True):
            for method in methods:
                values = [100 * measured[method, measure, kind, level] for level in strengths]
                ax.plot(strengths, values, **look(method))
            ax.set(xlabel=f"Strength of {kind}", ylabel=MEASURES[measure], xticks=strengths)
            ax.label_outer()
