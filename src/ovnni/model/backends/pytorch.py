"""Any model, on torch. Threads read the next images while the networks run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from ovnni.core.errors import OvnniError
from ovnni.core.prediction import Prediction, Scores
from ovnni.core.threads import in_threads
from ovnni.model.backends.backend import Prepare, Prepared
from ovnni.model.predictor import Predictor
from ovnni.tasks.answers import ScoredImage


@dataclass(frozen=True)
class TorchBackend:
    predictor: Predictor
    batch_size: int

    def score(self, images: Sequence[Any], prepare: Prepare) -> Iterator[ScoredImage | OvnniError]:
        prepared = in_threads(prepare, images)
        while batch := list(islice(prepared, self.batch_size)):
            scored = self._scored([image for image in batch if isinstance(image, Prepared)])
            for image in batch:
                yield next(scored) if isinstance(image, Prepared) else image

    def _scored(self, batch: Sequence[Prepared]) -> Iterator[ScoredImage]:
        inputs = torch.from_numpy(np.concatenate([image.inputs for image in batch]))
        with torch.no_grad():
            scores = self.predictor.scores(inputs.to(self.predictor.device))
        log_scores = scores.log_scores.cpu().numpy()
        if scores.certainty.ndim == 1:
            columns = _columns(self.predictor.finish(scores, ()))
            yield from map(ScoredImage, *columns, log_scores)
            return
        for index, image in enumerate(batch):
            single = Scores(*(maps[index, None] for maps in scores))
            bands = map(_columns, self.predictor.finish_in_bands(single, image.size))
            label, confidence, certainty = (
                np.concatenate(parts, 1)[0] for parts in zip(*bands, strict=True)
            )
            yield ScoredImage(label, confidence, certainty, log_scores[index])


def _columns(prediction: Prediction) -> list[np.ndarray]:
    columns = prediction.label.short(), prediction.confidence, prediction.certainty
    return [column.cpu().numpy() for column in columns]
