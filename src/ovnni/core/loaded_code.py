"""Digests of the user's classes and functions as they are loaded, which their files may no longer
be, and of all that they name."""

import dis
import inspect
import linecache
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ovnni.core.digests import digest, without_addresses
from ovnni.core.source_files import SCRIPT, absolute_name, is_library, module_digests, users_file

CONSTANTS = (int, float, str, tuple, list, dict, set, Tensor, np.ndarray)
WITHOUT_SETTINGS = ("builtins", "logging", "os", "threading", "typing", "_io", "_thread", "_abc")
"""The modules whose objects say nothing about a member."""
Seen = dict[int, Any]
"""What a walk has reached, by id. Holding each object keeps its id from being given to another."""


def source_digest(*things: object) -> str:
    """In any order, as keys of networks have it."""
    return digest(sorted({text for thing in things for text in _sources(thing, {})}))


def modules_behind(*things: object) -> dict[str, str]:
    """The digest of each of the user's modules that holds their code, or that one of those
    imports."""
    seen: Seen = {}
    for thing in things:
        _sources(thing, seen)
    code = (found for found in seen.values() if inspect.isclass(found) or inspect.isfunction(found))
    return module_digests({found.__module__ or SCRIPT for found in code})


def code_digests(*things: object) -> dict[str, str]:
    """Of each class or function that is the user's, and of each module behind them, by name."""
    digests = modules_behind(*things)
    for named in map(_itself_or_its_class, things):
        if not is_library(named.__module__):
            digests[import_path(named)] = digest(describe(named))
    return dict(sorted(digests.items()))


def import_path(thing: object) -> str:
    named = _itself_or_its_class(thing)
    return f"{named.__module__}:{named.__qualname__}"


def _itself_or_its_class(thing: object) -> Any:
    return thing if hasattr(thing, "__qualname__") else type(thing)


def describe(value: object, seen: Seen | None = None) -> str:
    if isinstance(value, Tensor):
        return digest(value)
    if isinstance(value, np.ndarray):
        return digest(torch.tensor(value) if value.dtype.kind in "biuf" else repr(value.tolist()))
    if isinstance(value, set | frozenset):
        return repr(sorted(map(describe, value)))
    sources = _sources(value, {} if seen is None else seen)
    return without_addresses(repr(value)) + "".join(sources)


def _sources(thing: Any, seen: Seen) -> list[str]:
    if isinstance(thing, str | int | float | None) or id(thing) in seen:
        return []
    seen[id(thing)] = thing
    texts, parts = _texts_and_parts(thing, seen)
    return texts + [text for part in parts for text in _sources(part, seen)]


def _texts_and_parts(thing: Any, seen: Seen) -> tuple[list[str], list[Any]]:
    match thing:
        case Tensor() | np.ndarray():
            return [describe(thing)], []
        case list() | tuple():
            return [], list(thing)
        case dict():
            return [], list(thing.values())
        case partial():
            return [describe((thing.func, thing.args, thing.keywords), seen)], []
        case property():
            return [], [thing.fget]
        case staticmethod() | classmethod():
            return [], [thing.__func__]
        case FunctionType() if not is_library(thing.__globals__.get("__name__")):
            return _of_function(thing, seen)
        case type() if not is_library(thing.__module__):
            values = [value for name, value in vars(thing).items() if not name.startswith("__")]
            return _of_constants(values, seen), [*thing.__bases__, *vars(thing).values()]
    if inspect.ismethod(thing):
        return [], [thing.__func__, thing.__self__]
    if isinstance(thing, ModuleType | type) or type(thing).__module__ in WITHOUT_SETTINGS:
        return [], []
    if wrapped := inspect.getattr_static(thing, "__wrapped__", None):
        return [], [wrapped]  # As lru_cache and torch.no_grad leave the user's function.
    if inspect.isroutine(thing):
        return [], []
    kind = type(thing)
    is_users = kind.__module__ == SCRIPT or bool(users_file(kind.__module__))
    # A library's container, such as a config, shows its content and keeps caches.
    is_shown = isinstance(thing, Mapping | Sequence) and not is_users
    state = None if is_shown else getattr(thing, "__dict__", None)
    text = describe(state, seen) if state else without_addresses(repr(thing))
    return [f"{kind.__qualname__} {text}"], [kind] if is_users else []


def _of_function(function: FunctionType, seen: Seen) -> tuple[list[str], list[Any]]:
    blocks = list(_blocks(function.__code__))
    names = [name for block in blocks for name in block.co_names]
    named = {name: function.__globals__.get(name) for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is still empty.
            named[name] = cell.cell_contents
    parts = [*named.values(), *_imported_by(blocks, function.__globals__.get("__package__"))]
    modules: set[ModuleType] = set()
    for part in parts:  # It grows, as `package.module.function` is followed.
        if isinstance(part, ModuleType) and part not in modules and not is_library(part.__name__):
            modules.add(part)
            parts += [vars(part).get(name) for name in names] if users_file(part.__name__) else []
    parts += [getattr(function, "__wrapped__", None)]
    parts += [function.__defaults__, function.__kwdefaults__]

    texts = [_text(function.__code__), *_of_constants(parts, seen)]
    texts += [  # Such as `activation = F.gelu`.
        f"{name}={value.__name__}"
        for name, value in named.items()
        if (inspect.isroutine(value) or inspect.isclass(value)) and name != "__class__"
        if getattr(value, "__name__", name) != name
    ]
    words = (word for block in blocks for word in block.co_consts if isinstance(word, str))
    texts += [
        f"{word}={os.environ[word]}"
        for word in words
        if word[1:] and word.isidentifier() and word in os.environ
    ]
    return texts, parts


def _of_constants(values: list[Any], seen: Seen) -> list[str]:
    return [describe(value, seen) for value in values if isinstance(value, CONSTANTS)]


def _blocks(code: CodeType) -> Iterator[CodeType]:
    """With the functions, classes and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)


def _imported_by(blocks: list[CodeType], package: str | None) -> Iterator[ModuleType]:
    """The user's modules that it imports only when it runs. They are imported now."""
    for block in blocks:
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                name = absolute_name(step.argval, level.argval, package)
                wanted = [name, *(f"{name}.{member}" for member in members.argval or ())]
                for module in filter(users_file, wanted):
                    with suppress(Exception):  # It may be for another system, and never run.
                        yield import_module(module)


@lru_cache(4096)
def _text(code: CodeType) -> str:
    """Its source; or its bytecode, if it was typed at a prompt or its file has been edited."""
    linecache.checkcache(code.co_filename)
    on_file = _compiled("".join(linecache.getlines(code.co_filename)), code.co_filename)
    with suppress(KeyError, OSError):
        return inspect.getsource(on_file[code.co_firstlineno, _bytecode(code)])
    return _bytecode(code)


@lru_cache(32)
def _compiled(source: str, filename: str) -> dict[tuple[int, str], CodeType]:
    with suppress(SyntaxError):
        module = compile(source, filename, "exec", dont_inherit=True)
        return {(block.co_firstlineno, _bytecode(block)): block for block in _blocks(module)}
    return {}


def _bytecode(code: CodeType) -> str:
    constants = [_bytecode(c) if isinstance(c, CodeType) else describe(c) for c in code.co_consts]
    return repr((code.co_code, code.co_names, constants, sys.version_info[:2]))
