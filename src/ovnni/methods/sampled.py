"""An ensemble of networks whose weights are drawn around those of one training."""

from collections.abc import Callable, Mapping
from copy import deepcopy

import torch
from torch import Generator, Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ovnni.methods import Reader, Setup
from ovnni.methods.ensembles import EnsembleRule
from ovnni.networks.network import Network

BATCH_NORM_BATCHES = 20


@torch.no_grad()
def sampled_ensemble(
    trained: Network,
    draw: Callable[[], Mapping[str, Tensor]],
    count: int,
    setup: Setup,
    reader: Reader,
    draws: Generator,
) -> EnsembleRule:
    """`draw` gives one network's new weights by name. Each gets its own BatchNorm statistics."""
    samples = []
    for index in range(count):
        body = deepcopy(trained.body)
        body.load_state_dict(draw(), strict=False)
        name = f"sample {index} of {trained.name}"
        samples.append(Network(name, trained.blueprint, body, trained.trunk))
    _recompute_batch_norm(samples, setup, reader, draws)
    return EnsembleRule(samples)


def _recompute_batch_norm(
    samples: list[Network], setup: Setup, reader: Reader, draws: Generator
) -> None:
    bodies = nn.ModuleList(sample.body for sample in samples)
    layers = [layer for layer in bodies.modules() if isinstance(layer, _BatchNorm)]
    if not layers:
        return
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None  # A plain mean over the batches.
    nn.ModuleList(layers).train()
    train, size = reader.train, max(2, setup.recipe.batch_size)
    order = torch.randperm(len(train), generator=draws)[: BATCH_NORM_BATCHES * size]
    for indices in order.tensor_split(max(1, len(order) // size)):
        images = train.read_images(indices, reader.preprocessing).to(reader.device)
        inputs = samples[0].body_inputs(reader.preprocessing.normalise(images))
        for sample in samples:
            sample.body(inputs)
    nn.ModuleList(layers).eval()
