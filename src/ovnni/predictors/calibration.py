"""From a rule's certainty to a confidence and a threshold, all fitted on known data."""

from collections.abc import Callable, Mapping
from functools import partial
from math import exp, floor, log
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.data.split import Split
from ovnni.errors import OvnniError, check_number
from ovnni.prediction import Scores, resize_maps
from ovnni.prediction_sets import true_standings
from ovnni.predictors.predictor import Predictor, by_preprocessing
from ovnni.predictors.rule import Rule, argmax_classes, softmax_scores
from ovnni.runner import Runner

Kind = TypeVar("Kind", bound=Predictor)
THRESHOLD_SAMPLES = 500_000
SAVED_CERTAINTIES = 4096
USUAL_SLOPE = 1.2
"""Of the log-odds of being right, for each deviation of the certainty."""
USUAL_REJECTED = 0.05
MOST_REJECTED_OF_A_CLASS = 0.15


class Adjusted(Rule):
    """A rule whose scores are changed afterwards."""

    rule: Rule

    def forward(self, inputs: Tensor) -> Scores:
        return self.adjust(self.rule(inputs))

    def adjust(self, scores: Scores) -> Scores:
        raise NotImplementedError


class Levelled(Adjusted, saved_as="levelled"):
    """Adds the predicted class's own `lifts` (K,) to the certainty."""

    lifts: Tensor

    def __init__(self, rule: Rule, lifts: Tensor) -> None:
        super().__init__()
        self.rule = rule
        self.register_buffer("lifts", lifts)

    def adjust(self, scores: Scores) -> Scores:
        labels = argmax_classes(scores.log_scores)[:, 0]
        return Scores(scores.log_scores, scores.certainty + self.lifts[labels])


class Rescaled(Adjusted, saved_as="rescaled"):
    """confidence = sigmoid(slope x certainty + offset), with a positive slope."""

    def __init__(self, rule: Rule, slope: float, offset: float) -> None:
        super().__init__()
        self.rule, self.slope, self.offset = rule, slope, offset

    def adjust(self, scores: Scores) -> Scores:
        return Scores(scores.log_scores, self.slope * scores.certainty + self.offset)


class Tempered(Adjusted, saved_as="tempered"):
    """Temperature scaling (Guo et al. 2017). Where the confidence is not the largest softmax, its
    log-odds have a temperature of their own."""

    def __init__(self, rule: Rule, temperature: float, certainty_temperature: float) -> None:
        super().__init__()
        self.rule, self.temperature = rule, temperature
        self.certainty_temperature = certainty_temperature

    def adjust(self, scores: Scores) -> Scores:
        log_scores = (scores.log_scores / self.temperature).log_softmax(1)
        if self.rule.is_softmax:
            return softmax_scores(log_scores)
        return Scores(log_scores, scores.certainty / self.certainty_temperature)


def fit_class_levels(rule: Rule, scores: Scores, labels: Tensor) -> Levelled | None:
    """A rare or varied class lies further from its training data than the others, and one threshold
    would reject much of it. Each such class is lifted until the usual threshold keeps most of its
    right predictions. None if no class needs that."""
    predicted, certainty = scores.log_scores.argmax(1), scores.certainty
    lifts = torch.zeros(scores.log_scores.shape[1])
    lows = {}
    for label in labels[predicted == labels].unique().tolist():
        right = certainty[(labels == label) & (predicted == label)]
        if len(right) > 1:
            # The second lowest at least, so that one odd image lifts nothing.
            lows[label] = right.kthvalue(
                max(2, round(MOST_REJECTED_OF_A_CLASS * len(right)))
            ).values
    for _ in range(5):  # Each lift raises the threshold a little.
        threshold = (certainty + lifts[predicted]).quantile(USUAL_REJECTED)
        for label, low in lows.items():
            lifts[label] = (threshold - low).clamp(min=0)
    return Levelled(rule, lifts) if lifts.any() else None


def fit_confidence_map(rule: Rule, scores: Scores, labels: Tensor) -> Rescaled:
    """Platt scaling, for a score that is no probability. Being monotone, it changes no ranking. A
    prior holds the slope near its usual value where there are few mistakes to fit it on."""
    from scipy.optimize import minimize

    certainty, right = scores.certainty.double(), _rightness(scores, labels)
    centre, deviation = float(certainty.median()), float(certainty.std(correction=0)) or 1.0
    # In NumPy, since torch's threads and the optimiser's would fight over the cores at each call.
    standard, hits = ((certainty - centre) / deviation).numpy(force=True), right.numpy(force=True)

    def loss(parameters: np.ndarray) -> float:
        log_slope, shift = parameters.tolist()
        log_odds = exp(log_slope) * standard + shift
        misfit = np.mean(np.logaddexp(0, log_odds) - hits * log_odds)
        return float(misfit) + 2 * (log_slope - log(USUAL_SLOPE)) ** 2 / len(labels)

    log_slope, shift = minimize(loss, [0, 2], bounds=[(-1.5, 2.5), (-20, 20)], tol=1e-12).x.tolist()
    slope = exp(log_slope) / deviation
    return Rescaled(rule, slope, shift - slope * centre)


def fit_temperature(rule: Rule, scores: Scores, labels: Tensor) -> Tempered:
    log_scores, certainty = scores.log_scores.double(), scores.certainty.double()
    right, smoothing = _rightness(scores, labels), 1 / (len(labels) + 2)
    return Tempered(
        rule,
        _best_temperature(
            lambda t: F.cross_entropy(log_scores / t, labels, label_smoothing=smoothing)
        ),
        _best_temperature(lambda t: F.binary_cross_entropy_with_logits(certainty / t, right)),
    )


def _rightness(scores: Scores, labels: Tensor) -> Tensor:
    """With Platt's smoothing, so that faultless data does not call for infinite confidence."""
    is_right = (scores.log_scores.argmax(1) == labels).double()
    return (is_right * len(labels) + 1) / (len(labels) + 2)


def _best_temperature(loss: Callable[[float], Tensor]) -> float:
    from scipy.optimize import minimize_scalar

    return exp(minimize_scalar(lambda log: float(loss(exp(log))), bounds=(-4, 6)).x)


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
