"""Hydra accepts any setting that is added with a plus. Here, one that nothing reads is refused."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ovnni.core.errors import OvnniError

PACKAGE = Path(__file__).parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"
"""Inside the package in a wheel, and at the top of a checkout."""
GROUPS = ("architecture", "trunk", "method", "study", "trainer", "logger", "budget")
UNCHECKED_GROUPS = ("paths", "logger")
"""The settings in all others are checked by what takes them."""


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@cache
def _known_settings() -> list[str]:
    known = yaml.safe_load((CONF / "config.yaml").read_bytes())
    del known["defaults"], known["hydra"]
    examples = ["trainer/default", "logger/wandb", "architecture/mlp", "trunk/dinov2_adapted"]
    for example in examples:
        known[example.partition("/")[0]] = yaml.safe_load((CONF / f"{example}.yaml").read_bytes())
    for example in ("folder", "masks"):
        known["dataset"] |= yaml.safe_load((CONF / f"dataset/{example}.yaml").read_bytes())[
            "dataset"
        ]
    return [key for key, _ in flattened(known)]


def nearest_setting(name: str) -> str:
    """A sentence that points to what was probably meant."""
    known = [key for key in _known_settings() if key != name]
    by_ending = {key.rpartition(".")[2]: key for key in reversed(known)}
    ending = name.rpartition(".")[2]
    nearest = [by_ending[each] for each in get_close_matches(ending, by_ending, 1, 0.7)]
    if nearest := nearest or get_close_matches(name, known, 1):
        return f"Did you mean {nearest[0]}?"
    return "`--cfg job` lists the settings."


def check_settings_are_used(settings: Mapping[str, Any], typed: Collection[str]) -> None:
    """`settings` are not yet resolved: one of the user's own may be there for ${it} elsewhere."""
    known = {*_known_settings(), *GROUPS, *(key.partition(".")[0] for key in _known_settings())}
    names = [
        *settings,
        *(f"{g}.{name}" for g in UNCHECKED_GROUPS for name in settings.get(g) or {}),
    ]
    text = json.dumps(settings, default=str)
    for name in names:
        if name not in known and not re.search(rf"\$\{{[^}}]*\b{re.escape(name)}\b", text):
            raise OvnniError(f"There is no setting '{name}'. {nearest_setting(name)}")
    recipes = {"recipe": settings["recipe"]}
    for name, method in (settings.get("method") or {}).items():
        recipes[f"method.{name}.recipe"] = (method or {}).get("recipe") or {}
    for where, recipe in recipes.items():
        epochs = recipe.get("epochs", settings["recipe"]["epochs"])
        if f"{where}.steps" in typed and recipe.get("steps") and epochs is not None:
            raise OvnniError(f"{where}.steps counts only with {where}.epochs=null.")
