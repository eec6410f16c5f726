"""What one trial pass tells about a blueprint, before anything is trained."""

from dataclasses import dataclass
from math import prod

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ovnni.core.digests import digest
from ovnni.core.errors import OvnniError
from ovnni.core.member import Blueprint
from ovnni.core.seeds import generator, seeded
from ovnni.networks.factory import build, skeleton
from ovnni.networks.fingerprint import fingerprint
from ovnni.networks.network import Network


@dataclass(frozen=True)
class Survey:
    structure: str
    parameters: int
    flops: int
    """The cost of a forward pass on one input."""
    output_shape: tuple[int, ...]
    feature_shape: tuple[int, ...]
    early_width: int
    has_last_layer: bool
    """Whether its last weighted layer maps the features to the logits."""
    has_negative_features: bool


def survey(blueprint: Blueprint) -> Survey:
    architecture = blueprint.architecture
    try:
        with seeded("survey"):
            body = build(blueprint).eval()
        if architecture.factory:
            structure = fingerprint(body, architecture.factory, blueprint.input_shape)
        else:
            structure = digest([(name, value.shape) for name, value in body.state_dict().items()])
        inputs = torch.randn(1, *blueprint.input_shape, generator=generator("survey"))
        body.requires_grad_(False)  # The counter fails on a module whose input is a parameter.
        network = Network(architecture.name, blueprint, body)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            outputs = network.outputs(inputs)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise OvnniError(
            f"The architecture '{architecture.name}' with options {dict(architecture.options)} "
            f"does not run on inputs of shape {blueprint.input_shape}: {error}"
        ) from error
    return Survey(
        structure,
        parameters=sum(parameter.numel() for parameter in body.parameters()),
        flops=counter.get_total_flops(),
        output_shape=tuple(outputs.logits.shape[1:]),
        feature_shape=tuple(outputs.features.shape[1:]),
        early_width=getattr(body, "early_width", 0),
        has_last_layer=blueprint.outputs > 1 and _has_last_layer(network),
        has_negative_features=bool((outputs.features < 0).any()),
    )


def patch_size(blueprint: Blueprint) -> int:
    """What the sides of its inputs must be multiples of. A convolution that cuts the image into
    patches, as a vision transformer's does, drops the rows and columns that are left over."""
    layers = [layer for layer in skeleton(blueprint).modules() if isinstance(layer, nn.Conv2d)]
    return prod(
        layer.stride[0]
        for layer in layers
        if layer.kernel_size == layer.stride and layer.padding == (0, 0)
    )


def _has_last_layer(network: Network) -> bool:
    try:
        network.last_layer()
    except OvnniError:
        return False
    return True
