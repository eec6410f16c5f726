"""Each method's threshold, from the calibration images."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ovnni.errors import OvnniError
from ovnni.networks.network import Network
from ovnni.prediction import Scores, resize_maps
from ovnni.predictors.predictor import Predictor, conformal_threshold
from ovnni.training.reader import Reader

SAMPLES = 500_000


class Spread(NamedTuple):
    """Where known data's certainties lie, which histograms of them need to know."""

    centre: float
    width: float


def shared_networks(predictors: Mapping[str, Predictor]) -> set[Network]:
    uses = Counter(
        m for each in predictors.values() for m in each.modules() if isinstance(m, Network)
    )
    return {network for network, count in uses.items() if count > 1}


def checked_scores(predictor: Predictor, inputs: Tensor) -> Scores:
    scores = predictor.rule(inputs)
    if not (scores.certainty.sum() + scores.log_scores.amax()).isfinite():
        networks = [each for each in predictor.modules() if isinstance(each, Network)]
        culprit = next((n.name for n in networks if not n(inputs).isfinite().all()), None)
        cause = f"the member '{culprit}' gives NaN or infinity" if culprit else "they overflow"
        raise OvnniError(f"The scores of {predictor.method} are not finite: {cause}.")
    return scores


def calibrate(
    predictors: Mapping[str, Predictor], reader: Reader, keep: float
) -> dict[str, tuple[float, Spread]]:
    size = reader.benchmark.preprocessing.size

    def certainties(inputs: Tensor) -> Tensor:
        scores = (checked_scores(predictor, inputs) for predictor in predictors.values())
        return torch.cat([resize_maps(each.certainty[:, None], size) for each in scores], 1)

    split = reader.benchmark.calibration
    sample, _ = reader.sample(split, certainties, SAMPLES, shared=shared_networks(predictors))
    if not len(sample):
        raise OvnniError("The calibration images have no known label to choose a threshold on.")
    found = {}
    for name, known in zip(predictors, sample.T, strict=True):
        spread = Spread(float(known.median()), float(known.std(correction=0)) or 1.0)
        found[name] = conformal_threshold(known, keep), spread
    return found
