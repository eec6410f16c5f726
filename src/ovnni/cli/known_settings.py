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
UNCHECKED_GROUPS = ("paths", "logger", "trainer")
"""The settings in all others are checked by what takes them."""
_BY_ITSELF = "The same command resumes by itself, from paths.store."
_CLIPPING = "Use recipe.gradient_clip, which clips each member's gradient by its norm."
_VALIDATING = "Members are validated after each epoch, on a part of the validation images."
_A_CALLBACK = "Add a Lightning callback: +callbacks.NAME._target_=lightning.pytorch.callbacks."
LIGHTNING_EQUIVALENTS = {
    "max_epochs": "Use recipe.epochs.",
    "min_epochs": "Use recipe.epochs.",
    "max_steps": "Use recipe.steps, with recipe.epochs=null.",
    "min_steps": "Use recipe.steps, with recipe.epochs=null.",
    "fast_dev_run": "Use +budget=smoke, which runs every stage briefly.",
    "gradient_clip_val": _CLIPPING,
    "gradient_clip_algorithm": _CLIPPING,
    "accumulate_grad_batches": "Use a larger recipe.batch_size; parallel=ddp shares it out.",
    "ckpt_path": f"{_BY_ITSELF} `ovnni evaluate MODEL` tests a saved model.",
    "resume_from_checkpoint": _BY_ITSELF,
    "enable_checkpointing": f"{_BY_ITSELF} For files of your own: {_A_CALLBACK}ModelCheckpoint",
    "max_time": f"{_A_CALLBACK}Timer",
    "precision": "Use recipe.precision.",
    "strategy": "Use parallel=ddp, with trainer.devices.",
    "gpus": "Use trainer.devices.",
    "num_nodes": "Use parallel=slurm, or start the command with torchrun.",
    "num_workers": "Use trainer.workers.",
    "deterministic": "Use seed: on a CPU, runs with one seed repeat exactly.",
    "default_root_dir": "Use --out DIR.",
    "log_every_n_steps": "With logger=wandb, curves are logged once an epoch.",
    "lr": "Use recipe.learning_rate.",
    **dict.fromkeys(
        ["check_val_every_n_epoch", "val_check_interval", "num_sanity_val_steps"], _VALIDATING
    ),
    **dict.fromkeys(
        ["overfit_batches", *(f"limit_{split}_batches" for split in ("train", "val", "test"))],
        "Use dataset.limit, the number of images to take of each split.",
    ),
}
"""By the last part of a name, wherever it was put."""


def setting_name(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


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
    ending = name.rpartition(".")[2]
    if ending in LIGHTNING_EQUIVALENTS and not name.startswith("trunk."):
        return LIGHTNING_EQUIVALENTS[ending]
    if name in ("trainer.callbacks", "trainer.logger"):
        return f"Use {ending}, without trainer."
    known = [key for key in _known_settings() if key != name]
    by_ending = {key.rpartition(".")[2]: key for key in reversed(known)}
    nearest = [by_ending[each] for each in get_close_matches(ending, by_ending, 1, 0.7)]
    if nearest := nearest or get_close_matches(name, known, 1):
        return f"Did you mean {nearest[0]}?"
    return "`--cfg job` lists the settings."


def check_settings_are_used(
    settings: Mapping[str, Any], typed: Collection[str], *, is_saved: bool = False
) -> None:
    """`settings` are not yet resolved: one of the user's own may be there for ${it} elsewhere. In
    a run's saved config that no longer shows, so there only what was typed is checked."""
    known = {*_known_settings(), *GROUPS, *(key.partition(".")[0] for key in _known_settings())}
    names = [
        *settings,
        *(f"{g}.{name}" for g in UNCHECKED_GROUPS for name in settings.get(g) or {}),
    ]
    if is_saved:
        names = [name for name in names if any(f"{key}.".startswith(f"{name}.") for key in typed)]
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
