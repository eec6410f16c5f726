"""The user's own loss, activation, initialiser or callback."""

import inspect
import json
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ovnni.core.digests import digest
from ovnni.core.errors import OvnniError
from ovnni.core.loaded_code import describe, import_path, modules_behind


@dataclass(frozen=True)
class Target:
    """A class or a function with its keyword options, or else an object."""

    name: str
    options: Mapping[str, Any]
    source: str
    """A digest of its code, and of the user's modules behind that."""
    given: Any = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.name.replace(":", ".").rpartition(".")[2]

    @property
    def setting(self) -> dict[str, Any]:
        """As a config gives it."""
        return {"_target_": self.name, **self.options}

    def made(self, **offered: Any) -> Any:
        """A new object of a class, a function with its options, or a copy of an object. A class
        also gets those of `offered` that it names."""
        if inspect.isclass(self.given):
            return self.given(**asked_for(self.given, offered) | dict(self.options))
        if _takes_options(self.given):
            return partial(self.given, **self.options)
        return deepcopy(self.given)


def as_target(choice: Any, where: str) -> Target:
    """From a config's {_target_: module.name, **options}, or from the thing itself."""
    if isinstance(choice, Target):
        return choice
    options: dict[str, Any] = {}
    if isinstance(choice, Mapping | str):
        if isinstance(choice, str) or not isinstance(choice.get("_target_"), str):
            raise OvnniError(f"Write {where} as {{_target_: module.name}}, with any options.")
        name, given = choice["_target_"], imported(choice["_target_"])
        options = {key: value for key, value in choice.items() if key != "_target_"}
    else:
        given, options = split_options(choice)
        name = import_path(given)
    if options and not _takes_options(given):
        raise OvnniError(f"{where} has options, but {name} is no class or function.")
    try:
        with suppress(ValueError):  # Some of torch's functions have no signature.
            if options:
                inspect.signature(given).bind_partial(**options)
    except TypeError as error:
        raise OvnniError(f"In the settings of {where}: {name} {error}.") from error
    return Target(name, options, digest(describe(given), modules_behind(given)), given)


def _takes_options(given: Any) -> bool:
    return inspect.isclass(given) or inspect.isfunction(given) or inspect.isbuiltin(given)


def split_options(given: Any) -> tuple[Any, dict[str, Any]]:
    """A partial's plain keywords are options, so that its function can be imported by name."""
    if isinstance(given, partial) and not given.args:
        with suppress(TypeError):
            json.dumps(given.keywords)
            return given.func, given.keywords
    return given, {}


def imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and path.startswith(error.name or "")
        advice = " Is its folder on PYTHONPATH?" if is_missing else ""
        raise OvnniError(f"Cannot import '{path}': {error}.{advice}") from error


def asked_for(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are among its parameters."""
    with suppress(ValueError):
        parameters = inspect.signature(function).parameters
        return {name: value for name, value in offered.items() if name in parameters}
    return {}
