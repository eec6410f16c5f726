"""Every metric of one method, for any number of outlier sets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ovnni.metrics.accuracy import mean_iou
from ovnni.metrics.calibration import BINS, calibration_error
from ovnni.metrics.confusion import count_into
from ovnni.metrics.detection import detection_metrics, failure_metrics
from ovnni.metrics.outcomes import FIRST_OUTLIER_SET, RIGHT, WRONG, Outcomes
from ovnni.metrics.ranking import RankedCounts, counts_around
from ovnni.metrics.selective import selective_metrics
from ovnni.metrics.undefined import ratio

PER_IMAGE = ("auroc", "aupr", "fpr95")
Values = dict[tuple[str, str], float]
"""By (outlier set, metric). The set is '' for metrics on known data."""
Totals = Mapping[str, np.ndarray]
"""`Outcomes.sums`, with `ranked` (G, L) by falling certainty and, for pixels, `per_image`."""


class Scoreboard(RankedCounts):
    """For `pixels`, each update is one image and ranks are streamed. `centre` is a typical
    certainty: streaming is precise relative to the score, so an offset would cost resolution."""

    confusion: Tensor

    def __init__(
        self,
        outlier_sets: Sequence[str],
        classes: int,
        pixels: bool,
        centre: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(FIRST_OUTLIER_SET + len(outlier_sets), pixels, **options)
        self.outlier_sets, self.classes, self.centre = list(outlier_sets), classes, centre
        self.shapes = {
            "binned": (self.groups, BINS),
            "confidence": (self.groups, BINS),
            "overlap": (3, classes),
            "losses": (2,),
            "rejected": (self.groups,),
        }
        if pixels:
            self.shapes["per_image"] = (self.groups, len(PER_IMAGE) + 1)
        for name, shape in self.shapes.items():
            is_count = name in ("binned", "overlap", "rejected")
            self.add_state(
                name, torch.zeros(shape, dtype=torch.int64 if is_count else torch.float64), "sum"
            )
        self.add_state("confusion", torch.zeros(classes + 1, classes, 2, dtype=torch.int64), "sum")
        self._image_sums: dict[str, Tensor] = {}
        self._image_scores: dict[int, list[Tensor]] = defaultdict(list)

    def update(self, outcomes: Outcomes) -> None:  # type: ignore[override]
        self.add_band(outcomes)
        self.end_image()

    def add_band(self, outcomes: Outcomes) -> None:
        """A part of an image that is too large to take at once."""
        RankedCounts.update(
            self,
            self.centre - outcomes.certainty if self.streaming else -outcomes.certainty,
            outcomes.group,
        )
        count_into(self.confusion, outcomes)
        for name, value in outcomes.sums(self.groups, self.classes).items():
            self._image_sums[name] = self._image_sums.get(name, 0) + value
        if self.streaming and self.outlier_sets:
            is_outlier = outcomes.group >= FIRST_OUTLIER_SET
            self._image_scores[RIGHT].append(-outcomes.certainty[~is_outlier])
            if is_outlier.any():
                group = int(outcomes.group.max())
                self._image_scores[group].append(-outcomes.certainty[is_outlier])

    def end_image(self) -> dict[str, Tensor]:
        """Adds its sums to the totals, and returns them."""
        sums = self._image_sums
        if self.streaming:
            sums["per_image"] = self._per_image().to(self.device)
        for name, value in sums.items():
            getattr(self, name).add_(value)
        self._image_sums, self._image_scores = {}, defaultdict(list)
        return sums

    def compute(self) -> Values:
        totals = {name: getattr(self, name).cpu().numpy() for name in self.shapes}
        return summarise(totals | {"ranked": self.counts()}, self.outlier_sets, self.streaming)

    def _per_image(self) -> Tensor:
        """The image's exact metrics and a count of 1, if it has both kinds of pixel."""
        sums = torch.zeros(self.shapes["per_image"], dtype=torch.float64)
        scores = [torch.cat(parts) for parts in self._image_scores.values()]
        if len(scores) == 2 and len(scores[0]):
            values = detection_metrics(*counts_around(*scores))
            sums[max(self._image_scores)] = sums.new_tensor([*(values[n] for n in PER_IMAGE), 1])
        return sums


def summarise(totals: Totals, outlier_sets: Sequence[str], binned: bool = False) -> Values:
    ranked, counts, rejected = totals["ranked"], totals["binned"], totals["rejected"]
    sizes, known = counts.sum(1), [RIGHT, WRONG]
    total, kept, none = sizes[known].sum(), sizes - rejected, "there are no known samples"

    def ece(groups: list[int]) -> float:
        confidence = totals["confidence"][groups].sum(0)
        return calibration_error(counts[RIGHT], counts[groups].sum(0), confidence)

    on_known = {
        "accuracy": ratio(sizes[RIGHT], total, none),
        "miou": mean_iou(totals["overlap"]),
        "ece": ece(known),
        "nll": ratio(totals["losses"][0], total, none),
        "brier": ratio(totals["losses"][1], total, none),
        **selective_metrics(ranked[RIGHT], ranked[WRONG]),
        "known_kept": ratio(kept[known].sum(), total, none),
        "accuracy_kept": ratio(kept[RIGHT], kept[known].sum(), "the threshold keeps nothing"),
    }
    values = {("", name): value for name, value in on_known.items()}
    for group, outlier_set in enumerate(outlier_sets, FIRST_OUTLIER_SET):
        on_set = {
            **detection_metrics(ranked[RIGHT] + ranked[WRONG], ranked[group], binned),
            **failure_metrics(ranked[RIGHT], ranked[WRONG] + ranked[group], binned),
            "ece_pooled": ece([*known, group]),
            "outliers_accepted": ratio(kept[group], sizes[group], "there are no outliers"),
        }
        if "per_image" in totals:
            *sums, images = totals["per_image"][group]
            for name, summed in zip(PER_IMAGE, sums, strict=True):
                on_set[f"{name}_per_image"] = ratio(
                    summed, images, "no image has both kinds of pixel"
                )
        values |= {(outlier_set, name): value for name, value in on_set.items()}
    return values
