"""What one trial pass tells about a blueprint, before anything is trained."""

import inspect
import linecache
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ovnni.errors import OvnniError
from ovnni.files import digest, digest_tensors
from ovnni.member import Blueprint
from ovnni.networks.factory import build
from ovnni.networks.network import logits_and_features
from ovnni.seeds import seeded

LIBRARIES = {"torch", "torchvision", "timm", "segmentation_models_pytorch", "ovnni"}
CONSTANTS = (int, float, str, tuple, list, dict, set, torch.Tensor, np.ndarray)


@dataclass(frozen=True)
class Survey:
    structure: str
    parameters: int
    flops: int
    """Of a forward pass on one input."""
    output_shape: tuple[int, ...]
    feature_shape: tuple[int, ...]


def survey(blueprint: Blueprint) -> Survey:
    architecture = blueprint.architecture
    try:
        with seeded("survey"):
            body = build(blueprint).eval()
        structure = _structure(body, architecture.factory)
        inputs = torch.zeros(1, *blueprint.input_shape)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            outputs, features = (
                logits_and_features(body, inputs) if blueprint.outputs else [body(inputs)] * 2
            )
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise OvnniError(
            f"The architecture '{architecture.name}' with options {dict(architecture.options)} "
            f"does not run on inputs of shape {blueprint.input_shape}: {error}"
        ) from error
    parameters = sum(parameter.numel() for parameter in body.parameters())
    shapes = tuple(outputs.shape[1:]), tuple(features.shape[1:])
    return Survey(structure, parameters, counter.get_total_flops(), *shapes)


def _structure(body: nn.Module, factory: object) -> str:
    if factory is None:
        return digest([(name, value.shape) for name, value in body.state_dict().items()])
    # The user's code can change under the same name, so all that we can see of it counts.
    code = {type(module) for module in body.modules()}
    sources = sorted({source for each in [*code, factory] for source in _sources(each, set())})
    torchs_own = vars(nn.Module()).keys()
    settings = [
        {name: _describe(value) for name, value in vars(module).items() if name not in torchs_own}
        for module in body.modules()
    ]
    kinds = [type(module).__qualname__ for module in body.modules()]
    tensors = {**dict(body.named_buffers()), **body.state_dict()}
    return digest(sources, settings, kinds, digest_tensors(tensors))


def _describe(value: object) -> str:
    if isinstance(value, torch.Tensor | np.ndarray):
        return digest(torch.as_tensor(value))
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_describe, value)))
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)) + "".join(_sources(value, set()))


def _sources(code: object, seen: set[int]) -> list[str]:
    """The source of a user's class or function, and of the functions and constants it names."""
    code = code.func if isinstance(code, partial) else code
    if not (inspect.isclass(code) or inspect.isfunction(code)) or id(code) in seen:
        return []
    seen.add(id(code))
    if code.__module__.partition(".")[0] in LIBRARIES | sys.stdlib_module_names:
        return []
    if inspect.isclass(code):
        parts = [
            *code.__bases__,
            *(getattr(each, "__func__", each) for each in vars(code).values()),
        ]
        return [source for part in parts for source in _sources(part, seen)]
    named = [code.__globals__.get(name) for name in code.__code__.co_names]
    constants = [_describe(each) for each in named if isinstance(each, CONSTANTS)]
    return [_text(code.__code__), *constants, *(s for each in named for s in _sources(each, seen))]


def _text(code: CodeType) -> str:
    linecache.checkcache(code.co_filename)
    with suppress(OSError):
        return inspect.getsource(code)
    # Code typed at a prompt has no source.
    constants = [_text(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return repr((code.co_code, code.co_names, constants))
