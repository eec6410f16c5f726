"""`ovnni train`: Hydra composes the config, and each job runs one experiment."""

import os
import re
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ovnni.cli.failures import short_messages
from ovnni.errors import OvnniError, bullets, check_choice
from ovnni.files import write_text
from ovnni.process import prepare_process

PACKAGE = Path(__file__).parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"
"""Inside the package in a wheel, and at the top of a checkout."""
MULTIRUN = ("-m", "--multirun")
TEXT_SETTINGS = r"paths\.\w+|hydra\.(run|sweep)\.dir|dataset\.(root|outliers|classes|held_out)"
SUBMITIT_TIME = "hydra.launcher.timeout_min=${slurm.time}"
"""The launcher would end a job after an hour. What the user types comes later, and so wins."""


def train(arguments: list[str]) -> None:
    prepare_process()
    _refuse_shadowed_configs(arguments)
    # The default output folder is named here, once, so that all of torchrun's ranks agree on it.
    stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"
    world = None
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from ovnni.devices.world import torchrun_world

        world = torchrun_world()
    stamp = world.from_first(lambda: stamp) if world else stamp
    os.environ |= {"OVNNI_STAMP": stamp, "HYDRA_FULL_ERROR": "1"}
    sys.argv = ["ovnni train", *_for_hydra(arguments)]
    with _config_messages():
        hydra.main(str(CONF), "config", version_base="1.3")(job)()
    if world:
        world.gather(None)  # No rank leaves while the first is still writing the results.


def _for_hydra(arguments: list[str]) -> list[str]:
    """Among other things with -m first, since Hydra refuses it between two overrides."""
    is_sweep = any(flag in arguments for flag in MULTIRUN)
    quoted = [_with_quotes(argument, is_sweep) for argument in arguments]
    if any(argument.startswith("hydra/launcher=submitit") for argument in arguments):
        first = next(index for index, each in enumerate(quoted) if "=" in each and each[0] != "-")
        quoted.insert(first, SUBMITIT_TIME)
    return sorted(quoted, key=lambda argument: argument not in MULTIRUN)


def _with_quotes(argument: str, is_sweep: bool) -> str:
    """Paths and names stay text, whether they hold an accent, a bracket or only digits."""
    key, _, value = argument.partition("=")
    is_text = re.fullmatch(TEXT_SETTINGS, key) and value not in ("", "null", "[]")
    if not is_text or value[0] in "{'\"" or (is_sweep and "," in value):
        return argument
    if value[0] == "[" and set(value) & set("'\""):
        return argument
    parts = [part.strip() for part in value[1:-1].split(",")] if value[0] == "[" else [value]
    text = ",".join("'" + part.replace("'", r"\'") + "'" for part in parts)
    return f"{key}=[{text}]" if value[0] == "[" else f"{key}={text}"


def _refuse_shadowed_configs(arguments: list[str]) -> None:
    """Hydra would silently take our file over the user's of the same name."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    for flag, folder in zip(words, map(Path, words[1:]), strict=False):
        if flag in ("--config-dir", "-cd"):
            files = [path.relative_to(folder) for path in folder.rglob("*.yaml")]
            if clashes := [str(folder / name) for name in files if (CONF / name).exists()]:
                raise OvnniError(
                    f"ovnni has configs of these names. Rename yours:\n{bullets(clashes)}"
                )


@contextmanager
def _config_messages() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise OvnniError(_config_message(error)) from error


def _config_message(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        check_choice(
            group, name, error.options or sorted(p.stem for p in CONF.glob(f"{group}/*.yaml"))
        )
    if isinstance(error, MissingMandatoryValue):
        return f"Set {error.full_key}."
    if unknown := re.match(r"Could not override '([^'@]+)", str(error)):
        name = unknown[1]
        if name in ("experiment", "budget"):
            return f"Write +{name}=..., with the plus."
        return f"There is no setting '{name}'. `--cfg job` lists them, and +{name}=... adds one."
    return re.split(r"\n\s*(?:Config search path|See https|full_key)", str(error))[0].strip()


def resolve(config: DictConfig, recipe: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Plain settings, with the budget applied to those that exist and that the user did not type.
    Hydra cannot do that itself: a budget depends on the recipe that the experiment chose."""
    with open_dict(config):
        changes = config.pop("scale_down", {})
    typed = {override.partition("=")[0].lstrip("+~") for override in overrides}
    for key, value in {**changes.get("all", {}), **changes.get(recipe, {})}.items():
        parent, _, name = key.rpartition(".")
        node = OmegaConf.select(config, parent)
        if node and name in node and key not in typed:
            node[name] = value
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def job(config: DictConfig) -> None:
    """May run in a launcher's own process, where nothing of `train` has happened."""
    prepare_process()
    state = HydraConfig.get()
    sweep = Path(state.sweep.dir).name if state.mode == RunMode.MULTIRUN else None
    # A sweep's other jobs go on after an error, and Hydra says which one failed.
    with nullcontext() if sweep else short_messages(), _config_messages():
        settings = resolve(config, state.runtime.choices["recipe"], state.overrides.task)
        _run(settings, Path(state.runtime.output_dir), sweep)


def _run(settings: dict[str, Any], out: Path, sweep: str | None) -> None:
    from ovnni import experiment
    from ovnni.cli.settings import read_experiment, read_hardware
    from ovnni.devices.world import torchrun_world
    from ovnni.report.console import Console
    from ovnni.report.tracking import TrackedConsole
    from ovnni.store.members import Store
    from ovnni.training.watcher import Watcher

    hardware, store = (
        read_hardware(settings),
        Store(Path(settings["paths"]["store"]).expanduser().resolve()),
    )
    described = read_experiment(settings)
    if (world := torchrun_world()) and world.rank:
        experiment.run(described, out, store, hardware, Watcher())
        return

    is_slow = hardware.kind == "cpu" and described.budget == "full"
    advice = "This recipe is meant for a GPU; +budget=laptop suits a CPU." if is_slow else ""
    console = (
        TrackedConsole(advice, settings, out, sweep) if settings["logger"] else Console(advice)
    )
    with console:
        notes = described.benchmark.notes
        conditions = f"{described.budget} budget, seed {described.seed}, {hardware.kind}"
        console.note(f"{described.name} on {described.benchmark.name}: {conditions}")
        if notes:
            console.note(f"Notes on the data:\n{bullets(notes, 10)}")
        record = experiment.run(described, out, store, hardware, console)
        assert record
        write_text(out / "config.yaml", OmegaConf.to_yaml(settings))
        console.finished(record)
        console.note(f"\nOutputs are in {out}: results.csv, report.html, figures/ and models/")
