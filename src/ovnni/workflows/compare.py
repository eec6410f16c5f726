"""Fitting and comparing methods from Python, without Hydra."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from ovnni.core.digests import without_addresses
from ovnni.core.errors import OvnniError, check_choice
from ovnni.core.loaded_code import import_path
from ovnni.core.member import SINE_INIT, Adaptation, Architecture, Init, Recipe
from ovnni.core.process import quiet_lightning
from ovnni.core.targets import split_options
from ovnni.data.corpus import Corpus, DataSettings
from ovnni.data.splits.assembly import assemble
from ovnni.devices.hardware import Hardware
from ovnni.methods import METHODS, Method
from ovnni.model.loading import load
from ovnni.model.model import Model
from ovnni.report.console import Console
from ovnni.report.run_record import RunRecord
from ovnni.store.members import Store
from ovnni.training.watcher import Watcher
from ovnni.workflows.experiment import Experiment
from ovnni.workflows.train import run

DRAWN_FOR_TRAINED = (
    "Validation or test images were drawn from the training data, and ovnni cannot check what your "
    "network was trained on. If on these, the threshold is wrong and the figures are too good: "
    "give `from_datasets` validation and test data that the network has never seen."
)


@dataclass(frozen=True)
class Comparison:
    folder: Path
    record: RunRecord
    code: Mapping[str, Callable[..., nn.Module]]
    """The caller's networks and rules, as `ovnni.load` takes them."""

    def value(self, method: str, metric: str, outlier_set: str = "") -> float:
        return self.record.value(method, metric, outlier_set)

    def predictor(self, method: str) -> Model:
        check_choice("method", method, self.record.costs)
        # We wrote this folder ourselves a moment ago, so its imports are the caller's own.
        return load(self.folder / "models" / method, code=self.code, allow_imports=True)


def compare(
    data: Corpus,
    methods: Sequence[str] | Mapping[str, Method] = ("mcp", "ovnni"),
    *,
    out: str | Path,
    network: Callable[[int], nn.Module] | Architecture | None = None,
    trained: nn.Module | None = None,
    trunk: Architecture | None = None,
    adaptation: Adaptation | None = None,
    recipe: Recipe | None = None,
    init: Init = SINE_INIT,
    held_out: Sequence[str] = (),
    size: tuple[int, int] | None = None,
    pixels: str = "unit",
    keep: float = 0.95,
    seed: int = 0,
    temperature_scaling: Sequence[str] = (),
    baseline: str | None = None,
    store: str | Path = "store",
    hardware: Hardware | None = None,
    save_outputs: bool = False,
    verbose: bool = True,
) -> Comparison:
    """Trains what the store lacks, and writes the same folder as `ovnni train`.

    `network(outputs)` builds an untrained network. `trained` is used as the all-vs-all member: it
    is copied, and never changed. With `pixels="unit"`, float images reach the networks as they are.
    """
    if not isinstance(methods, Mapping):
        for name in methods:
            check_choice("method", name, METHODS)
        methods = {name: METHODS[name] for name in methods}
    if isinstance(network, nn.Module):
        raise OvnniError(
            "`network` is a function of the number of outputs. A module goes in `trained`."
        )
    if trained is not None and trunk:
        raise OvnniError("Pass `trained` or `trunk`: a trained network is its heads' trunk.")
    if adaptation and not trunk:
        raise OvnniError("`adaptation` needs a `trunk` to adapt.")
    architecture = _of_factory(network) if callable(network) else network
    trained_architecture = None if trained is None else _as_architecture(trained)
    recipe = recipe or Recipe()
    if recipe.steps and recipe.epochs is not None:
        raise OvnniError("A recipe's steps count only with epochs=None.")
    plan = assemble(data, DataSettings(held_out, size=size, pixels=pixels))
    if trained is not None and (data.validation is None or data.test is None):
        plan = replace(plan, notes=[DRAWN_FOR_TRAINED, *plan.notes])
    own_methods = [name for name, method in methods.items() if method is not METHODS.get(name)]
    experiment = Experiment(
        plan=plan,
        methods=methods,
        architecture=architecture or (Architecture("mlp") if trunk else None),
        trunk=trunk,
        adaptation=adaptation,
        trained=trained_architecture,
        recipe=recipe,
        init=init,
        temperature_scaling=temperature_scaling,
        seed=seed,
        keep=keep,
        save_outputs=save_outputs,
        baseline=baseline,
        given_settings=[
            *_changed("init", init, SINE_INIT),
            *_changed("recipe", recipe, Recipe()),
            *(
                f"method.{name}.recipe.{key}"
                for name in own_methods
                for key in methods[name].recipe
            ),
        ],
        name=data.name,
        settings={
            "recipe": asdict(recipe, dict_factory=_without_code),
            "init": asdict(init),
            "methods": without_addresses(repr(methods)),
            "trunk": repr(trunk),
            "adaptation": adaptation and repr(adaptation),
            "keep": keep,
        },
    )
    watcher = Console() if verbose else Watcher()
    if isinstance(watcher, Console):
        watcher.data_understood(experiment.plan)
    with quiet_lightning():
        record = run(experiment, Path(out), Store(Path(store)), hardware or Hardware(), watcher)
    if record is None:
        raise SystemExit(0)  # Under torchrun, the first rank carries on alone.
    if isinstance(watcher, Console):
        watcher.finished(record)
    code = {
        given.name: given.factory
        for given in (architecture, trained_architecture)
        if given and given.factory
    }
    return Comparison(Path(out), record, code)


def _changed(group: str, given: Init | Recipe, default: Init | Recipe) -> list[str]:
    return [f"{group}.{k}" for k, v in vars(given).items() if v != getattr(default, k, v)]


def _of_factory(factory: Callable[..., nn.Module]) -> Architecture:
    factory, options = split_options(factory)
    return Architecture(import_path(factory), options, factory)


def _without_code(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if name != "given"}


def _as_architecture(trained: nn.Module) -> Architecture:
    frozen = deepcopy(trained).cpu().eval()
    return Architecture("trained:network", factory=lambda outputs: deepcopy(frozen))
