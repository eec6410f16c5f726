"""What a user ships: a rule with its preprocessing, class names and threshold."""

from collections.abc import Sequence
from math import floor, inf

import torch
from torch import Tensor, nn

from ovnni.errors import OvnniError
from ovnni.networks.network import Memo, remembering
from ovnni.prediction import Prediction, Scores, resize_maps
from ovnni.predictors.rule import Rule, argmax_classes
from ovnni.preprocessing import Preprocessing, resize_images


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
    ) -> None:
        """`threshold` is on the certainty, and was chosen to `keep` that share of known inputs."""
        super().__init__()
        self.rule, self.preprocessing, self.classes = rule, preprocessing, tuple(classes)
        self.method, self.is_segmentation = method, is_segmentation
        self.threshold, self.keep = threshold, keep
        self.eval()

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
        inputs = self.preprocessing.normalise(resize_images(images, self.preprocessing.size))
        with remembering(Memo(inputs)):
            return self.rule(inputs)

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


def conformal_threshold(certainties: Tensor, keep: float) -> float:
    """The split-conformal quantile: a new input that is exchangeable with these n falls below their
    k-th smallest with probability at most k / (n + 1). With too few, nothing is rejected."""
    rank = floor((len(certainties) + 1) * (1 - keep) + 1e-9)
    return float(torch.kthvalue(certainties, rank).values) if rank else -inf
