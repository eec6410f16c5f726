"""How long each model takes for an image."""

import time
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from ovnni.core.seeds import generator
from ovnni.methods.rule import Rule
from ovnni.model.model import Model, by_preprocessing
from ovnni.networks.network import (
    Memo,
    Network,
    Outputs,
    network_uses,
    remembering,
    shared_networks,
)

MAX_IMAGES = 256
MAX_TIMINGS, ENOUGH_SECONDS = 3, 0.2


@torch.no_grad()
def seconds_per_image(models: Mapping[str, Model], device: torch.device) -> dict[str, float]:
    """On a batch of noise, each as if it ran alone. An encoder is timed once, and counted for all
    that use it."""
    seconds = {}
    for preprocessing, group in by_preprocessing(models).items():
        count = min(preprocessing.batch_size // 4 + 1, MAX_IMAGES)
        noise = torch.rand(count, *preprocessing.shape, generator=generator("timing"))
        inputs = preprocessing.normalise(noise.to(device))
        networks = network_uses(model.rule for model in group.values())
        encoders = [network for network in networks if network.is_encoder]
        encoder_seconds = {net: _best_time(partial(_encode, net, inputs)) for net in encoders}
        encoded = {network: network.outputs(inputs) for network in encoders}
        for name, model in group.items():
            total = _best_time(partial(_score, model.rule, inputs, encoded))
            total += sum(encoder_seconds.get(network, 0) for network in network_uses([model.rule]))
            seconds[name] = total / count
    return seconds


def _encode(encoder: Network, inputs: Tensor) -> Tensor:
    return encoder.outputs(inputs).features


def _score(rule: Rule, inputs: Tensor, encoded: Mapping[Network, Outputs]) -> Tensor:
    with remembering(Memo(inputs, shared_networks([rule]), dict(encoded))):
        return rule(inputs).certainty


def _best_time(work: Callable[[], Tensor]) -> float:
    timings: list[float] = []
    while len(timings) < MAX_TIMINGS and sum(timings) < ENOUGH_SECONDS:
        started = time.perf_counter()
        work().cpu()  # Waits for the device.
        timings.append(time.perf_counter() - started)
    return min(timings)
