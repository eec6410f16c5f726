"""A rule as its model's files hold it. Its graphs run as they are, and torch is imported only when
the rule itself is asked for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from ovnni.core.errors import OvnniError
from ovnni.core.preprocessing import Preprocessing
from ovnni.model.backends.openvino import OpenVinoBackend
from ovnni.model.folders import TRUNK_WEIGHTS, WEIGHTS

if TYPE_CHECKING:
    from torch import Tensor

    from ovnni.methods.rule import Rule

Code = Mapping[str, Callable[..., Any]]
"""Networks and rules from outside ovnni, by their `module:name`."""


@contextmanager
def readable_model(folder: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError, OSError) as error:
        raise OvnniError(f"The model in {folder} cannot be loaded: {error}") from error


@dataclass(eq=False)
class SavedRule:
    folder: Path
    description: Mapping[str, Any]
    preprocessing: Preprocessing
    files: Mapping[str, bytes]
    """Read at once, since a new run may take the folder's place."""
    code: Code
    allow_imports: bool
    in_float32: bool

    def __post_init__(self) -> None:
        self.backend = OpenVinoBackend(self.files)

    @property
    def can_use_graphs(self) -> bool:
        """Not in float32, or once the rule has been moved to a GPU."""
        is_moved = "rule" in vars(self) and not next(self.rule.parameters()).is_cpu
        return not (self.in_float32 or is_moved)

    @cached_property
    def rule(self) -> "Rule":
        from ovnni.model.description import Builder
        from ovnni.model.round_trip import check_code
        from ovnni.networks.encoder import mixed_precision_encoders

        with readable_model(self.folder):
            tensors = self.tensors(WEIGHTS, "weights_digest")
            if "trunk_digest" in self.description:
                trunk = self.tensors(TRUNK_WEIGHTS, "trunk_digest")
                tensors |= {f"0/{name}": tensor for name, tensor in trunk.items()}
            builder = Builder(tensors, self.code, self.allow_imports)
            for network in self.description["networks"]:
                builder.add_network(network)
            rule = builder.make(self.description["rule"]).eval()
            if "code" in self.description:
                check_code(self.description["code"], builder.used, rule, self.preprocessing)
        for encoder in mixed_precision_encoders(rule) if self.in_float32 else ():
            encoder.mixed_precision = False
        return rule.requires_grad_(False)

    def tensors(self, file: str, digest_key: str) -> dict[str, "Tensor"]:
        import safetensors.torch

        from ovnni.core.digests import digest_tensors

        if file not in self.files:
            raise ValueError(f"it has no {file}")
        tensors = safetensors.torch.load(self.files[file])
        if digest_tensors(tensors) != self.description[digest_key]:
            raise ValueError(f"{file} is not the one that model.json was saved with")
        return tensors
