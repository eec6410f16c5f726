"""A module's arguments as plain values, so that its checkpoint loads with `weights_only`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from ovnni.core.errors import OvnniError
from ovnni.core.member import Architecture, Blueprint, Recipe
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.seeds import seeded
from ovnni.networks.factory import BUILT_IN, build

PACKED = "pack.layers."
NOT_HELD = {
    "network": "its network is not one of ovnni's own",
    "networks": "its networks are not ovnni's own",
    "recipe": "its recipe has a loss of yours",
}


def describe_networks(blueprints: Sequence[Blueprint | None]) -> list[dict[str, Any]] | None:
    """None, if building one would take the user's code."""
    described = []
    for blueprint in blueprints:
        if not blueprint or blueprint.architecture.users_code:
            return None
        architecture, shape, outputs = (
            blueprint.architecture,
            blueprint.input_shape,
            blueprint.outputs,
        )
        described.append(
            {
                "architecture": architecture.name,
                "options": dict(architecture.options),
                "input_shape": shape,
                "outputs": outputs,
            }
        )
    return described


def describe_recipe(recipe: Recipe) -> dict[str, Any] | None:
    if recipe.loss or recipe.one_vs_all_loss:
        return None
    return asdict(replace(recipe, callbacks=(), initialiser=None))


def restored(checkpoint: Mapping[str, Any], wanted: Iterable[str]) -> dict[str, Any]:
    """Those of the `wanted` arguments that the checkpoint holds."""
    saved = checkpoint.get("ovnni", {"networks": None})
    saved = {**saved, "network": saved["networks"]}
    arguments = {}
    for name in set(wanted) & saved.keys() - checkpoint.get("hyper_parameters", {}).keys():
        if saved[name] is None and name in NOT_HELD:
            cause = NOT_HELD[name] if "ovnni" in checkpoint else "it is from before version 0.3"
            raise OvnniError(f"Pass {name}=... to load this checkpoint, since {cause}.")
        arguments[name] = _restored(name, saved[name])
    return arguments


def _restored(name: str, value: Any) -> Any:
    if name == "recipe":
        return Recipe().changed(value)
    if name == "preprocessing":
        return value and Preprocessing(**value)
    if name == "networks":
        return [_built(described) for described in value]
    return _built(value[0]) if name == "network" else value


def _built(described: Mapping[str, Any]) -> nn.Module:
    name, options = described["architecture"], described["options"]
    if name not in BUILT_IN or any(isinstance(option, Mapping) for option in options.values()):
        raise OvnniError(f"The checkpoint names code from outside ovnni for its network '{name}'.")
    shape = tuple(described["input_shape"])
    with seeded():
        return build(Blueprint(Architecture(name, options), shape, described["outputs"]))


def unpack_weights(state: dict[str, Tensor]) -> None:
    """Version 0.2 saved fully connected networks stacked into one."""
    for key in [key for key in state if key.startswith(PACKED)]:
        name = key.removeprefix(PACKED)
        for index, weights in enumerate(state.pop(key)):
            state[f"pack.body{index or ''}.layers.{name}"] = weights


def unpack_optimizer(optimizer: dict[str, Any], networks: int) -> None:
    (group,) = optimizer["param_groups"]
    count = len(group["params"])
    group["params"] = list(range(networks * count))
    optimizer["state"] = {
        network * count + index: {
            name: torch.clone(value[network] if value.ndim else value)
            for name, value in state.items()
        }
        for network in range(networks)
        for index, state in optimizer["state"].items()
    }
