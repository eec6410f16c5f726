"""A network's last weighted layer. Watching which one runs last works for any module."""

import threading
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ovnni.core.errors import OvnniError

ONE_PASS_AT_A_TIME = threading.RLock()
"""A hook sees every thread's pass, and a user's network may keep state within one."""
Weighted = nn.Linear | nn.Conv2d | nn.ConvTranspose2d


def logits_of(returned: Any) -> Tensor:
    """torchvision's segmenters return {"out": logits}, and Hugging Face's models `.logits`."""
    if isinstance(returned, Tensor):
        return returned
    if isinstance(returned, dict):
        for key in ("out", "logits"):
            if key in returned:
                return returned[key]
    if isinstance(getattr(returned, "logits", None), Tensor):
        return returned.logits
    raise OvnniError(
        f"The network returns a {type(returned).__name__}. It must return its logits, or a "
        "dictionary with them under 'out' or 'logits'."
    )


def logits_and_features(body: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
    logits, layer, features = _watched_pass(body, inputs)
    if isinstance(layer, nn.Linear):
        features = features.movedim(-1, 1)
    if logits.ndim == 2 and features.ndim > 2:  # A classifier that pools after its last layer.
        features = features.flatten(2).mean(2)
    elif features.ndim < logits.ndim:  # A head that ran on a row for each position.
        features = features.reshape(-1, *logits.shape[2:], features.shape[1]).movedim(-1, 1)
    return logits, features


@torch.no_grad()
def last_layer_of(body: nn.Module, example: Tensor) -> tuple[Tensor, Tensor]:
    """As a weight (K, D) and a bias (K,). A convolution is reduced to what it does, on average
    over its outputs, where the features are the same all around."""
    logits, layer, features = _watched_pass(body, example)
    weight = layer.weight.detach()
    if isinstance(layer, nn.ConvTranspose2d):
        weight = weight.sum((2, 3)).T / (layer.stride[0] * layer.stride[1])
    elif isinstance(layer, nn.Conv2d):
        weight = weight.sum((2, 3))
    width = features.shape[-1] if isinstance(layer, nn.Linear) else features.shape[1]
    if weight.shape != (logits.shape[1], width):
        raise OvnniError("The network's last weighted layer does not map its features to classes.")
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
    return weight, bias


def _watched_pass(body: nn.Module, inputs: Tensor) -> tuple[Tensor, Weighted, Tensor]:
    """The logits, the last weighted layer to run, and what went into it."""
    last_call: list[Any] = []

    def watch(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        last_call[:] = [layer, arguments[0]]

    with ONE_PASS_AT_A_TIME, ExitStack() as hooks:
        for name, layer in body.named_modules():
            # torchvision's segmenters run their auxiliary head after the real one.
            if isinstance(layer, Weighted) and "aux_classifier" not in name:
                hooks.enter_context(layer.register_forward_pre_hook(watch))
        logits = logits_of(body(inputs))
    if not last_call:
        raise OvnniError("The network has no linear or convolutional layer to take features from.")
    layer, features = last_call
    return logits, layer, features
