"""What a user ships: a rule with its preprocessing, class names and threshold."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any, Self

from torch import Tensor, nn

from ovnni.core.errors import OvnniError
from ovnni.core.prediction import Prediction, Scores, resize_band, resize_maps
from ovnni.core.prediction_sets import PredictionSets
from ovnni.core.preprocessing import Preprocessing
from ovnni.methods.rule import Rule, argmax_classes
from ovnni.networks.network import Memo, Network, remembering, shared_networks

BAND_VALUES = 2**22


class Predictor(nn.Module):
    def __init__(
        self,
        rule: Rule,
        preprocessing: Preprocessing,
        classes: Sequence[str],
        *,
        method: str,
        is_segmentation: bool,
        threshold: float = -inf,
        keep: float = 1.0,
        calibration_certainties: Tensor | None = None,
        calibration_groups: int | None = None,
        calibration_standings: Tensor | None = None,
        provenance: Mapping[str, Any] | None = None,
        graphs: Any = None,
        extra_files: Mapping[str, bytes] | None = None,
    ) -> None:
        """`threshold` is on the certainty, and was chosen to `keep` that share of known inputs.
        `calibration_certainties` are those that it was chosen from, in ascending order. They stand
        for `calibration_groups` unrelated images, where that is known. `calibration_standings` are
        for prediction sets. `provenance` and `extra_files` are saved with it, and `graphs` are
        those of the folder that it was loaded from."""
        super().__init__()
        self.rule, self.preprocessing, self.classes = rule, preprocessing, tuple(classes)
        self.method, self.is_segmentation = method, is_segmentation
        self.threshold, self.keep = threshold, keep
        self.calibration_certainties = calibration_certainties
        self.calibration_groups = calibration_groups
        self.calibration_standings = calibration_standings
        self.provenance, self.graphs = dict(provenance or {}), graphs
        self.extra_files = dict(extra_files or {})
        self._shared = shared_networks([rule])
        self.eval()

    @property
    def main_network(self) -> Network | None:
        """The first one, whose features stand for an image."""
        return next((each for each in self.modules() if isinstance(each, Network)), None)

    def prediction_sets(self, kind: str, coverage: float) -> PredictionSets:
        held = self.calibration_standings
        calibration = None if held is None else held.numpy()
        return PredictionSets(calibration, len(self.classes), kind, coverage)

    def changed(self, **arguments: Any) -> Self:
        """A predictor with other arguments, which shares this one's networks."""
        names = inspect.signature(Predictor).parameters
        return type(self)(**{name: getattr(self, name) for name in names} | arguments)

    def forward(self, images: Tensor) -> Prediction:
        """Images (B, C, H, W) of any size: uint8, or floats from 0 to 1. Maps come back (H, W)."""
        channels = self.preprocessing.channels
        if images.ndim != 4 or images.shape[1] != channels:
            raise OvnniError(
                f"Expected images of shape (B, {channels}, H, W), not {tuple(images.shape)}."
            )
        return self.finish(self.scores(images), images.shape[2:])

    def scores(self, images: Tensor) -> Scores:
        """At the networks' own resolution."""
        inputs = self.preprocessing.normalise(self.preprocessing.resize(images))
        with remembering(Memo(inputs, self._shared)):
            return self.rule(inputs)

    def finish_in_bands(
        self, scores: Scores, size: Sequence[int], pixels: int | None = None
    ) -> Iterator[Prediction]:
        """The maps from top to bottom, in bands of up to `pixels` for each image. All of a photo's
        maps could fill the memory."""
        height, width = size
        rows = max(1, (pixels or BAND_VALUES // len(self.classes)) // width)
        if rows >= height:
            yield self.finish(scores, size)
            return
        for top in range(0, height, rows):
            band = slice(top, top + rows)
            log_scores = resize_band(scores.log_scores, size, band)
            certainty = resize_band(scores.certainty[:, None], size, band)[:, 0]
            yield self.finish(Scores(log_scores, certainty), certainty.shape[1:])

    def finish(self, scores: Scores, size: Sequence[int]) -> Prediction:
        log_scores = resize_maps(scores.log_scores, size)
        certainty = resize_maps(scores.certainty[:, None], size)[:, 0]
        return Prediction(
            label=argmax_classes(log_scores)[:, 0],
            confidence=self.rule.confidence(certainty),
            unknown=~(certainty >= self.threshold),  # A NaN is unknown too.
            certainty=certainty,
            log_scores=log_scores,
        )


def by_preprocessing(
    predictors: Mapping[str, Predictor],
) -> dict[Preprocessing, dict[str, Predictor]]:
    """The groups that can share their inputs."""
    groups: dict[Preprocessing, dict[str, Predictor]] = {}
    for name, predictor in predictors.items():
        groups.setdefault(predictor.preprocessing, {})[name] = predictor
    return groups
