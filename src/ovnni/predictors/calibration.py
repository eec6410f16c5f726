"""From a rule's certainty to a confidence and a threshold, all fitted on known data."""

from collections.abc import Callable, Mapping
from functools import partial
from math import exp, floor, inf

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.data.split import Split
from ovnni.errors import OvnniError
from ovnni.prediction import Scores, resize_maps
from ovnni.predictors.predictor import Predictor, by_preprocessing
from ovnni.predictors.rule import Rule, softmax_scores
from ovnni.runner import Runner

THRESHOLD_SAMPLES = 500_000
SAVED_CERTAINTIES = 4096


class Rescaled(Rule, saved_as="rescaled"):
    """confidence = sigmoid(slope x certainty + offset), with a positive slope."""

    def __init__(self, rule: Rule, slope: float, offset: float) -> None:
        super().__init__()
        self.rule, self.slope, self.offset = rule, slope, offset

    def forward(self, inputs: Tensor) -> Scores:
        return self.rescale(self.rule(inputs))

    def rescale(self, scores: Scores) -> Scores:
        return Scores(scores.log_scores, self.slope * scores.certainty + self.offset)


class Tempered(Rule, saved_as="tempered"):
    """Temperature scaling (Guo et al. 2017). Where the confidence is not the largest softmax, its
    log-odds have a temperature of their own."""

    def __init__(self, rule: Rule, temperature: float, certainty_temperature: float) -> None:
        super().__init__()
        self.rule, self.temperature = rule, temperature
        self.certainty_temperature = certainty_temperature

    def forward(self, inputs: Tensor) -> Scores:
        log_scores, certainty = self.rule(inputs)
        log_scores = (log_scores / self.temperature).log_softmax(1)
        if self.rule.is_softmax:
            return softmax_scores(log_scores)
        return Scores(log_scores, certainty / self.certainty_temperature)


def fit_confidence_map(rule: Rule, scores: Scores, labels: Tensor) -> Rescaled:
    """For a score that is no probability: the sigmoid of the standardised score, shifted until the
    mean confidence is the accuracy. Being monotone, it changes no ranking. Log-odds have
    the right scale already, and are only shifted."""
    from scipy.optimize import brentq

    certainty, accuracy = scores.certainty.double(), _rightness(scores, labels).mean()
    slope = 1.0 if rule.is_log_odds else 1 / (float(certainty.std(correction=0)) or 1)
    centred = slope * (certainty - certainty.mean())
    shift = brentq(lambda by: float((centred + by).sigmoid().mean() - accuracy), -1e6, 1e6)
    return Rescaled(rule, slope, shift - slope * float(certainty.mean()))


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


def conformal_threshold(certainties: Tensor, keep: float) -> float:
    """The split-conformal quantile: a new input that is exchangeable with these n falls below their
    k-th smallest with probability at most k / (n + 1). With too few, nothing is rejected."""
    rank = floor((len(certainties) + 1) * (1 - keep) + 1e-9)
    return float(torch.kthvalue(certainties, rank).values) if rank else -inf


def calibrate(
    predictors: Mapping[str, Predictor], split: Split, runner: Runner, keep: float
) -> dict[str, Predictor]:
    """New predictors whose thresholds keep the share `keep` of the split's known data."""
    calibrated = {}
    for preprocessing, group in by_preprocessing(predictors).items():
        computations = {name: partial(_certainty, each) for name, each in group.items()}
        samples = runner.sample(
            split, preprocessing, computations, group.values(), THRESHOLD_SAMPLES
        )
        for name, sample in samples.items():
            (certainties,) = sample.values
            if not len(certainties):
                raise OvnniError(
                    "The calibration images have no known label to choose a threshold on."
                )
            calibrated[name] = group[name].changed(
                threshold=conformal_threshold(certainties, keep),
                keep=keep,
                calibration_certainties=_evenly_ranked(certainties, SAVED_CERTAINTIES),
            )
    return {name: calibrated[name] for name in predictors}


def _certainty(predictor: Predictor, inputs: Tensor) -> tuple[Tensor]:
    certainty = predictor.finite_scores(inputs).certainty
    return (resize_maps(certainty[:, None], predictor.preprocessing.size)[:, 0],)


def _evenly_ranked(values: Tensor, most: int) -> Tensor:
    ranks = torch.linspace(0, len(values) - 1, min(most, len(values)), dtype=torch.float64)
    return values.sort().values[ranks.round().long()]
