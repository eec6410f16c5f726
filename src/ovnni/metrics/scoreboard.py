"""Every metric of one method, for any number of outlier sets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ovnni.core.labels import FIRST_OUTLIER_SET, OUTLIER, RIGHT, WRONG, is_known
from ovnni.metrics.accuracy import mean_iou
from ovnni.metrics.calibration import BINS, calibration_error
from ovnni.metrics.confusion import count_into
from ovnni.metrics.detection import detection_metrics, failure_metrics
from ovnni.metrics.outcomes import Outcomes
from ovnni.metrics.per_image import PER_IMAGE, detection_per_image
from ovnni.metrics.ranking import RankedCounts
from ovnni.metrics.selective import selective_metrics
from ovnni.metrics.undefined import ratio

Values = dict[tuple[str, str], float]
"""By (outlier set, metric). The set is '' for metrics on known data."""
Totals = Mapping[str, np.ndarray]
"""`Outcomes.sums`, with `ranked` (G, L) by falling certainty and, for pixels, `per_image`."""


class Scoreboard(RankedCounts):
    """For `pixels`, an update takes `Outcomes.by_image` and ranks are streamed. `centre` is a
    typical certainty: streaming is precise relative to the score, so an offset would cost
    resolution."""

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
            dtype = torch.int64 if name in ("binned", "overlap", "rejected") else torch.float64
            self.add_state(name, torch.zeros(shape, dtype=dtype), "sum")
        self.add_state("confusion", torch.zeros(classes + 1, classes, 2, dtype=torch.int64), "sum")
        self._image_sums: dict[str, Tensor] = {}
        self._bands: list[tuple[Tensor, Tensor, Tensor]] = []

    def update(self, outcomes: Outcomes) -> None:  # type: ignore[override]
        if self.streaming:
            self.add_band(outcomes)
            self.end_images()
            return
        self.add_scores(-outcomes.certainty, outcomes.group)
        count_into(self.confusion, outcomes)
        for name, value in outcomes.sums(self.groups, self.classes).items():
            getattr(self, name).add_(value)

    def add_band(self, outcomes: Outcomes) -> None:
        """Adds some pixels of each of B images, which may be too large to take at once."""
        self.add_scores(self.centre - outcomes.certainty, outcomes.group, has_void=True)
        count_into(self.confusion, outcomes)
        for name, value in outcomes.sums(self.groups, self.classes).items():
            self._image_sums[name] = self._image_sums.get(name, 0) + value
        if self.outlier_sets:
            truth = outcomes.truth
            self._bands.append((-outcomes.certainty, is_known(truth), truth == OUTLIER))

    def end_images(self) -> dict[str, Tensor]:
        """Adds the B images' sums to the totals, and returns them, each as (B, ...)."""
        sums, self._image_sums = self._image_sums, {}
        sums["per_image"] = self._per_image(sums["binned"].sum(2))
        for name, value in sums.items():
            getattr(self, name).add_(value.sum(0))
        return sums

    def compute(self) -> Values:
        totals = {name: getattr(self, name).cpu().numpy() for name in self.shapes}
        return summarise(totals | {"ranked": self.counts()}, self.outlier_sets, self.streaming)

    def _per_image(self, group_sizes: Tensor) -> Tensor:
        """(B, G) -> (B, G, 4): each image's exact metrics, in the group of its outliers."""
        shape = len(group_sizes), *self.shapes["per_image"]
        metrics = group_sizes.new_zeros(shape, dtype=torch.float64)
        if self._bands:
            columns = [torch.cat(bands, 1) for bands in zip(*self._bands, strict=True)]
            self._bands = []
            is_its_set = group_sizes[:, FIRST_OUTLIER_SET:, None] > 0
            metrics[:, FIRST_OUTLIER_SET:] = detection_per_image(*columns)[:, None] * is_its_set
        return metrics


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
