"""A rule as JSON and named tensors, and the way back."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ovnni import methods  # noqa: F401 (Importing them enters their rules in RULES.)
from ovnni.core.errors import OvnniError
from ovnni.core.loaded_code import import_path
from ovnni.core.member import Architecture, Blueprint
from ovnni.core.seeds import seeded
from ovnni.core.targets import Target
from ovnni.methods.rule import RULES, Rule
from ovnni.model.saved_rule import Code
from ovnni.networks.factory import build_trained, is_imported, skeleton
from ovnni.networks.network import Network

_SHAPES: dict[str, dict[str, torch.Size]] = {}
"""The shapes of each blueprint's weights, which the members of an ensemble share."""


@dataclass
class Describer:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    network_descriptions: list[dict[str, Any]] = field(default_factory=list)
    networks: list[Network] = field(default_factory=list)
    outside_rules: dict[str, type] = field(default_factory=dict)

    @property
    def code(self) -> dict[str, Any]:
        """All from outside ovnni that it takes to build the rule again, by name."""
        code: dict[str, Any] = dict(self.outside_rules)
        for network in self.networks:
            architecture = network.blueprint.architecture
            targets = (o for o in architecture.options.values() if isinstance(o, Target))
            code |= {target.name: target.given for target in targets}
            code |= {architecture.name: architecture.factory} if architecture.factory else {}
        return code

    def describe(self, value: Any) -> Any:
        if isinstance(value, Network):
            return {"network": self._number_of(value)}
        if isinstance(value, Rule):
            return self._describe_rule(value)
        if isinstance(value, Tensor):
            key = f"tensor{len(self.tensors)}"
            self.tensors[key] = value
            return {"tensor": key}
        if isinstance(value, nn.ModuleList | list | tuple):
            return [self.describe(item) for item in value]
        if value is None or isinstance(value, int | float | str):
            return value
        raise OvnniError(f"A rule's argument of type {type(value).__name__} cannot be saved.")

    def _describe_rule(self, rule: Rule) -> dict[str, Any]:
        kind, arguments = rule.to_saved()
        name = next((name for name in RULES if RULES[name] is kind), import_path(kind))
        described = {"rule": name, "arguments": self._describe_each(arguments)}
        if name not in RULES:
            self.outside_rules[name] = kind
            state = {k: v for k, v in _state(rule) if k not in arguments}
            described["state"] = self._describe_each(state)
        return described

    def _describe_each(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.describe(value) for name, value in values.items()}

    def _number_of(self, network: Network) -> int:
        if network not in self.networks:
            trunk = self._number_of(network.trunk) if network.trunk else None
            blueprint, number = network.blueprint, len(self.networks)
            self.networks.append(network)
            self.network_descriptions.append(
                {
                    "name": network.name,
                    "architecture": blueprint.architecture.name,
                    "options": {
                        name: option.setting if isinstance(option, Target) else option
                        for name, option in blueprint.architecture.options.items()
                    },
                    "input_shape": blueprint.input_shape,
                    "outputs": blueprint.outputs,
                    "trunk": trunk,
                }
            )
            self.tensors |= {f"{number}/{k}": v for k, v in network.body.state_dict().items()}
        return self.networks.index(network)


def _state(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """What a rule may have been given since `__init__`: tensors and numbers, in its layers too."""
    attributes = {
        **vars(module),
        **dict(module.named_parameters(recurse=False)),
        **dict(module.named_buffers(recurse=False)),
    }
    torch_attributes = vars(nn.Module()).keys()
    for name, value in attributes.items():
        if name not in torch_attributes and isinstance(value, Tensor | int | float):
            yield prefix + name, value
    for name, child in module.named_children():
        if not isinstance(child, Network | Rule):
            yield from _state(child, f"{prefix}{name}.")


@dataclass
class Builder:
    tensors: Mapping[str, Tensor]
    code: Code
    allow_imports: bool = False
    networks: list[Network] = field(default_factory=list)
    used: dict[str, Any] = field(default_factory=dict)
    """The code from outside ovnni that it has needed."""

    def add_network(self, described: Mapping[str, Any]) -> None:
        name = str(described["architecture"])
        factory = self._outside(name) if is_imported(Architecture(name)) else None
        options = dict(described["options"])
        if not factory and isinstance(options.get("activation"), Mapping):
            settings = dict(options["activation"])
            target = settings.pop("_target_")
            options["activation"] = Target(target, settings, "", self._outside(target))
        architecture = Architecture(name, options, factory)
        blueprint = Blueprint(architecture, tuple(described["input_shape"]), described["outputs"])
        prefix = f"{len(self.networks)}/"
        weights = {
            k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)
        }
        if not architecture.users_code:
            _check_shapes(blueprint, weights)
        body = build_trained(blueprint, weights)
        trunk = None if described["trunk"] is None else self.networks[described["trunk"]]
        self.networks.append(Network(described["name"], blueprint, body, trunk))

    def make(self, described: Any) -> Any:
        match described:
            case {"network": number}:
                return self.networks[number]
            case {"tensor": key}:
                return self.tensors[key]
            case {"rule": name, "arguments": arguments}:
                kind = RULES.get(name) or self._outside(name)
                with seeded():
                    made = {key: self.make(value) for key, value in arguments.items()}
                    rule = getattr(kind, "from_saved", kind)(**made)
                if name not in RULES:
                    self._restore(rule, described.get("state", {}))
                return rule
            case list():
                return [self.make(item) for item in described]
            case _:
                return described

    def _restore(self, rule: Rule, state: Mapping[str, Any]) -> None:
        for path, described in state.items():
            owner_path, _, name = path.rpartition(".")
            if not _has_submodule(rule, owner_path):
                raise OvnniError(
                    f"{type(rule).__name__} cannot be saved: it gets the layer '{owner_path}' only "
                    "after __init__. Make the layer there."
                )
            owner, value = rule.get_submodule(owner_path), self.make(described)
            if isinstance(getattr(owner, name, None), nn.Parameter):
                setattr(owner, name, nn.Parameter(value, requires_grad=False))
            elif isinstance(value, Tensor):
                vars(owner).pop(name, None)
                owner.register_buffer(name, value)  # So that it moves with the rule.
            else:
                setattr(owner, name, value)

    def _outside(self, name: str) -> Callable[..., Any]:
        self.used[name] = self._found(name)
        return self.used[name]

    def _found(self, name: str) -> Callable[..., Any]:
        if name in self.code:
            return self.code[name]
        if not self.allow_imports:
            raise OvnniError(
                f"This model needs the code '{name}', which is not part of ovnni. Pass it as "
                f"code={{'{name}': ...}}, or if you trust the model, allow the import "
                "(allow_imports=True, or --allow-imports)."
            )
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise OvnniError(f"Cannot import '{name}', which this model needs: {error}") from error


def _has_submodule(module: nn.Module, path: str) -> bool:
    return any(name == path for name, _ in module.named_modules(remove_duplicate=False))


def _check_shapes(blueprint: Blueprint, weights: Mapping[str, Tensor]) -> None:
    """Without allocating anything, so that a wrong size cannot fill the memory first."""
    if (key := repr(blueprint)) not in _SHAPES:
        with seeded():
            expected = skeleton(blueprint).state_dict()
        _SHAPES[key] = {name: tensor.shape for name, tensor in expected.items()}
    for name, shape in _SHAPES[key].items():
        if name not in weights or weights[name].shape != shape:
            raise ValueError(f"model.json describes another '{name}' than the weights hold")
