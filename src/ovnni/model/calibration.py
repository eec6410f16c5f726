"""From a rule's certainty to a confidence and a threshold, all fitted on known data."""

from collections.abc import Mapping
from functools import partial
from math import floor, log
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ovnni.core.errors import OvnniError, check_number
from ovnni.core.prediction import Scores, resize_maps
from ovnni.core.prediction_sets import true_standings
from ovnni.data.split import Split
from ovnni.features.runner import Runner
from ovnni.model.predictor import Predictor, by_preprocessing

Kind = TypeVar("Kind", bound=Predictor)
THRESHOLD_SAMPLES = 500_000
SAVED_CERTAINTIES = 4096


def threshold_for(certainties: Tensor, keep: float, groups: int | None = None) -> float:
    """A new input like n others falls below their k-th smallest with probability k / (n + 1). The
    threshold is at that rank: rounded down, which is the split-conformal quantile, or between ranks
    if the certainties are known to come from so many `groups`.

    Below the second rank it would hang on one image, or not exist. There it is extrapolated from
    the second and the middle rank, as for an exponential tail."""
    values, count = certainties.double().numpy(), groups or len(certainties)
    rank = (count + 1) * (1 - keep) + 1e-9

    def at(rank: float) -> float:
        return float(np.quantile(values, min(1, (rank - 0.5) / count), method="hazen"))

    if rank >= 2:
        return at(rank) if groups else float(torch.kthvalue(certainties, floor(rank)).values)
    low = 2 if count > 4 else 1
    middle = max(low + 1, (count + 1) / 2)
    scale = (at(middle) - at(low)) / log(middle / low)
    return at(low) - scale * log(low / rank)


def with_certainties(predictor: Kind, certainties: Tensor, groups: int | None) -> Kind:
    """Keeps them, or evenly spaced ones of many, for choosing a threshold."""
    if not len(certainties):
        raise OvnniError("The calibration images have no known label to choose a threshold on.")
    count = min(SAVED_CERTAINTIES, len(certainties))
    ranks = torch.linspace(0, len(certainties) - 1, count, dtype=torch.float64).round().long()
    kept = certainties.sort().values[ranks]
    return predictor.changed(calibration_certainties=kept, calibration_groups=groups)


def with_threshold(predictor: Kind, keep: float) -> Kind:
    """From the certainties that it holds."""
    check_number("The share to keep", keep, minimum=0.01, below=1)
    if predictor.calibration_certainties is None:
        raise OvnniError(
            "This model is from ovnni 0.1.0, which did not save its calibration scores. Give it "
            "known images that it was not trained on."
        )
    threshold = threshold_for(predictor.calibration_certainties, keep, predictor.calibration_groups)
    return predictor.changed(threshold=threshold, keep=keep)


def with_standings(predictor: Kind, scores: Scores, labels: Tensor) -> Kind:
    """Keeps what a classifier's prediction sets are made from."""
    if predictor.is_segmentation:
        return predictor
    rows = true_standings(scores.log_scores.numpy(), scores.certainty.numpy(), labels.numpy())
    return predictor.changed(calibration_standings=torch.from_numpy(rows))


def calibrate(
    predictors: Mapping[str, Kind],
    split: Split,
    runner: Runner,
    keep: float,
    *,
    is_labelled: bool = True,
) -> dict[str, Kind]:
    """New predictors whose thresholds keep the share `keep` of the split's known data."""
    calibrated = {}
    groups = None if split.groups is None or split.has_masks else len(split.groups.unique())
    for preprocessing, group in by_preprocessing(predictors).items():
        computations = {name: partial(_scores, each) for name, each in group.items()}
        samples = runner.sample(
            split, preprocessing, computations, group.values(), THRESHOLD_SAMPLES
        )
        for name, sample in samples.items():
            scores = Scores(*sample.values)
            predictor = with_certainties(predictors[name], scores.certainty, groups).changed(
                threshold=threshold_for(scores.certainty, keep, groups),
                keep=keep,
                calibration_standings=None,
            )
            if is_labelled:
                predictor = with_standings(predictor, scores, sample.labels)
            calibrated[name] = predictor
    return {name: calibrated[name] for name in predictors}


def _scores(predictor: Predictor, inputs: Tensor) -> Scores:
    """A segmenter's classes are of no use here, so it gives its certainty in their place."""
    scores = predictor.rule.finite_scores(inputs, predictor.method)
    if not predictor.is_segmentation:
        return scores
    certainty = resize_maps(scores.certainty[:, None], predictor.preprocessing.size)
    return Scores(certainty, certainty[:, 0])
