"""`ovnni train`: Hydra composes the config, and each job runs one experiment."""

import os
import re
import secrets
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import hydra
import yaml
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ovnni.cli.failures import explain, short_messages
from ovnni.cli.known_settings import (
    CONF,
    flattened,
    nearest_setting,
    setting_name,
)
from ovnni.cli.overrides import for_hydra, is_override, with_out_folder
from ovnni.cli.resolving import job_settings
from ovnni.cli.saved_config import with_saved_config
from ovnni.core.errors import OvnniError, bullets, check_choice, printable
from ovnni.core.files import path_text, write_json
from ovnni.core.output_kinds import FAILURE_FILE, RUN
from ovnni.core.outputs import Output
from ovnni.core.process import importing, prepare_process


def train(arguments: list[str], *, only_check: bool = False) -> None:
    prepare_process()
    arguments = with_saved_config(with_out_folder(arguments, only_check))
    _refuse_shadowed_configs(arguments)
    # The default output folder is named here, once, so that all of torchrun's ranks agree on it.
    stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"
    world = None
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from ovnni.devices.world import torchrun_world

        world = torchrun_world()
    stamp = world.from_first(lambda: stamp) if world else stamp
    os.environ |= {"OVNNI_STAMP": stamp, "HYDRA_FULL_ERROR": "1"}
    sys.argv = ["ovnni check" if only_check else "ovnni train", *for_hydra(arguments)]
    typed = [argument for argument in sys.argv[1:] if is_override(argument)]

    def task(config: DictConfig) -> None:
        job(config, typed)

    with _config_messages():
        hydra.main(str(CONF), "config", version_base="1.3")(check_job if only_check else task)()
    if world:
        world.gather(None)  # No rank leaves while the first is still writing the results.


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
        return f"There is no setting '{name}'. {nearest_setting(name)}"
    return re.split(r"\n\s*(?:Config search path|See https|full_key)", str(error))[0].strip()


def job(config: DictConfig, typed: Sequence[str]) -> None:
    """May run in a launcher's own process, where nothing of `train` has happened."""
    prepare_process()
    state = HydraConfig.get()
    out = Path(state.runtime.output_dir)
    if state.mode == RunMode.MULTIRUN:
        overrides = OverridesParser.create().parse_overrides(list(typed))
        fixed = {each.key_or_group for each in overrides if not each.is_sweep_override()}
        swept = [each for each in state.overrides.task if setting_name(each) not in fixed]
        with _recording_failure(out, swept), _config_messages():
            _run(config, state, swept)
        return
    if out != Path.cwd():
        with suppress(OSError):
            out.rmdir()  # Hydra has just made it, but it is to appear only once the run is whole.
    with short_messages(), _config_messages():
        _run(config, state, [])


@contextmanager
def _recording_failure(out: Path, swept: Sequence[str]) -> Iterator[None]:
    """The sweep goes on, and its end names every job that left this file. Hydra itself would name
    the first, and skip the report."""
    from ovnni.devices.world import is_first_rank

    try:
        yield
    except Exception as error:
        is_expected = isinstance(error, OvnniError | OSError)
        if not is_expected or os.environ.get("OVNNI_DEBUG"):
            traceback.print_exc()
        cause = explain(error) if is_expected else f"{type(error).__name__}: {error}"
        failure = {"job": f"job {' '.join([out.name, *swept])}", "error": cause}
        if is_first_rank():
            print(printable(f"The {failure['job']} failed: {cause}"), file=sys.stderr)
            texts = {name: path_text(text) for name, text in failure.items()}
            write_json(out / FAILURE_FILE, {"format_version": 1, **texts})


def _given_settings(state: HydraConf, swept: Sequence[str]) -> set[str]:
    """Those that were typed, or are in the user's own experiment. Where the methods are chosen
    anew, settings from before that choice may be meant for others."""
    varied = set(map(setting_name, swept))
    if varied & {"method", "experiment"}:
        return varied
    given = {setting_name(each) for each in state.overrides.task if not each.startswith("~")}
    for source in state.runtime.config_sources:
        file = Path(source.path, f"experiment/{state.runtime.choices.get('experiment')}.yaml")
        if source.provider == "command-line" and "method" not in given and file.is_file():
            given |= {key for key, _ in flattened(yaml.safe_load(file.read_bytes()) or {})}
    return given


def check_job(config: DictConfig) -> None:
    from ovnni.cli.settings import read_experiment
    from ovnni.report.console import Console

    state = HydraConfig.get()
    with short_messages(), _config_messages():
        Console().data_understood(read_experiment(job_settings(config, state)).plan, in_full=True)
        print("\nThe data can be used.")


def _run(config: DictConfig, state: HydraConf, swept: Sequence[str]) -> None:
    settings, out = job_settings(config, state), Path(state.runtime.output_dir)
    with importing():
        from ovnni.workflows.train import run
    from ovnni.cli.settings import CHECKS_FILE, read_experiment, read_hardware, read_store
    from ovnni.data.checks.memory import remembering_checks
    from ovnni.devices.world import is_first_rank
    from ovnni.report.console import Console
    from ovnni.report.tracking import TrackedConsole
    from ovnni.training.watcher import Watcher

    hardware, store = read_hardware(settings), read_store(settings)
    Output(out, RUN, [store.root])  # Before the data, which may take long to read.
    with remembering_checks(store.root / CHECKS_FILE):
        experiment = replace(
            read_experiment(settings),
            config_text=OmegaConf.to_yaml(settings),
            given_settings=_given_settings(state, swept),
        )
    if not is_first_rank():
        run(experiment, out, store, hardware, Watcher())
        return

    is_slow = hardware.kind == "cpu" and experiment.budget == "full"
    advice = "This recipe is meant for a GPU; +budget=laptop suits a CPU." if is_slow else ""
    console = Console(advice)
    if settings["logger"]:
        sweep = Path(state.sweep.dir).name if state.mode == RunMode.MULTIRUN else None
        console = TrackedConsole(advice, settings, out, sweep, swept)
    with console:
        conditions = f"{experiment.budget} budget, seed {experiment.seed}, {hardware.kind}"
        console.note(f"{experiment.name} on {experiment.plan.name}: {conditions}")
        console.data_understood(experiment.plan)
        record = run(experiment, out, store, hardware, console)
        assert record
        console.finished(record)
        console.note(f"\nOutputs are in {out}: report.html, results.csv, images.csv and models/")
