"""A model as a torch module: its rule between its preprocessing and its threshold."""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from ovnni.core.errors import OvnniError
from ovnni.core.prediction import Prediction, Scores, resize_band, resize_maps
from ovnni.core.preprocessing import Preprocessing
from ovnni.methods.rule import Rule, argmax_classes
from ovnni.networks.network import Memo, Network, member_logits, remembering, shared_networks

BAND_VALUES = 2**22


class Predictor(nn.Module):
    def __init__(self, rule: Rule, preprocessing: Preprocessing, threshold: float) -> None:
        super().__init__()
        self.rule, self.preprocessing, self.threshold = rule, preprocessing, threshold
        self._shared = shared_networks([rule])
        self.eval()

    @property
    def device(self) -> torch.device:
        tensors = chain(self.parameters(), self.buffers())
        return next((tensor.device for tensor in tensors), torch.device("cpu"))

    @property
    def main_network(self) -> Network | None:
        """The first one, whose features stand for an image."""
        return next((module for module in self.modules() if isinstance(module, Network)), None)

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

    def member_outputs(self, images: Tensor) -> dict[str, Tensor]:
        inputs = self.preprocessing.normalise(self.preprocessing.resize(images))
        with remembering(Memo(inputs, self._shared)):
            return member_logits(self.rule, inputs)

    def finish_in_bands(
        self, scores: Scores, size: Sequence[int], pixels: int | None = None
    ) -> Iterator[Prediction]:
        """The maps from top to bottom, in bands of up to `pixels` for each image. All of a photo's
        maps could fill the memory."""
        height, width = size
        rows = max(1, (pixels or BAND_VALUES // scores.log_scores.shape[1]) // width)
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
