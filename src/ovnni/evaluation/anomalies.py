"""Scores a set whose masks say only known or not: its anomalies against its own known pixels."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np
import torch
from torch import Tensor

from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.prediction import resize_maps
from ovnni.data.formats.anomalies import AnomalySet
from ovnni.data.split import Split
from ovnni.evaluation.intervals import Row, interval_of, resamples
from ovnni.evaluation.records import Spread
from ovnni.features.runner import Runner, in_chunks
from ovnni.metrics.components import ANOMALIES, OBSTACLES, component_metrics, component_scores
from ovnni.metrics.detection import detection_metrics
from ovnni.metrics.undefined import ratio
from ovnni.model.predictor import Predictor, by_preprocessing

LEVELS, COARSE_LEVELS = 2**16, 2**10
"""For the figures, and for their resamples."""


def evaluate_anomalies(
    predictors: Mapping[str, Predictor], name: str, data: AnomalySet, runner: Runner, bootstrap: int
) -> list[Row]:
    """Components need the threshold of the whole set, so the maps wait in a file meanwhile."""
    split = data.split
    with ExitStack() as stack, torch.no_grad():
        files = {method: stack.enter_context(tempfile.TemporaryFile()) for method in predictors}
        for preprocessing, group in by_preprocessing(predictors).items():
            batches = runner.batches(split, preprocessing, group.values())
            for batch in runner.progress.track(batches, name, len(in_chunks(split, preprocessing))):
                with batch.sharing():
                    for method, each in group.items():
                        for one in each.rule.finite_scores(batch.inputs, method).certainty.cpu():
                            np.save(files[method], one.numpy())
        return [
            Row(method, name, metric, *values)
            for method, file in files.items()
            for metric, values in _measured(file, predictors[method], data, bootstrap).items()
        ]


def _maps(file: IO[bytes], split: Split) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Each image's certainty at its mask's size, and the mask."""
    file.seek(0)
    for index in torch.arange(len(split)).split(1):
        (mask,) = split.read_truth(index)
        yield (
            resize_maps(torch.from_numpy(np.load(file))[None, None], mask.shape)[0, 0],
            mask.numpy(),
        )


def _levels(certainty: Tensor, spread: Spread) -> np.ndarray:
    """They rise as the certainty falls: finely near that of known data, and coarsely far out."""
    standard = (spread.centre - certainty) / spread.width
    return (LEVELS / 16 * standard.asinh() + LEVELS / 2).clamp(0, LEVELS - 1).long().numpy()


def _measured(
    file: IO[bytes], predictor: Predictor, data: AnomalySet, bootstrap: int
) -> dict[str, Sequence[float]]:
    spread, totals = Spread.of(predictor), np.zeros((2, LEVELS), np.int64)
    coarse, kept = [], []
    for certainty, mask in _maps(file, data.split):
        levels, is_kept = _levels(certainty, spread), (certainty >= predictor.threshold).numpy()
        kinds = (mask != OUTLIER) & (mask != VOID), mask == OUTLIER
        counts = np.stack([np.bincount(levels[kind], minlength=LEVELS) for kind in kinds])
        totals += counts
        coarse.append(counts.reshape(2, COARSE_LEVELS, -1).sum(2))
        kept.append([is_kept[kind].sum() for kind in kinds])

    flagged = totals[:, ::-1].cumsum(1)[:, ::-1]
    best_f1 = (2 * flagged[1] / (flagged.sum(0) + flagged[1, 0])).argmax()
    smallest = OBSTACLES if data.has_small_objects else ANOMALIES
    components = [
        component_scores(_levels(certainty, spread) >= best_f1, mask, smallest)
        for certainty, mask in _maps(file, data.split)
    ]

    def measures(images: np.ndarray, counts: np.ndarray) -> dict[str, float]:
        detection = detection_metrics(counts[0], counts[1])
        shares = [
            ratio(a, b, "there are no such pixels")
            for a, b in zip(np.take(kept, images, 0).sum(0), counts.sum(1), strict=True)
        ]
        scores = (np.concatenate([components[i][side] for i in images]) for side in (0, 1))
        return {
            **{f"pixel_{name}": detection[name] for name in ("auroc", "aupr", "fpr95")},
            **dict(zip(["pixel_known_kept", "pixel_outliers_accepted"], shares, strict=True)),
            **component_metrics(*scores),
        }

    everything, by_image = np.arange(len(coarse)), np.stack(coarse)
    drawn = [
        measures(each, by_image[each].sum(0))
        for each in resamples(np.zeros_like(everything), everything, bootstrap)
    ]
    measured: dict[str, Sequence[float]] = {}
    for metric, value in measures(everything, totals).items():
        rough, *bounds = interval_of([each[metric] for each in drawn])
        measured[metric] = value, *np.clip(np.add(bounds, value - rough), 0, 1).tolist()
    return measured
