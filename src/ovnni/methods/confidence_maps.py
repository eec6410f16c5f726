"""Maps from a rule's scores to a confidence, fitted on the known validation data."""

from collections.abc import Callable
from math import exp

import torch
from scipy.optimize import brentq, minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from ovnni.errors import OvnniError
from ovnni.predictors.rescaling import Rescaled, Tempered
from ovnni.predictors.rule import Rule
from ovnni.training.reader import Reader

SAMPLES = 100_000


def _on_validation(rule: Rule, reader: Reader) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Log-scores (N, K), certainties, labels and how right each prediction is, in float64."""

    def joined(inputs: Tensor) -> Tensor:
        log_scores, certainty = rule(inputs)
        return torch.cat([log_scores, certainty[:, None]], 1)

    values, labels = reader.sample(reader.benchmark.validation, joined, SAMPLES)
    if not len(labels):
        raise OvnniError("The validation images have no known label to fit a confidence on.")
    log_scores, certainty = values[:, :-1].double(), values[:, -1].double()
    # Platt's smoothing, so that a faultless validation set does not call for infinite confidence.
    right = ((log_scores.argmax(1) == labels).double() * len(labels) + 1) / (len(labels) + 2)
    return log_scores, certainty, labels, right


def with_confidence_map(rule: Rule, reader: Reader, *, is_log_odds: bool = False) -> Rule:
    """For a score that is no probability: the sigmoid of the standardised score, shifted until the
    mean confidence is the accuracy. Being monotone, it changes no ranking. Log-odds have
    the right scale already, and are only shifted."""
    _, certainty, _, right = _on_validation(rule, reader)
    slope = 1.0 if is_log_odds else 1 / (float(certainty.std(correction=0)) or 1)
    centred = slope * (certainty - certainty.mean())
    shift = brentq(lambda by: float((centred + by).sigmoid().mean() - right.mean()), -1e6, 1e6)
    return Rescaled(rule, slope, shift - slope * float(certainty.mean()))


def with_temperature(rule: Rule, reader: Reader) -> Rule:
    log_scores, certainty, labels, right = _on_validation(rule, reader)
    smoothing = 1 / (len(labels) + 2)
    return Tempered(
        rule,
        _best_temperature(
            lambda t: F.cross_entropy(log_scores / t, labels, label_smoothing=smoothing)
        ),
        _best_temperature(lambda t: F.binary_cross_entropy_with_logits(certainty / t, right)),
    )


def _best_temperature(loss: Callable[[float], Tensor]) -> float:
    return exp(minimize_scalar(lambda log: float(loss(exp(log))), bounds=(-4, 6)).x)
