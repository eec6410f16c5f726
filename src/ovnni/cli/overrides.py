"""From what the user typed to the overrides that Hydra takes."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ovnni.core.errors import OvnniError

MULTIRUN = ("-m", "--multirun")
UNSWEPT_PATHS = r"paths\.\w+|hydra\.(run|sweep)\.dir"
SINGLE_PATHS = rf"{UNSWEPT_PATHS}|dataset\.(root|labels)|tuned"
TEXT_SETTINGS = rf"{SINGLE_PATHS}|dataset\.(outliers|classes|held_out)|study\.anomalies\.sets"
SUBMITIT_TIME = "hydra.launcher.timeout_min=${slurm.time}"
"""The launcher would end a job after an hour. What the user types comes later, and so wins."""


def with_out_folder(arguments: list[str], only_check: bool) -> list[str]:
    """`--out DIR` as the override that it stands for. A check writes nothing, and sweeps
    nothing."""
    parser = argparse.ArgumentParser("ovnni train", add_help=False, allow_abbrev=False)
    parser.add_argument("--out")
    options, others = parser.parse_known_args(arguments)
    is_sweep = any(flag in others for flag in MULTIRUN)
    if only_check and is_sweep:
        raise OvnniError("ovnni check takes one value for each setting. Leave -m out.")
    if options.out is None and not only_check:
        return others
    key = "hydra.sweep.dir" if is_sweep else "hydra.run.dir"
    kept = [each for each in others if not each.startswith(f"{key}=")]
    if len(kept) < len(others) and not only_check:
        raise OvnniError(f"Give either --out or {key}.")
    folder = "." if only_check else str(Path(options.out).expanduser())
    kept.insert(_first_override(kept), f"{key}={_quoted(folder)}")
    return kept


def is_override(argument: str) -> bool:
    return "=" in argument and argument[0] != "-"


def _first_override(arguments: Sequence[str]) -> int:
    """Hydra wants all overrides in a row."""
    overrides = (index for index, each in enumerate(arguments) if is_override(each))
    return next(overrides, len(arguments))


def _quoted(text: str) -> str:
    escaped = re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + ("\\'" if m[2] else ""), text)
    return f"'{escaped}'"


def for_hydra(arguments: list[str]) -> list[str]:
    """Among other things with -m first, since Hydra refuses it between two overrides."""
    is_sweep = any(flag in arguments for flag in MULTIRUN)
    quoted = [_with_quotes(argument, is_sweep) for argument in arguments]
    if any(argument.startswith("hydra/launcher=submitit") for argument in arguments):
        quoted.insert(_first_override(quoted), SUBMITIT_TIME)
    return sorted(quoted, key=lambda argument: argument not in MULTIRUN)


def _with_quotes(argument: str, is_sweep: bool) -> str:
    """Paths and names stay text, whether they hold an accent, a bracket or only digits."""
    key, _, value = argument.partition("=")
    if key == "dataset.group" and value not in ("", "null") and value[0] not in "'\"":
        return f"{key}={_quoted(value)}"
    is_text = re.fullmatch(TEXT_SETTINGS, key) and value not in ("", "null", "[]")
    if not is_text or value[0] in "'\"":
        return argument
    if re.fullmatch(UNSWEPT_PATHS, key) or os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111
        return f"{key}={_quoted(value)}"
    if is_sweep and "," in value:
        return argument
    if re.fullmatch(SINGLE_PATHS, key) or value[0] + value[-1] not in ("[]", "{}"):
        return f"{key}={_quoted(value)}"
    if value[0] == "{" or set(value) & set("'\""):
        return argument
    return f"{key}=[{','.join(_quoted(part.strip()) for part in value[1:-1].split(','))}]"
