"""How long each predictor takes for an image."""

import time
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from ovnni.core.seeds import generator
from ovnni.model.predictor import Predictor, by_preprocessing
from ovnni.networks.network import (
    Memo,
    Network,
    Outputs,
    network_uses,
    remembering,
    shared_networks,
)

MAX_IMAGES = 256


@torch.no_grad()
def seconds_per_image(
    predictors: Mapping[str, Predictor], device: torch.device
) -> dict[str, float]:
    """On a batch of noise, each as if it ran alone. An encoder is timed once, and counted for all
    that use it."""
    seconds = {}
    for preprocessing, group in by_preprocessing(predictors).items():
        count = min(preprocessing.batch_size // 4 + 1, MAX_IMAGES)
        noise = torch.rand(count, *preprocessing.shape, generator=generator("timing"))
        inputs = preprocessing.normalise(noise.to(device))
        encoders = [network for network in network_uses(group.values()) if network.is_encoder]
        encoder_seconds = {each: _best_time(partial(_encode, each, inputs)) for each in encoders}
        encoded = {each: each.outputs(inputs) for each in encoders}
        for name, predictor in group.items():
            total = _best_time(partial(_score, predictor, inputs, encoded))
            total += sum(encoder_seconds.get(each, 0) for each in network_uses([predictor]))
            seconds[name] = total / count
    return seconds


def _encode(encoder: Network, inputs: Tensor) -> Tensor:
    return encoder.outputs(inputs).features


def _score(predictor: Predictor, inputs: Tensor, encoded: Mapping[Network, Outputs]) -> Tensor:
    with remembering(Memo(inputs, shared_networks([predictor]), dict(encoded))):
        return predictor.rule(inputs).certainty


def _best_time(work: Callable[[], Tensor]) -> float:
    timings: list[float] = []
    while len(timings) < 3 and sum(timings) < 0.2:
        started = time.perf_counter()
        work().cpu()  # Waits for the device.
        timings.append(time.perf_counter() - started)
    return min(timings)
