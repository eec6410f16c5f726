"""A sweep whose jobs would all train and score the same is refused before the first."""

from dataclasses import replace
from itertools import product
from typing import Any

from hydra import compose
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, open_dict
from omegaconf.errors import OmegaConfBaseException

from ovnni.cli.known_settings import flattened
from ovnni.cli.resolving import job_settings
from ovnni.cli.settings import CHECKS_FILE, read_experiment, read_hardware, read_store
from ovnni.core.digests import digest
from ovnni.core.errors import OvnniError
from ovnni.data.checks.memory import remembering_checks
from ovnni.data.plan import DataPlan
from ovnni.workflows.experiment import PlannedRun
from ovnni.workflows.given_settings import check_given_settings

ACTS_THROUGH_MEMBERS = ("init.", "recipe.", "architecture.", "ensemble_size")
DEPENDS_ON_THE_DEVICE = ("recipe.precision", "recipe.tf32")
"""A launcher's machines may take these otherwise than this one."""


def refuse_alike_jobs(config: DictConfig) -> None:
    overrides = OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
    swept = [override for override in overrides if override.is_sweep_override()]
    keys = [override.key_or_group for override in swept]
    if not swept or config.hydra.sweeper.get("params") or not all(map(_acts_through_members, keys)):
        return
    if not all(override.is_discrete_sweep() for override in swept):
        return
    choices = [
        [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
        if override.is_sweep_override()
        else [str(override.input_line)]
        for override in overrides
    ]
    runs: list[PlannedRun] = []
    first = None
    for job in product(*choices):
        try:
            settings = _settings_of(config, list(job))
            runs.append(_planned(settings, runs[0].experiment.plan if runs else None))
        except (OvnniError, HydraException, OmegaConfBaseException):
            return  # That job will say what is wrong with it.
        identity = digest([member.key for member in runs[-1].members], _others(settings))
        first = first or identity
        if identity != first:
            return
    if len(runs) < 2:
        return
    alike = f"The sweep's jobs would all be alike, whatever {' and '.join(keys)} may be."
    try:
        for run in runs:
            experiment = replace(run.experiment, given_settings=keys)
            check_given_settings(replace(run, experiment=experiment))
    except OvnniError as error:
        raise OvnniError(f"{alike} {error}") from error
    raise OvnniError(f"{alike} Sweep a setting that these methods read.")


def _acts_through_members(key: str) -> bool:
    return key.startswith(ACTS_THROUGH_MEMBERS) and key not in DEPENDS_ON_THE_DEVICE


def _others(settings: dict[str, Any]) -> dict[str, Any]:
    """A swept value can reach these by interpolation. The name alone changes no result."""
    return {k: v for k, v in flattened(settings) if k != "name" and not _acts_through_members(k)}


def _settings_of(sweep: DictConfig, overrides: list[str]) -> dict[str, Any]:
    config = compose(sweep.hydra.job.config_name, overrides, return_hydra_config=True)
    with open_dict(config):
        state = config.pop("hydra")
    return job_settings(config, state)


def _planned(settings: dict[str, Any], plan: DataPlan | None) -> PlannedRun:
    """The data is read for the first job only."""
    with remembering_checks(read_store(settings).root / CHECKS_FILE):
        return PlannedRun.of(read_experiment(settings, plan), read_hardware(settings))
