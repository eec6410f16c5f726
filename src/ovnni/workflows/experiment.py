"""What a run is asked to do, and its members and fits worked out from that."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

from ovnni.core.errors import OvnniError, check_choice, check_like_defaults, check_number
from ovnni.core.loaded_code import code_digests
from ovnni.core.member import (
    Adaptation,
    Architecture,
    Init,
    Member,
    Recipe,
    with_ancestors,
)
from ovnni.core.recommendation import recommended
from ovnni.data.plan import DataPlan, TrainingData
from ovnni.devices.hardware import Hardware
from ovnni.devices.world import world_size
from ovnni.methods import Method, Setup
from ovnni.networks.factory import with_defaults
from ovnni.studies.study import Study
from ovnni.training.callbacks import make_callbacks
from ovnni.workflows.fitting import SCALED
from ovnni.workflows.in_turn import Turn, held_out_in_turn
from ovnni.workflows.preparation import (
    PlannedMethod,
    adapted,
    can_adapt,
    how_they_are_fitted,
    plan_methods,
    with_inputs_for,
)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    plan: DataPlan
    methods: Mapping[str, Method]
    architecture: Architecture | None
    recipe: Recipe
    init: Init = field(default_factory=Init)
    trunk: Architecture | None = None
    adaptation: Adaptation | None = None
    """How the trunk trains. Without one, it is frozen."""
    trained: Architecture | None = None
    """Builds the user's trained network, which becomes the all-vs-all member."""
    studies: Sequence[Study] = ()
    temperature_scaling: Sequence[str] = ()
    """Methods that also get a row and a model with a fitted temperature."""
    seed: int = 0
    keep: float = 0.95
    bootstrap: int = 200
    baseline: str | None = None
    """Paired differences are from this method. By default from mcp, if the run has it."""
    name: str = "custom"
    budget: str = "full"
    paper: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    config_text: str = ""
    given_settings: Collection[str] = ()
    """The dotted names of those that the user gave, which must not go unused."""
    save_pictures: bool = False
    """Put small pictures of training images into the recommended model."""
    save_outputs: bool = False

    def __post_init__(self) -> None:
        check_number("keep", self.keep, minimum=0.01, below=1)
        check_number("bootstrap", self.bootstrap, whole=True)
        check_like_defaults("the run", vars(self), {"save_pictures": False, "save_outputs": False})
        if self.save_outputs and self.plan.task.has_masks:
            raise OvnniError("save_outputs is for whole images. For masks, use `member_outputs`.")
        check_number("seed", self.seed, whole=True)
        if not self.methods and not self.studies:
            raise OvnniError("There is nothing to run. Name a method, such as method=[mcp,ovnni].")
        for name in self.methods:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise OvnniError(
                    f"'{name}' cannot name a method's folder. Use letters, digits and _."
                )
        for name in self.temperature_scaling:
            check_choice("method in temperature_scaling", name, self.methods)
        if self.baseline is not None:
            scaled = [name + SCALED for name in self.temperature_scaling]
            check_choice("baseline", self.baseline, [*self.methods, *scaled])

    def with_targets(self) -> Self:
        """Looks at the user's code once, so that keys stay as they are whatever that then does."""
        architecture = self.architecture and with_defaults(self.architecture)
        methods = {name: method.with_targets(architecture) for name, method in self.methods.items()}
        for method in methods.values():
            make_callbacks(method.recipe.get("callbacks", self.recipe.callbacks))
        return replace(self, architecture=architecture, methods=methods)


@dataclass(frozen=True)
class PlannedRun:
    """An experiment with its data and its members worked out. Every rank gets a copy."""

    experiment: Experiment
    plan: DataPlan
    setup: Setup
    """For the studies, which share the methods' members."""
    methods: Mapping[str, PlannedMethod]
    turns: Sequence[Turn]
    members: Sequence[Member]
    code: Mapping[str, str]
    """Digests of the user's code, from before any of it ran."""

    @classmethod
    def of(cls, experiment: Experiment, hardware: Hardware) -> Self:
        """It trains nothing, and needs no store."""
        experiment = experiment.with_targets()
        plan = with_inputs_for(experiment.plan, experiment.trunk, experiment.architecture)
        for name, method in experiment.methods.items():
            if plan.task.has_masks and not method.is_for_pixels:
                raise OvnniError(f"{name} is for whole images. Leave it out for masks.")
        setup = _setup(experiment, plan, hardware)
        methods = plan_methods(experiment.methods, setup, plan)
        turns, best = [], recommended(methods)
        if best and plan.policy.is_reviewed and experiment.budget != "smoke":
            turns = held_out_in_turn(plan, setup, experiment.methods[best])
        setup = methods[best].setup if best else setup
        wanted = [
            *(method.members for method in methods.values()),
            *(method.members_of_folds for method in methods.values()),
            *(turn.planned.members for turn in turns),
            *(study.members(setup, plan, experiment.methods) for study in experiment.studies),
        ]
        members = with_ancestors(chain(*wanted))
        code = [*experiment.methods.values(), *experiment.studies]
        code += {id(part): part for member in members for part in member.users_code}.values()
        return cls(experiment, plan, setup, methods, turns, members, code_digests(*code))

    @property
    def all_data(self) -> list[TrainingData]:
        """All that any member trains on."""
        fits = [m.fits for m in (*self.methods.values(), *(turn.planned for turn in self.turns))]
        finals = [self.setup.data, *(of_method.final for of_method in fits)]
        of_folds = [fold.data for of_method in fits for fold in of_method.folds]
        return list(dict.fromkeys([*finals, *of_folds, self.plan.training]))

    @property
    def notes(self) -> list[str]:
        notes, trunk = [], self.setup.trunk
        if self.experiment.adaptation and trunk and not trunk.adaptation:
            notes.append("There are too few images to adapt the trunk, so it stays as pretrained.")
        return (
            notes + how_they_are_fitted(self.methods) if self.plan.policy.pools_held_back else notes
        )


def _setup(experiment: Experiment, plan: DataPlan, hardware: Hardware) -> Setup:
    trunk, adaptation = experiment.trunk, experiment.adaptation
    setup = Setup(
        plan.training,
        experiment.architecture,
        hardware.resolved(experiment.recipe),
        experiment.init,
        experiment.seed,
        replicas=world_size(hardware) if hardware.parallel == "ddp" else 1,
    )
    if trunk:
        member = setup.frozen("trunk", trunk.with_options(dense=plan.task.has_masks))
        if adaptation and plan.task.has_masks:
            raise OvnniError("trunk.adapt is for whole images. Use trunk=dinov2_dense for masks.")
        if adaptation and can_adapt(plan, adaptation):
            member = adapted(member, adaptation, setup, hardware.fastest_precision)
        setup = replace(setup, trunk=member)
    if experiment.trained:
        setup = replace(
            setup, given=setup.frozen("your network", experiment.trained, setup.classes)
        )
    return setup
