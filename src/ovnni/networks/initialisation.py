"""Normal initial weights with a deviation per layer (Maennel 2019)."""

import torch
from torch import nn

from ovnni.core.digests import digest_tensors
from ovnni.core.errors import OvnniError
from ovnni.core.member import Init
from ovnni.core.targets import Target, asked_for


@torch.no_grad()
def initialise(network: nn.Module, init: Init, generator: torch.Generator) -> None:
    """For the fully connected and the plain convolutional network."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    *hidden, output = [layer for layer in layers if isinstance(layer, nn.Linear)]
    named: dict[nn.Module, float | None] = {
        layer: init.convolutions if isinstance(layer, nn.Conv2d) else None for layer in layers
    }
    named[output] = init.output
    if hidden:
        named |= {hidden[-1]: init.last_hidden} | {hidden[0]: init.sigma}
    own_scales = 10 ** (init.spread * (2 * torch.rand(2, generator=generator) - 1))

    for layer in layers:
        is_large = layer in hidden[:1]
        weight_scale, bias_scale = own_scales.tolist() if is_large else (1, 0)
        deviation = named[layer] or (2 / layer.weight[0].numel()) ** 0.5
        layer.weight.copy_(torch.randn(layer.weight.shape, generator=generator))
        layer.weight.mul_(deviation * weight_scale)
        if layer.bias is not None:
            layer.bias.normal_(0, init.bias * bias_scale, generator=generator)


@torch.no_grad()
def apply_initialiser(network: nn.Module, target: Target) -> None:
    """One that takes a `tensor`, as those of torch.nn.init do, gets each matrix or kernel."""
    initialiser, before = target.made(), digest_tensors(network.state_dict())
    if asked_for(initialiser, {"tensor": None}):
        for weight in network.parameters():
            if weight.ndim > 1:
                weight.copy_(initialiser(weight.contiguous()))
    else:
        initialiser(network)
    if digest_tensors(network.state_dict()) == before:
        raise OvnniError(
            f"The initialiser {target.name} changed no weight. It gets the whole network: for a "
            "function of one layer, call `network.apply` with that."
        )
