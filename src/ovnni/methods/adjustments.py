"""Changes to a rule's scores that are fitted on held-back known data: class levels, a confidence
map and a temperature."""

from collections.abc import Callable
from math import exp, log

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.prediction import Scores
from ovnni.methods.rule import Rule, argmax_classes, softmax_scores

USUAL_SLOPE = 1.2
"""How much the log-odds of being right rise with each deviation of the certainty."""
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


def adjusted_scores(adjusted: Rule, rule: Rule, scores: Scores) -> Scores:
    """The `scores` of `rule` as `adjusted` would give them, which wraps it any number of times."""
    if adjusted is rule:
        return scores
    assert isinstance(adjusted, Adjusted)
    return adjusted.adjust(adjusted_scores(adjusted.rule, rule, scores))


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
            rank = max(2, round(MOST_REJECTED_OF_A_CLASS * len(right)))
            lows[label] = right.kthvalue(rank).values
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
