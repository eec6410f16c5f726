"""A digest of a user's network, whose code can change under the same name.

Two views complement each other. The operations of a real pass show what the network does, however
its code is arranged. The source shows branches that one pass does not take.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ovnni.core.digests import digest, digest_tensors
from ovnni.core.loaded_code import describe, modules_behind, source_digest
from ovnni.core.seeds import seeded
from ovnni.networks.last_layer import logits_of


def fingerprint(body: nn.Module, factory: object, input_shape: tuple[int, ...]) -> str:
    modules = list(body.modules())
    torch_attributes = vars(nn.Module()).keys()
    settings = [
        {k: describe(v) for k, v in vars(module).items() if k not in torch_attributes}
        for module in modules
    ]
    code = factory, *{type(module) for module in modules}
    # In the factory's own module, only what it names counts.
    helpers = modules_behind(*code)
    helpers.pop(getattr(factory, "__module__", ""), None)
    return digest(
        source_digest(*code),
        settings,
        [type(module).__qualname__ for module in modules],
        digest_tensors({**dict(body.named_buffers()), **body.state_dict()}),
        [parameter.requires_grad for parameter in body.parameters()],
        _operations(deepcopy(body), input_shape),
        *helpers.values(),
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
            return describe(value)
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
