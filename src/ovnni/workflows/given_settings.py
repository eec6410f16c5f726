"""A setting of `init` or of a recipe that the user gave has to reach a member."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from ovnni.core.errors import OvnniError
from ovnni.core.member import Init, Member, Recipe, with_ancestors
from ovnni.workflows.experiment import PlannedRun

LEAST_HIDDEN_LAYERS = {"sigma": 1, "bias": 1, "spread": 1, "last_hidden": 2}
UNLIKE_THE_RECIPE = ("frozen", "adaptation")
"""The objectives of members that do not train by the run's recipe."""


def check_given_settings(planned: PlannedRun) -> None:
    for key in sorted(planned.experiment.given_settings):
        match key.split("."):
            case ["init", name]:
                _check_init(planned, name)
            case ["recipe", *path] if path:
                _check_recipe(planned, path)
            case ["method", name, "recipe", *path] if path and name in planned.methods:
                method = planned.methods[name]
                asked = method.method.adjusted(method.setup).recipe
                if not _follows(method.members, asked, path):
                    raise OvnniError(f"{key} would change nothing: {_other_way(path)}")


def _check_init(planned: PlannedRun, name: str) -> None:
    value = getattr(planned.experiment.init, name, None)
    members = [member for member in planned.members if getattr(member.init, name, None) == value]
    if value == getattr(Init(), name, None) or any(_has_layer(m, name) for m in members):
        return
    if members:
        other = "init.output" if name in ("sigma", "bias", "spread") else "init.sigma"
        cause = f"these networks have no such layer. {other} is for one that they have."
    else:
        cause = (
            "it is for the members of sine_ensemble, large_init_ensemble and their like, and this "
            "run has none. For one sine network, use method=[sine_ensemble] ensemble_size=1."
        )
    raise OvnniError(f"init.{name} would change nothing: {cause}")


def _has_layer(member: Member, name: str) -> bool:
    architecture = member.blueprint.architecture
    if name == "convolutions":
        return architecture.name == "convnet"
    return len(architecture.options.get("hidden", ())) >= LEAST_HIDDEN_LAYERS.get(name, 0)


def _check_recipe(planned: PlannedRun, path: list[str]) -> None:
    asked, name = planned.setup.recipe, ".".join(path)
    if _follows(planned.members, asked, path):
        return
    value = getattr(asked, path[0])
    changes = {path[0]: vars(value) if path[0] == "augmentation" else value}
    own_settings = []
    for method_name, of_method in planned.methods.items():
        method = replace(of_method.method, recipe={**of_method.method.recipe, **changes})
        with suppress(OvnniError):  # This method cannot take it.
            if _follows(method.members(of_method.setup), asked, path):
                own_settings.append(f"++method.{method_name}.recipe.{name}")
    advice = f"these methods have their own. Set {' or '.join(own_settings)}."
    raise OvnniError(
        f"recipe.{name} would change nothing: {advice if own_settings else _other_way(path)}"
    )


def _other_way(path: list[str]) -> str:
    if path == ["weight_decay"]:
        return "for one-vs-all members, recipe.one_vs_all_decay takes its place."
    if path == ["one_vs_all_decay"]:
        return "no one-vs-all member takes it. The others take recipe.weight_decay."
    if path[0] in ("loss", "one_vs_all_loss"):
        return "`loss` is for all-vs-all networks, and `one_vs_all_loss` for one-vs-all ones."
    return "it is for other kinds of member than this run trains. Leave it out."


def _follows(members: Iterable[Member], asked: Recipe, path: list[str]) -> bool:
    """Whether any of them trains with this setting as it was asked for."""
    setting = attrgetter(".".join(path[: 2 if path[0] == "augmentation" else 1]))
    if setting(asked) is None or path[0] in ("steps", "callbacks"):
        return True  # Members have the epochs that follow from the steps.
    trained = [m for m in with_ancestors(members) if m.objective.kind not in UNLIKE_THE_RECIPE]
    if path == ["one_vs_all_decay"]:
        trained = [member for member in trained if member.objective.kind == "one_vs_all"]
    return any(setting(member.recipe) == setting(asked) for member in trained)
