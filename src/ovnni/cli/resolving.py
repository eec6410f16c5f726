"""From a composed config to plain settings, with the budget and tuned values applied."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, cast

from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf, open_dict

from ovnni.cli.known_settings import (
    check_settings_are_used,
    setting_name,
)
from ovnni.cli.saved_config import STORED_NAME
from ovnni.core.errors import OvnniError
from ovnni.core.files import read_versioned_json


def resolve(
    config: DictConfig, recipe: str, overrides: Sequence[str], *, is_saved: bool = False
) -> dict[str, Any]:
    """Plain settings, with the budget applied to those that exist and that the user did not type.
    Hydra cannot do that itself: a budget depends on the recipe that the experiment chose."""
    with open_dict(config):
        changes = config.pop("scale_down", {})
    typed = set(map(setting_name, overrides))
    unresolved = cast(dict[str, Any], OmegaConf.to_container(config))
    check_settings_are_used(unresolved, typed, is_saved=is_saved)
    if "recipe.steps" in typed:
        typed.add("recipe.epochs")
    for key, value in {**changes.get("all", {}), **changes.get(recipe, {})}.items():
        parent, _, name = key.rpartition(".")
        node = OmegaConf.select(config, parent)
        if node and name in node and key not in typed:
            node[name] = value
    if config.tuned and not OmegaConf.is_list(config.tuned):  # A saved config has them applied.
        _apply_tuned(config, Path(config.tuned).expanduser(), typed)
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def job_settings(config: DictConfig, state: HydraConf) -> dict[str, Any]:
    recipe, is_saved = state.runtime.choices.get("recipe", ""), state.job.config_name == STORED_NAME
    return resolve(config, recipe, state.overrides.task, is_saved=is_saved)


def _apply_tuned(config: DictConfig, path: Path, typed: Collection[str]) -> None:
    """`config.tuned` becomes the names of the methods that took settings from the file."""
    if not path.is_file():
        raise OvnniError(
            f"There is no file {path}. A sweep with dataset.development=true writes it."
        )
    saved, held_out = read_versioned_json(path, 1), config.dataset.held_out or []
    names = {str(name) for name in (held_out if OmegaConf.is_list(held_out) else [held_out])}
    if seen := sorted(names.intersection(saved["held_out"])):
        raise OvnniError(
            f"{path} was tuned on {', '.join(seen)}, which this run would test on. Tune with other "
            "classes in dataset.held_out."
        )
    config.tuned = [name for name in saved["methods"] if config.method.get(name) is not None]
    if not config.tuned:
        raise OvnniError(
            f"{path} is for {', '.join(saved['methods'])}, and this run has no such method."
        )
    for name in config.tuned:
        for key, value in saved["methods"][name]["settings"].items():
            if key in typed:
                raise OvnniError(f"{path} sets {key} too. Leave one of the two out.")
            OmegaConf.update(config, key, value, force_add=True)
