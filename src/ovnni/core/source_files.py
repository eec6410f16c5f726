"""Which modules are the user's own, and digests of their files. Nothing here imports them."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

LIBRARIES = {"torch", "torchvision", "timm", "segmentation_models_pytorch", "lightning", "ovnni"}
SCRIPT = "__main__"
PACKAGE = Path(__file__).resolve().parents[1]
_read: dict[str, tuple[ModuleSpec | None, str, list[str]]] = {}


def is_library(module: str | None) -> bool:
    """One whose code is taken not to change what a member becomes."""
    return (module or "").partition(".")[0] in LIBRARIES | sys.stdlib_module_names


@cache
def is_installed(path: str) -> bool:
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders = [PACKAGE, *(Path(place).resolve() for place in places)]
    return any(map(Path(path).resolve().is_relative_to, folders))


def users_file(module: str) -> Path | None:
    """The module's source file, or a namespace package's folder, unless it is installed."""
    spec = None if is_library(module) else _spec(module)
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return Path(place) if place and not is_installed(place) else None


def _spec(module: str) -> ModuleSpec | None:
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    parent, _, name = module.rpartition(".")
    if not parent:
        return find_spec(name) if name else None
    package = _spec(parent)
    places = package and package.submodule_search_locations
    with suppress(KeyError):  # A namespace package within one that is not imported.
        return PathFinder.find_spec(module, places) if places else None
    return None


def module_digests(modules: Iterable[str]) -> dict[str, str]:
    """Of those that are the user's, and of all theirs that those import, wherever in the file.
    Comments and layout do not count. Nor does the script that runs, most of which is no member's
    code."""
    digests: dict[str, str] = {}
    waiting, met = list(modules), {SCRIPT}
    while waiting:
        module = waiting.pop()
        path = None if module in met else users_file(module)
        met.add(module)
        if not path or not path.is_file():
            continue
        digests[module], imports = _as_imported(module, path)
        waiting += imports
    return dict(sorted(digests.items()))


def _as_imported(module: str, path: Path) -> tuple[str, list[str]]:
    """Its digest, and what it imports. A later edit does not count until it is imported again."""
    spec = _spec(module)
    if module not in _read or _read[module][0] is not spec:
        content, imports = path.read_bytes(), []
        with suppress(SyntaxError, ValueError):  # It is compiled, or is being edited.
            tree, parent = ast.parse(content), module.rpartition(".")[0]
            content = ast.unparse(tree).encode()
            imports = [parent, *_imports(tree, module if path.stem == "__init__" else parent)]
        _read[module] = spec, sha256(content).hexdigest()[:24], imports
    return _read[module][1:]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = absolute_name(node.module or "", node.level, package)
            yield from [module, *(f"{module}.{alias.name}" for alias in node.names)]


def absolute_name(module: str, level: int, package: str | None) -> str:
    """Empty, for a relative import that leads nowhere."""
    with suppress(ImportError):
        return resolve_name("." * level + module, package)
    return ""
