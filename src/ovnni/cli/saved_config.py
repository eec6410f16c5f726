"""A run's own config.yaml, given back to `train`. It is whole, so it replaces our choices of
groups, where an ordinary experiment is laid over them."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from ovnni.cli.known_settings import CONF, setting_name
from ovnni.core.errors import OvnniError

CONFIG_FILE = "config.yaml"
STORED_NAME = "saved_run"
REPLACEABLE_GROUPS = ("architecture", "trunk", "recipe", "method", "study", "trainer", "logger")
UNDER_PATHS = {"dataset.root": "data", "dataset.cache": "store", "study.anomalies.data": "data"}


def with_saved_config(arguments: list[str]) -> list[str]:
    """If these name a saved config, the arguments with which Hydra composes that. Else the same."""
    parser = argparse.ArgumentParser("ovnni train", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-path", "-cp")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-name", "-cn", default="config")
    options, others = parser.parse_known_args(arguments)
    folder = options.config_path or options.config_dir
    files: dict[str, Path] = {}
    for argument in others:
        if folder and argument.startswith("+experiment="):
            files[argument] = _yaml(Path(folder, "experiment"), argument.partition("=")[2])
        elif argument.endswith(".yaml") and ("=" not in argument or Path(argument).is_file()):
            files[argument] = Path(argument).expanduser()
            if not _read(files[argument]):
                raise OvnniError(f"{argument} is not the {CONFIG_FILE} of a run.")
    if folder:
        files[""] = _yaml(Path(folder), options.config_name)
    for argument, file in files.items():
        if saved := _read(file):
            others = [other for other in others if other != argument]
            _register(saved, [setting_name(other) for other in others if other[:1] not in "+~"])
            if options.config_dir and argument:
                others = ["--config-dir", options.config_dir, *others]
            if {"dataset", "experiment", "budget"} & set(map(setting_name, others)):
                raise OvnniError(
                    f"{file} has its data set, experiment and budget built in. Change single "
                    "settings, such as dataset.root or recipe.epochs, or leave the file out."
                )
            return ["--config-name", STORED_NAME, *others]
    return arguments


def _yaml(folder: Path, name: str) -> Path:
    return folder.expanduser() / f"{name.removesuffix('.yaml')}.yaml"


def _read(file: Path) -> dict[str, Any] | None:
    """None unless it has every part that a resolved config has."""
    try:
        content = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError):
        return None
    parts = {"paths", "slurm", "trainer", "dataset", "architecture", "init", "recipe"}
    if not isinstance(content, dict) or "defaults" in content or not parts <= set(content):
        return None
    return content


def _register(saved: dict[str, Any], typed: Collection[str]) -> None:
    """Settings that the run's version did not have take their defaults."""
    from ovnni.report.run_record import current_loader

    base: Any = OmegaConf.load(CONF / CONFIG_FILE)
    base.trainer = OmegaConf.load(CONF / "trainer/default.yaml")
    replaced = [group for group in REPLACEABLE_GROUPS if group in typed]
    base.defaults = [
        entry
        for entry in base.defaults
        if entry == "_self_" or next(iter(entry)).startswith(("override ", *replaced))
    ]
    saved["dataset"]["_target_"] = current_loader(saved["dataset"]["_target_"])
    config = OmegaConf.merge(base, {key: saved[key] for key in saved if key not in replaced})
    for key, place in UNDER_PATHS.items():  # So that they follow a new paths.data or paths.store.
        path, top = str(OmegaConf.select(config, key)), str(saved["paths"][place])
        if path == top or path.startswith(f"{top}/"):
            OmegaConf.update(config, key, f"${{paths.{place}}}{path.removeprefix(top)}")
    ConfigStore.instance().store(STORED_NAME, config)
