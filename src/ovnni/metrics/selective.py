"""Abstaining on the least confident. Arguments count predictions from most to least confident.

Ties are broken at random, in expectation.
"""

import numpy as np
from scipy.special import digamma

from ovnni.metrics.undefined import Undefined

ABSTENTIONS = (5, 10, 25)


def selective_metrics(right: np.ndarray, wrong: np.ndarray) -> dict[str, float]:
    names = ["aurc", *(f"error_at_abstention_{percent}" for percent in ABSTENTIONS)]
    occupied = right + wrong > 0
    if not occupied.any():
        return dict.fromkeys(names, Undefined("there are no known samples"))
    size, wrong = (right + wrong)[occupied], wrong[occupied]
    kept, errors = (np.concatenate([[0], counts.cumsum()]) for counts in (size, wrong))

    # Within a tie of error rate r, the risk at k kept is r + (errors before - r kept before) / k.
    rate = wrong / size
    risks = wrong + (errors[:-1] - rate * kept[:-1]) * np.diff(digamma(kept + 1))
    answered = kept[-1] * (1 - np.array(ABSTENTIONS) / 100)
    values = [risks.sum() / kept[-1], *(np.interp(answered, kept, errors) / answered)]
    return dict(zip(names, map(float, values), strict=True))
