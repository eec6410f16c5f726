"""The counts that a verdict rests on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan, prod
from typing import Any

import numpy as np
import torch
from scipy.stats import binom, binomtest

from ovnni.core.labels import FIRST_OUTLIER_SET
from ovnni.data.plan import HELD_OUT, DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.evaluation.records import Evaluation
from ovnni.metrics.confusion import by_class
from ovnni.model.model import Model
from ovnni.tasks.task import Task

SIZED_IMAGES = 5


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """At 95%. Unlike a bootstrap, it does not shrink to nothing at 0 and 100%."""
    if not count:
        return 0.0, 1.0
    low, high = binomtest(round(share * count), count).proportion_ci(method="wilson")
    return min(share, float(low)), max(share, float(high))


@dataclass(frozen=True)
class Share:
    count: int
    total: int
    interval: tuple[float, float] = (0.0, 1.0)

    def __str__(self) -> str:
        return f"{self.count:,} of {self.total:,}"

    @property
    def value(self) -> float:
        return self.count / max(1, self.total)

    def format_with_interval(self, what: str) -> str:
        low, high = self.interval
        return f"{self} {what} ({self.value:.1%}; {low:.1%} to {high:.1%})"


@dataclass(frozen=True)
class Unknowns:
    """One outlier set."""

    name: str
    title: str
    images: int
    accepted: Share
    auroc: float
    by_class: Mapping[str, Share]
    """The most accepted first. Empty where their classes are not known."""


@dataclass(frozen=True)
class Measurements:
    """Of one model, on a plan's test data."""

    model: Model
    plan: DataPlan
    evaluation: Evaluation
    results: Sequence[Result]
    estimate: dict[str, Any] | None = None

    @property
    def method(self) -> str:
        return self.model.method

    @property
    def task(self) -> Task:
        return self.model.task

    @property
    def keep(self) -> float:
        return self.model.keep

    @property
    def threshold_images(self) -> int | None:
        return self.model.calibration.independent_images

    @property
    def input_size(self) -> tuple[int, int]:
        return self.model.preprocessing.size

    @cached_property
    def image_size(self) -> tuple[int, int]:
        """The middle one of a few test images."""
        test = self.plan.test
        indices = torch.linspace(0, len(test) - 1, SIZED_IMAGES).long().unique()
        sizes = sorted((test.read_images(index).shape[2:] for index in indices.split(1)), key=prod)
        height, width = sizes[len(sizes) // 2]
        return height, width

    @cached_property
    def by_class(self) -> list[dict[str, Any]]:
        return by_class(self.evaluation.confusion, self.plan.classes)

    @cached_property
    def _labelled(self) -> np.ndarray:
        """(K, K): known images or pixels by truth and by label."""
        return self.evaluation.confusion[:-1].sum(2)

    @cached_property
    def _known_groups(self) -> int:
        return len(self.plan.test.of_known_classes().group_numbers.unique())

    @cached_property
    def right(self) -> Share:
        counts = int(self._labelled.trace()), int(self._labelled.sum())
        return self._share(*counts, self._known_groups, self._result("accuracy"))

    @cached_property
    def rejected(self) -> Share:
        count, total = int(self.evaluation.confusion[:-1, :, 1].sum()), self.right.total
        kept = self._share(total - count, total, self._known_groups, self._result("known_kept"))
        return Share(count, total, (1 - kept.interval[1], 1 - kept.interval[0]))

    @property
    def commonest(self) -> str:
        return self.plan.classes[self._labelled.sum(1).argmax()]

    @property
    def right_by_guessing(self) -> int:
        return int(self._labelled.sum(1).max())

    @property
    def chance_of_guessing(self) -> float:
        """That as many are right, if the model's labels were dealt out blindly. Pixels are too
        correlated for such a test, and always pass it."""
        truths, labels = (self._labelled.sum(axis) / self.right.total for axis in (1, 0))
        chance = binom.sf(self.right.count - 1, self.right.total, truths @ labels)
        return 0 if self.task.has_masks else float(chance)

    @property
    def unmeasured_classes(self) -> dict[str, int]:
        """Each with the number of test images that show it."""
        images = self._labelled.sum(1)
        if self.task.has_masks:
            _, truths, _ = self.evaluation.records["overlap"].swapaxes(0, 1)
            images = (truths > 0).sum(0)
        counts = zip(self.plan.classes, images.tolist(), strict=True)
        return {name: count for name, count in counts if count < self.task.fewest_test_images}

    @cached_property
    def unknowns(self) -> list[Unknowns]:
        sets = enumerate(self.plan.outlier_sets, FIRST_OUTLIER_SET)
        return [found for group, name in sets if (found := self._unknowns(name, group)).images]

    @property
    def counts(self) -> dict[str, Any]:
        """In images, or for a segmenter in pixels."""
        return {
            "known": self.right.total,
            "right": self.right.count,
            "right_by_guessing": self.right_by_guessing,
            "rejected": self.rejected.count,
            "unknowns": [
                {"set": found.name, "class": name, "count": share.total, "accepted": share.count}
                for found in self.unknowns
                for name, share in (found.by_class.items() or [(None, found.accepted)])
            ],
        }

    def _unknowns(self, name: str, group: int) -> Unknowns:
        records, split = self.evaluation.records, self.plan.scored.splits[name]
        if self.task.has_masks:
            totals, rejected = records["binned"][:, group].sum(1), records["rejected"][:, group]
        else:
            totals = (records["group"] == group).astype(int)
            rejected = totals * records["unknown"]
        indices, accepted = records["index"][totals > 0], (totals - rejected)[totals > 0]

        class_of = self.plan.census.class_of if self.plan.census and name == HELD_OUT else {}
        answers = defaultdict(list)
        for index, is_accepted in zip(indices.tolist(), accepted.tolist(), strict=True):
            if class_name := class_of.get(split.sources[index]):
                answers[class_name].append(is_accepted)
        shares = {class_name: Share(sum(row), len(row)) for class_name, row in answers.items()}

        groups = len(split.group_numbers[indices].unique())
        counts = int(accepted.sum()), int(totals.sum())
        return Unknowns(
            name,
            title=", ".join(self.plan.settings.held_out) or name if name == HELD_OUT else name,
            images=len(indices),
            accepted=self._share(*counts, groups, self._result("outliers_accepted", name)),
            auroc=self._result("auroc", name).value,
            by_class=dict(sorted(shares.items(), key=lambda item: -item[1].value)),
        )

    def _result(self, metric: str, outlier_set: str = "") -> Result:
        key = self.method, outlier_set, metric
        return next(row for row in self.results if (row.method, row.outlier_set, row.metric) == key)

    def _share(self, count: int, total: int, groups: int, resampled: Result) -> Share:
        """Its interval covers the bootstrap's and, but for pixels, Wilson's over the groups."""
        low, high = resampled.low, resampled.high
        if not self.task.has_masks or isnan(low) or low == high:
            wilson = wilson_interval(count / max(1, total), groups)
            low, high = wilson if isnan(low) else (min(low, wilson[0]), max(high, wilson[1]))
        return Share(count, total, (low, high))
