"""A member is the frozen description of one trained network, and its key in the store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any, Self

from torch import nn

from ovnni.core.digests import digest
from ovnni.core.errors import OvnniError, check_choice, check_like_defaults, check_number
from ovnni.core.targets import Target, as_target, imported

STORE_FORMAT = 1
PRECISIONS = ("auto", "fastest", "float32", "bf16", "float64")
SCHEDULES = ("constant", "cosine", "one_cycle", "polynomial", "warm_cosine")
RECIPE_TARGETS = ("loss", "one_vs_all_loss", "initialiser")


@dataclass(frozen=True)
class Architecture:
    """A built-in name or an import path `module:callable`, with its keyword options."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    factory: Callable[..., nn.Module] | None = field(default=None, compare=False)
    """The user's callable, where we were handed it and need not import it."""

    @property
    def users_code(self) -> list[Any]:
        targets = (option for option in self.options.values() if isinstance(option, Target))
        return [*filter(None, [self.factory]), *(target.given for target in targets)]

    def with_options(self, **options: Any) -> Self:
        return replace(self, options={**self.options, **options})


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a network, before it has weights."""

    architecture: Architecture
    input_shape: tuple[int, ...]
    """(C, H, W) for images; (C,) for a head, which is applied at every position."""
    outputs: int
    """0 for an encoder, whose output is its features."""


@dataclass(frozen=True)
class Init:
    """Deviations of the normal initial weights. None is the standard sqrt(2 / fan-in)."""

    sigma: float | None = None
    """The large-init layer: the first fully connected one."""
    last_hidden: float | None = None
    """The last hidden layer, unless that is the large-init layer."""
    convolutions: float | None = None
    output: float | None = None
    bias: float = 0
    """The large-init layer's biases. All others start at zero."""
    spread: float = 0
    """Each member scales `sigma` and `bias` by its own 10^u, with u uniform within this of 0."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                check_number(f"init.{name}", value)
        if 0 in (self.sigma, self.last_hidden, self.convolutions, self.output):
            raise OvnniError("A deviation of weights under init must be above 0.")


SINE_INIT = Init(sigma=0.5, last_hidden=0.001)


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    shift: int = 0
    """Whole images move by up to this many pixels each way."""
    scale: tuple[float, float] | None = None
    crop: tuple[int, int] | None = None
    jitter: float = 0
    """Brightness, contrast and saturation change by up to this share."""

    zoom: float = 0
    """Each side of a random crop is shorter by up to this share."""
    rotate: float = 0
    """By up to this many degrees either way."""

    def __post_init__(self) -> None:
        check_number("recipe.augmentation.zoom", self.zoom, below=1)
        check_number("recipe.augmentation.rotate", self.rotate, below=181)
        check_like_defaults("recipe.augmentation", vars(self), {"flip": False})
        check_number("recipe.augmentation.shift", self.shift, whole=True)
        check_number("recipe.augmentation.jitter", self.jitter)
        for name, pair in {"scale": self.scale, "crop": self.crop}.items():
            if pair is not None and not (isinstance(pair, list | tuple) and len(pair) == 2):
                raise OvnniError(f"recipe.augmentation.{name} must be two numbers, not {pair!r}.")

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class Recipe:
    epochs: int | None = 10
    """None is as many as it takes to make `steps` steps."""
    batch_size: int = 128
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    schedule: str = "one_cycle"
    weight_decay: float = 0
    decay_to_init: float = 0
    """Adds half this times the squared distance from the initial weights to the loss."""
    steps: int = 0
    class_weights: bool = False
    """Weigh the all-vs-all loss by 1 / ln(1.02 + the class's share), as ENet does."""
    adversarial: float = 0
    """Also train on fast-gradient-sign examples, with this step on a 0-to-1 pixel scale."""
    track_weights: bool = False
    """Track each weight's mean and variance, for TRADI."""
    precision: str = "float32"
    tf32: bool = False
    augmentation: Augmentation = field(default_factory=Augmentation)
    callbacks: Sequence[Any] = ()
    snapshots: int = 0
    """Gather the weights' moments from so many, for SWAG."""
    one_vs_all_decay: float | None = field(default=None, compare=False)
    """Becomes the `weight_decay` of one-vs-all members, and so is in no key itself."""
    gradient_clip: float = 0
    """The largest norm of each network's gradient."""
    loss: Any = None
    """The user's, in place of the cross-entropy. As the next two and the callbacks, it is given as
    itself or as a config's `_target_`, and kept as a `Target`."""
    one_vs_all_loss: Any = None
    initialiser: Any = None

    def __post_init__(self) -> None:
        vars(self).update(with_recipe_targets(vars(self)))
        check_number("recipe.gradient_clip", self.gradient_clip)
        length = "steps" if self.epochs is None else "epochs"
        check_number(f"recipe.{length}", getattr(self, length), minimum=1, whole=True)
        check_number("recipe.batch_size", self.batch_size, minimum=1, whole=True)
        for name in ("learning_rate", "weight_decay", "decay_to_init", "adversarial"):
            check_number(f"recipe.{name}", getattr(self, name))
        check_number("recipe.one_vs_all_decay", self.one_vs_all_decay or 0)
        flags = dict.fromkeys(["class_weights", "track_weights", "tf32"], False)
        check_like_defaults("recipe", vars(self), flags)
        check_choice("optimizer", self.optimizer, ["adam", "adamw", "sgd"])
        check_choice("schedule", self.schedule, SCHEDULES)
        check_choice("precision", self.precision, PRECISIONS)

    @property
    def allows_packing(self) -> bool:
        """Adversarial examples give each member its own inputs, TRADI and SWAG read plain weights,
        and neither clipping nor the user's code may let one member reach the others."""
        reads_weights = self.track_weights or self.snapshots
        return not (self.adversarial or reads_weights or self.gradient_clip or self.targets)

    @property
    def targets(self) -> list[Target]:
        return [*self.callbacks, *filter(None, (getattr(self, name) for name in RECIPE_TARGETS))]

    def epochs_for(self, samples: int) -> int:
        return self.epochs or ceil(self.steps / ceil(samples / self.batch_size))

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with settings as a config gives them: `augmentation` is a mapping."""
        for name in changes:
            check_choice("recipe setting", name, vars(self))
        augmentation = changes.get("augmentation", {})
        for name in augmentation:
            check_choice("augmentation", name, vars(self.augmentation))
        return replace(
            self, **{**changes, "augmentation": replace(self.augmentation, **augmentation)}
        )


def with_recipe_targets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Callbacks may come by name, as a config's do, where null drops one."""
    changed = {
        name: as_target(value, f"recipe.{name}") if value and name in RECIPE_TARGETS else value
        for name, value in settings.items()
    }
    if "callbacks" in settings:
        given = settings["callbacks"] or ()
        listed = given if isinstance(given, list | tuple) else [given]
        named = given if isinstance(given, Mapping) else dict(enumerate(listed))
        changed["callbacks"] = tuple(
            as_target(callback, f"callbacks.{name}")
            for name, callback in named.items()
            if callback is not None
        )
    return changed


def with_activation_target(options: Mapping[str, Any]) -> dict[str, Any]:
    """A saved model imports its activation by name, so one that has no name is refused."""
    choice = options.get("activation", "")
    if isinstance(choice, str | Target):
        return dict(options)
    target = as_target(choice, "the activation")
    if "<" in target.name or imported(target.name) is not target.given:
        raise OvnniError(
            "An activation is a class or a function at the top of a module, or a partial of one "
            f"with plain keywords, and not {choice!r}."
        )
    return {**options, "activation": target}


@dataclass(frozen=True)
class Adaptation:
    """How a pretrained trunk trains on the known classes, before any head does."""

    layers: int = 10
    """The number of layers that train, counted from the last."""
    steps: int = 200
    """The target number of steps, rounded to whole epochs, of which there is at least one."""
    max_epochs: int = 14
    batch_size: int = 16
    learning_rate: float = 1e-4
    """Of the last layer."""
    layer_decay: float = 0.85
    retention: float = 1
    """The weight of keeping the pretrained features recoverable."""
    augmentation: Augmentation = Augmentation(jitter=0.2, zoom=0.3, rotate=10)
    min_held_back: int = field(default=30, compare=False)
    """With fewer images held back for the threshold, the trunk stays frozen. Three related images
    count as one."""

    def __post_init__(self) -> None:
        for name in ("layers", "steps", "max_epochs", "batch_size", "min_held_back"):
            check_number(f"trunk.adapt.{name}", getattr(self, name), minimum=1, whole=True)
        for name in ("learning_rate", "layer_decay", "retention"):
            check_number(f"trunk.adapt.{name}", getattr(self, name))


@dataclass(frozen=True)
class Objective:
    kind: str
    """`all_vs_all`, `one_vs_all`, `confidence` (ConfidNet), `regression`, `adaptation` or
    `frozen`."""
    classes: tuple[int, ...] = ()
    """One-vs-all: the positive class of each output."""
    unlabelled_negative: bool = False
    """The ablation in which void and held-out pixels are negatives."""


@dataclass(frozen=True, eq=False)
class Member:
    """The key covers every field but the name and those that merely follow from the others."""

    name: str = field(compare=False)
    blueprint: Blueprint
    structure: str
    """A digest of the built network, and of its source if it is the user's."""
    objective: Objective
    init: Init = field(default_factory=Init)
    recipe: Recipe = field(default_factory=Recipe)
    data: str = ""
    """A digest of the training inputs and labels."""
    seed: int = 0
    """Sets the batch order and augmentation, which the members of a run share."""
    index: int = 0
    """With the seed and the objective, sets the initial weights and dropout."""
    replicas: int = 1
    """The devices that each batch is split over, which BatchNorm and dropout notice."""
    trunk: "Member | None" = None
    """The member whose features are this one's inputs."""
    parent: "Member | None" = None
    """The classifier that a ConfidNet judges, or else the member that this one starts from."""
    adaptation: Adaptation | None = None
    feature_shape: tuple[int, ...] = field(default=(), compare=False)
    early_width: int = field(default=0, compare=False)
    """The last so many of a trunk's features are from its early layers."""
    parameters: int = field(default=0, compare=False)
    flops: int = field(default=0, compare=False)
    """Roughly, of its whole training. For a frozen member, which has none, of one pass."""

    @cached_property
    def description(self) -> dict[str, Any]:
        return _settings(self)

    @cached_property
    def key(self) -> str:
        return digest(STORE_FORMAT, self.description)

    @property
    def users_code(self) -> list[Any]:
        """The classes, functions and objects of the user's that its training runs."""
        targets = self.recipe.targets
        return [*self.blueprint.architecture.users_code, *(target.given for target in targets)]

    @property
    def allows_packing(self) -> bool:
        return self.recipe.allows_packing and not self.users_code

    @property
    def epochs(self) -> int:
        assert self.recipe.epochs, "Setup turns steps into epochs."
        return self.recipe.epochs

    @property
    def stream(self) -> tuple[object, ...]:
        """Names this member's own random stream."""
        return (self.seed, self.objective.kind, self.objective.classes, self.index)

    @property
    def needs(self) -> list["Member"]:
        return [member for member in (self.trunk, self.parent) if member]

    @property
    def generation(self) -> int:
        return max((member.generation + 1 for member in self.needs), default=0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Member) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def with_ancestors(members: Iterable[Member]) -> list[Member]:
    """Each member once, after those that it needs."""
    return list(
        dict.fromkeys(
            each for member in members for each in [*with_ancestors(member.needs), member]
        )
    )


def _settings(value: Any) -> dict[str, Any]:
    # Fields that are off stay out, so that a new option leaves existing keys as they are.
    names = [each.name for each in fields(value) if each.compare]
    return {name: plain(getattr(value, name)) for name in names if getattr(value, name)}


def plain(value: Any) -> Any:
    """As JSON, in the one form that keys use."""
    if isinstance(value, Member):
        return value.key
    if is_dataclass(value):
        return _settings(value)
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
