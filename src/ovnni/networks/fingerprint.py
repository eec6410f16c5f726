"""A digest of a user's network, whose code can change under the same name.

Two views complement each other. The operations of a real pass show what the network does, however
its code is arranged. The source shows branches that one pass does not take.
"""

import inspect
import linecache
import random
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ovnni.core.digests import digest, digest_tensors
from ovnni.core.seeds import seeded
from ovnni.networks.last_layer import logits_of

LIBRARIES = {"torch", "torchvision", "timm", "segmentation_models_pytorch", "lightning", "ovnni"}
CONSTANTS = (int, float, str, tuple, list, dict, set, Tensor, np.ndarray)


def fingerprint(body: nn.Module, factory: object, input_shape: tuple[int, ...]) -> str:
    modules = list(body.modules())
    torch_attributes = vars(nn.Module()).keys()
    settings = [
        {k: _describe(v) for k, v in vars(module).items() if k not in torch_attributes}
        for module in modules
    ]
    return digest(
        source_digest(factory, *{type(module) for module in modules}),
        settings,
        [type(module).__qualname__ for module in modules],
        digest_tensors({**dict(body.named_buffers()), **body.state_dict()}),
        [parameter.requires_grad for parameter in body.parameters()],
        _operations(deepcopy(body), input_shape),
    )


class _Recorder(TorchDispatchMode):
    """Notes each operation, its constants, and which earlier result each of its tensors is. The
    computed values stay out, since their last bits differ from one processor to the next."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.names: dict[int, str] = {}
        self.alive: list[Tensor] = []  # A freed tensor's id could be given to another.

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = self._named([args, sorted((kwargs or {}).items())])
        results = operation(*args, **(kwargs or {}))
        self.lines.append(f"{operation}{arguments}")
        for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
            if isinstance(result, Tensor):
                self._remember(result, f"{len(self.lines)}.{index}")
        return results

    def _named(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return [self._named(item) for item in value]
        if not isinstance(value, Tensor):
            return _describe(value)
        if id(value) not in self.names:  # A weight, an input or a constant from outside.
            self._remember(value, digest(value.to_dense()))
        return self.names[id(value)]

    def _remember(self, tensor: Tensor, name: str) -> None:
        self.names[id(tensor)] = name
        self.alive.append(tensor)


def _operations(body: nn.Module, input_shape: tuple[int, ...]) -> list[str]:
    """Of a pass in evaluation mode, and a forward and backward pass in training mode."""
    lines = []
    for is_training in (False, True):
        with _all_generators_seeded(), torch.set_grad_enabled(is_training):
            inputs, recorder = torch.rand(2, *input_shape), _Recorder()
            # A network that cannot train says so when it is trained, and may never have to be.
            with suppress(Exception), recorder:
                logits = logits_of(body.train(is_training)(inputs))
                if logits.requires_grad:
                    logits.sum().backward()
        lines += recorder.lines
    return lines


@contextmanager
def _all_generators_seeded() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with seeded("fingerprint"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def source_digest(*classes_and_functions: object) -> str:
    return digest(
        sorted({text for code in classes_and_functions for text in _sources(code, set())})
    )


def _describe(value: object) -> str:
    if isinstance(value, Tensor | np.ndarray):
        return digest(torch.as_tensor(value))
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_describe, value)))
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)) + "".join(_sources(value, set()))


def _sources(code: object, seen: set[int]) -> list[str]:
    """The source of a user's class or function, and of the functions and constants it names."""
    if isinstance(code, partial):
        code = code.func
    elif isinstance(code, property):
        code = code.fget
    elif isinstance(code, staticmethod | classmethod):
        code = code.__func__
    if not (inspect.isclass(code) or inspect.isfunction(code)) or id(code) in seen:
        return []
    seen.add(id(code))
    if code.__module__.partition(".")[0] in LIBRARIES | sys.stdlib_module_names:
        return []
    if inspect.isclass(code):
        texts = []
        parts = [*code.__bases__, *vars(code).values()]
        constants = [value for name, value in vars(code).items() if not name.startswith("__")]
    else:
        texts = [_text(code.__code__)]
        parts = [code.__globals__.get(name) for name in code.__code__.co_names]
        parts.append(getattr(code, "__wrapped__", None))
        constants = [*parts, code.__defaults__, code.__kwdefaults__]
    texts += [_describe(value) for value in constants if isinstance(value, CONSTANTS)]
    return texts + [text for part in parts for text in _sources(part, seen)]


def _text(code: CodeType) -> str:
    linecache.checkcache(code.co_filename)
    with suppress(OSError):
        return inspect.getsource(code)
    # Code typed at a prompt has no source.
    constants = [_text(value) if isinstance(value, CodeType) else value for value in code.co_consts]
    return repr((code.co_code, code.co_names, constants))
