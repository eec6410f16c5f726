"""The user's own Lightning callbacks. They can change the weights, so keys cover them."""

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from lightning import Callback

from ovnni.core.errors import OvnniError
from ovnni.core.member import CallbackSetting
from ovnni.networks.fingerprint import source_digest


def read_callbacks(entries: Mapping[str, Mapping[str, Any] | None]) -> tuple[CallbackSetting, ...]:
    """From a config's {name: {_target_: module.Class, **options}}. Null drops an entry."""
    settings = []
    for name, entry in entries.items():
        if entry is None:
            continue
        if not isinstance(entry, Mapping) or "_target_" not in entry:
            raise OvnniError(f"callbacks.{name} needs a _target_, the import path of its class.")
        options = {key: value for key, value in entry.items() if key != "_target_"}
        kind = _imported(entry["_target_"])
        try:
            kind(**options)
        except Exception as error:
            raise OvnniError(f"In the settings of callbacks.{name}: {error}") from error
        settings.append(CallbackSetting(entry["_target_"], options, source_digest(kind)))
    return tuple(settings)


def make_callbacks(settings: Sequence[CallbackSetting]) -> list[Callback]:
    """New ones for each member, so that none carries its state over."""
    return [_imported(each.target)(**each.options) for each in settings]


def _imported(path: str) -> type[Callback]:
    try:
        kind = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise OvnniError(f"Cannot import '{path}'. Is its folder on PYTHONPATH?") from error
    if not (inspect.isclass(kind) and issubclass(kind, Callback)):
        raise OvnniError(f"{path} is not a Lightning callback.")
    return kind
