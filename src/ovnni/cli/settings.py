"""From a resolved config to the objects that a run takes."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ovnni.cli.known_settings import flattened
from ovnni.core.errors import OvnniError, check_choice, check_like_defaults
from ovnni.core.member import Adaptation, Architecture, Augmentation, Init, Recipe
from ovnni.core.targets import imported
from ovnni.data.corpus import DataSettings
from ovnni.data.plan import DataPlan
from ovnni.data.splits.assembly import assemble
from ovnni.devices.hardware import Hardware
from ovnni.methods import METHODS
from ovnni.networks.factory import with_defaults
from ovnni.store.members import Store
from ovnni.studies import STUDIES
from ovnni.workflows.experiment import Experiment

TAKEN_AS_THEY_ARE = (
    *("name", "seed", "keep", "bootstrap", "baseline", "paper"),
    *("save_pictures", "save_outputs"),
)
NO_EFFECT_ON_RESULTS = (
    *("seed", "paths.", "logger", "trainer.", "slurm.", "parallel", "bootstrap", "baseline"),
    *("dataset.root", "dataset.cache", "study.anomalies.data", "save_outputs"),
)
CHECKS_FILE = "checks/files.sqlite"


def read_store(settings: Mapping[str, Any]) -> Store:
    return Store(Path(settings["paths"]["store"]).expanduser().resolve())


def read_hardware(settings: Mapping[str, Any]) -> Hardware:
    options = {**settings["trainer"], "parallel": settings["parallel"], "slurm": settings["slurm"]}
    return _called(Hardware, options, "trainer")


def read_experiment(settings: Mapping[str, Any], plan: DataPlan | None = None) -> Experiment:
    """The data comes last, so that a mistyped setting does not wait for it."""
    scaled, trunk = settings["temperature_scaling"], dict(settings["trunk"] or {})
    if "_target_" in settings["init"]:
        raise OvnniError("An initialisation of your own goes in recipe.initialiser, not in init.")
    adapt = trunk.pop("adapt", None)
    return Experiment(
        methods=_named(settings.get("method"), METHODS, "method"),
        studies=list(_named(settings.get("study"), STUDIES, "study").values()),
        architecture=_architecture(settings["architecture"]),
        trunk=_architecture({"name": "encoder", **trunk}) if trunk else None,
        adaptation=_adaptation(adapt) if adapt else None,
        recipe=Recipe(callbacks=settings["callbacks"]).changed(settings["recipe"]),
        init=_called(Init, settings["init"], "init"),
        temperature_scaling=[scaled] if isinstance(scaled, str) else scaled,
        settings={k: v for k, v in flattened(settings) if not k.startswith(NO_EFFECT_ON_RESULTS)},
        budget=settings.get("budget", "full"),
        **{name: settings[name] for name in TAKEN_AS_THEY_ARE},
        plan=plan or read_plan(settings["dataset"]),
    )


def read_plan(dataset: Mapping[str, Any]) -> DataPlan:
    """The loader gets its own settings, and the common ones that it asks for by name."""
    common = {
        field.name: dataset[field.name] for field in fields(DataSettings) if field.name in dataset
    }
    data_settings, loader = DataSettings(**common), imported(dataset["_target_"])
    asked = inspect.signature(loader).parameters
    options = {
        k: v for k, v in dataset.items() if k != "_target_" and (k not in common or k in asked)
    }
    loaded = _called(loader, options, "dataset")
    return loaded if isinstance(loaded, DataPlan) else assemble(loaded, data_settings)


def _architecture(settings: Mapping[str, Any]) -> Architecture:
    options = {key: value for key, value in settings.items() if key != "name"}
    return with_defaults(Architecture(settings["name"], options))


def _adaptation(settings: Mapping[str, Any]) -> Adaptation:
    augmentation = _called(
        Augmentation, settings.get("augmentation") or {}, "trunk.adapt.augmentation"
    )
    return _called(Adaptation, {**settings, "augmentation": augmentation}, "trunk.adapt")


def _named(
    entries: Mapping[str, Any] | None, built_in: Mapping[str, Any], what: str
) -> dict[str, Any]:
    """An entry changes the built-in of its name or of its `base`, or gives a class as `_target_`.
    Null drops it."""
    made = {}
    for name, entry in (entries or {}).items():
        if entry is None:
            continue
        options = {key: value for key, value in entry.items() if key != "_target_"}
        if "_target_" in entry:
            made[name] = _called(imported(entry["_target_"]), options, f"{what}.{name}")
            continue
        base = options.pop("base", name)
        check_choice(what, base, built_in)
        for option in options:
            check_choice(f"setting of {what}.{name}", option, vars(built_in[base]))
        check_like_defaults(f"{what}.{name}", options, vars(built_in[base]))
        made[name] = replace(built_in[base], **options)
    return made


def _called(target: Callable[..., Any], options: Mapping[str, Any], where: str) -> Any:
    signature = inspect.signature(target)
    check_like_defaults(where, options, {k: v.default for k, v in signature.parameters.items()})
    try:
        signature.bind(**options)
    except TypeError as error:
        raise OvnniError(f"In the settings of {where}: {error}.") from error
    return target(**options)
