"""The contract of a method, and the names that methods go by."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar

from ovnni.core.errors import OvnniError
from ovnni.core.member import Architecture, Member, with_activation_target, with_recipe_targets
from ovnni.methods.reader import Reader
from ovnni.methods.rule import Rule
from ovnni.methods.setup import Setup
from ovnni.networks.factory import is_imported
from ovnni.networks.network import Network


@dataclass(frozen=True, kw_only=True)
class Method:
    """Declares the members that it needs, and builds a rule from them once they are trained.
    As it stands, `members` asks for the all-vs-all network that most methods share."""

    architecture: Mapping[str, Any] = field(default_factory=dict)
    """Options of the architecture that differ for this method's members."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """Settings of the recipe that differ for this method's members."""
    is_for_pixels: ClassVar[bool] = True
    """Whether it also works on masks."""
    needs_last_layer: ClassVar[bool] = False
    needs_non_negative_features: ClassVar[bool] = False
    """An all-vs-all network that lacks what it needs is refused before anything trains."""
    reads_validation: ClassVar[bool] = True
    """Whether `rule` may learn from the validation images, which then cannot set its threshold. A
    class with a `rule` of its own is taken to, unless it says otherwise."""
    saves_graphs: ClassVar[bool] = False
    """Its model gets graphs for `predict`, as the recommended one does."""

    def __init_subclass__(cls) -> None:
        if "rule" in vars(cls) and "reads_validation" not in vars(cls):
            cls.reads_validation = True

    @property
    def registered_name(self) -> str:
        """For messages. A method from outside goes by its class."""
        names = (name for name, method in METHODS.items() if type(method) is type(self))
        return next(names, type(self).__name__)

    def with_targets(self, base: Architecture | None) -> Self:
        """A copy in which the user's code has been looked at, once for the whole run. The options
        of a network of the user's are its own affair."""
        method = copy(self)
        vars(method)["recipe"] = with_recipe_targets(self.recipe)
        if base and not is_imported(base):
            vars(method)["architecture"] = with_activation_target(self.architecture)
        return method

    def adjusted(self, setup: Setup) -> Setup:
        """With this method's `architecture` and `recipe`."""
        return setup.changed(self.architecture, self.recipe)

    def members(self, setup: Setup) -> list[Member]:
        member = self.adjusted(setup).all_vs_all()
        surveyed, name = setup.survey(member.blueprint), self.registered_name
        if self.needs_last_layer and not surveyed.has_last_layer:
            raise OvnniError(f"{name} needs a network whose last weighted layer gives the logits.")
        if self.needs_non_negative_features and surveyed.has_negative_features:
            raise OvnniError(
                f"{name} needs features that are never negative, as after a ReLU, and this "
                "network's last are. Leave it out, or use a head on the network as a trunk."
            )
        return [member]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        """`networks` are the trained `members`."""
        raise NotImplementedError

    @classmethod
    def on_registered(cls, name: str) -> None:
        pass


METHODS: dict[str, Method] = {}
"""By the names that users type. A method's config changes the settings of its entry here."""
MethodClass = TypeVar("MethodClass", bound=type[Method])


def register(name: str, **settings: Any) -> Callable[[MethodClass], MethodClass]:
    """Enters the class, with these settings, in METHODS. It must fit on training data alone."""

    def entered(kind: MethodClass) -> MethodClass:
        METHODS[name] = kind(**settings)
        kind.reads_validation = False
        kind.on_registered(name)
        return kind

    return entered
