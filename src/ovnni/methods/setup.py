"""A run's settings, from which methods derive their members."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Self

from ovnni.core.digests import digest
from ovnni.core.errors import OvnniError
from ovnni.core.member import (
    RECIPE_TARGETS,
    Architecture,
    Blueprint,
    Init,
    Member,
    Objective,
    Recipe,
    plain,
)
from ovnni.core.targets import Target
from ovnni.data.plan import TrainingData
from ovnni.features.cache import cached_grid
from ovnni.networks.factory import with_defaults
from ovnni.networks.survey import Survey, survey

MAX_HEAD_EPOCHS = 10


@dataclass(frozen=True)
class Setup:
    data: TrainingData
    architecture: Architecture | None
    """None if the user brought a trained network and no way to build more."""
    recipe: Recipe
    large_init: Init = field(default_factory=Init)
    """For the members that ask for it. The others start in the standard way."""
    seed: int = 0
    replicas: int = 1
    trunk: Member | None = None
    given: Member | None = None
    """The user's trained network, which stands in for the all-vs-all member."""
    init: Init = field(default_factory=Init)
    label: str = ""
    _surveys: dict[tuple[str, int], Survey] = field(default_factory=dict)

    @property
    def classes(self) -> int:
        return len(self.data.classes)

    def all_vs_all(self, index: int = 0) -> Member:
        if self.given and index == 0:
            return self.given
        name = f"all-vs-all {index}" if index else "all-vs-all"
        return self.member(name, Objective("all_vs_all"), self.classes, index=index)

    def ensemble(self, size: int | None = None) -> list[Member]:
        """By default as many networks as OVNNI has. The first is the all-vs-all member."""
        return [self.all_vs_all(index) for index in range(size or self.classes + 1)]

    def one_vs_all(self, *, joint: bool = False, parent: Member | None = None) -> list[Member]:
        """A network for each class, or if `joint` a single one with an output for each."""
        recipe = replace(self.recipe, class_weights=False, adversarial=0)
        if recipe.one_vs_all_decay is not None:
            recipe = replace(recipe, weight_decay=recipe.one_vs_all_decay)
        setup = replace(self, recipe=recipe)
        ablation = self.data.unlabelled_is_negative
        names: dict[tuple[int, ...], str]
        if joint:
            names = {tuple(range(self.classes)): "one-vs-all outputs"}
        else:
            prefix = "warm " if parent else ""
            names = {(j,): f"{prefix}{n} vs rest" for j, n in enumerate(self.data.classes)}
        return [
            setup.member(
                name, Objective("one_vs_all", classes, ablation), len(classes), parent=parent
            )
            for classes, name in names.items()
        ]

    def member(
        self,
        name: str,
        objective: Objective,
        outputs: int,
        *,
        index: int = 0,
        parent: Member | None = None,
        input_shape: tuple[int, ...] | None = None,
    ) -> Member:
        data, trunk = self.data, self.trunk
        if self.architecture is None:
            raise OvnniError(f"Training '{name}' needs a network factory: pass `network`.")
        if trunk and self.recipe.augmentation:
            raise OvnniError(
                "A trunk's features are cached, so its heads take no recipe.augmentation."
            )
        if trunk and self.architecture.name not in ("mlp", "confidence_head"):
            raise OvnniError(
                "The heads on a trunk are fully connected. Use architecture=mlp or trunk=none."
            )
        shape = input_shape or (trunk.feature_shape[:1] if trunk else data.preprocessing.shape)
        blueprint = Blueprint(with_defaults(self.architecture), shape, outputs)
        surveyed = self.survey(blueprint)
        if not trunk and not input_shape:
            self._check_outputs(blueprint, surveyed)
        samples = len(data.train) * prod(cached_grid(trunk.feature_shape[1:]) if trunk else ())
        epochs = self.recipe.epochs_for(samples)
        return Member(
            f"{self.label}{name}",
            blueprint,
            surveyed.structure,
            objective,
            self.init,
            replace(self._recipe_for(objective, parent), epochs=epochs, steps=0),
            data.digest_with_validation if self.recipe.callbacks else data.digest,
            self.seed,
            index,
            self.replicas,
            trunk,
            parent,
            feature_shape=surveyed.feature_shape + (trunk.feature_shape[1:] if trunk else ()),
            parameters=surveyed.parameters,
            flops=3 * surveyed.flops * samples * epochs,
        )

    def _recipe_for(self, objective: Objective, parent: Member | None) -> Recipe:
        """Without the user's code that is not for this member, so that it is shared more widely."""
        recipe = self.recipe
        return replace(
            recipe,
            loss=recipe.loss if objective.kind == "all_vs_all" else None,
            one_vs_all_loss=recipe.one_vs_all_loss if objective.kind == "one_vs_all" else None,
            initialiser=None if parent else recipe.initialiser,
        )

    def frozen(self, name: str, architecture: Architecture, outputs: int = 0) -> Member:
        """A network that comes with its weights."""
        blueprint = Blueprint(with_defaults(architecture), self.data.preprocessing.shape, outputs)
        surveyed = self.survey(blueprint)
        if outputs:
            self._check_outputs(blueprint, surveyed)
        return Member(
            name,
            blueprint,
            surveyed.structure,
            Objective("frozen"),
            feature_shape=surveyed.feature_shape,
            parameters=surveyed.parameters,
            flops=surveyed.flops,
            early_width=surveyed.early_width,
        )

    def changed(
        self, architecture: Mapping[str, Any] | None = None, recipe: Mapping[str, Any] | None = None
    ) -> Self:
        """With some options of the architecture, or settings of the recipe, replaced."""
        if not architecture and not recipe:
            return self
        changed = self.architecture and self.architecture.with_options(**architecture or {})
        label = self.label
        if not label or label.endswith(": "):
            label += f"{next(iter(architecture or recipe or ()))} "
        new_recipe = self.recipe.changed(recipe or {})
        return replace(self, architecture=changed, recipe=new_recipe, given=None, label=label)

    def on_features(self) -> Self:
        """For heads: on the trunk, or without one on the all-vs-all network's last features."""
        if self.trunk:
            return self
        batch = 1024 if self.data.has_masks else 128
        recipe = Recipe(min(self.recipe.epochs or MAX_HEAD_EPOCHS, MAX_HEAD_EPOCHS), batch)
        kept = ("callbacks", "gradient_clip", *RECIPE_TARGETS)
        recipe = replace(recipe, **{name: getattr(self.recipe, name) for name in kept})
        heads = replace(self, architecture=Architecture("mlp"), recipe=recipe, given=None)
        return replace(heads, trunk=self.all_vs_all(), label=f"{self.label}head: ")

    def with_large_init(self, activation: str | Target) -> Self:
        """The sine paper's members. BatchNorm would cancel the large weights and decay would shrink
        them, so both are off; architectures that cannot do without get such members as heads."""
        is_plain = self.architecture and self.architecture.name in ("mlp", "convnet")
        setup = self if is_plain else self.on_features()
        assert setup.architecture
        options: dict[str, Any] = {"activation": activation}
        if setup.architecture.name == "mlp":
            options["batch_norm"] = False
        setup = replace(setup, init=self.large_init, label=f"{setup.label}{activation} ")
        return setup.changed(options, {"weight_decay": 0, "one_vs_all_decay": None})

    def survey(self, blueprint: Blueprint) -> Survey:
        architecture, shapes = blueprint.architecture, (blueprint.input_shape, blueprint.outputs)
        built = digest(architecture.name, plain(architecture.options), shapes)
        key = built, id(architecture.factory)
        if key not in self._surveys:
            self._surveys[key] = survey(blueprint)
        return self._surveys[key]

    def _check_outputs(self, blueprint: Blueprint, surveyed: Survey) -> None:
        grid = self.data.preprocessing.size if self.data.has_masks else ()
        if surveyed.output_shape != (blueprint.outputs, *grid):
            task = "segmentation" if grid else "classification"
            raise OvnniError(
                f"The architecture '{blueprint.architecture.name}' gives {surveyed.output_shape} "
                f"for an image, but {task} here needs {(blueprint.outputs, *grid)}."
            )
