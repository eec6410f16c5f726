"""A network that knows how it was built, and a memo that shares its passes within a batch."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor, nn

from ovnni.core.member import Blueprint
from ovnni.networks.last_layer import last_layer_of, logits_and_features


class Outputs(NamedTuple):
    """All that one pass gives. For pixels, each may have a grid of its own."""

    logits: Tensor
    """(B, K, ...). An encoder has no classes, so its K is 0."""
    features: Tensor
    """(B, D, ...): what goes into a classifier's last layer, or an encoder's output."""
    embedding: Tensor
    """(B, E, ...): the trunk's features if there is a trunk, and else `features`."""
    early: Tensor
    """(B, F, ...): those of the trunk's early layers. F is 0 unless the trunk gives them."""

    @classmethod
    def of_encoder(cls, features: Tensor) -> "Outputs":
        return cls(features[:, :0], features, features, features[:, :0])


@dataclass
class Memo:
    """Holds for one input tensor, by identity, so that ODIN's moved copy goes around it."""

    inputs: Tensor
    shared: Collection["Network"] = ()
    """The networks whose outputs are worth their memory."""
    outputs: dict["Network", Outputs] = field(default_factory=dict)


_active: ContextVar[Memo | None] = ContextVar("memo", default=None)


@contextmanager
def remembering(memo: Memo) -> Iterator[None]:
    token = _active.set(memo)
    try:
        yield
    finally:
        _active.reset(token)


class Network(nn.Module):
    def __init__(
        self, name: str, blueprint: Blueprint, body: nn.Module, trunk: "Network | None" = None
    ) -> None:
        super().__init__()
        self.name = name
        self.blueprint = blueprint
        self.body = body
        self.trunk = trunk

    @property
    def is_encoder(self) -> bool:
        return self.blueprint.outputs == 0

    def forward(self, inputs: Tensor) -> Tensor:
        """Normalised images (B, C, H, W) -> logits (B, K, ...)."""
        return self.outputs(inputs).logits

    def outputs(self, inputs: Tensor) -> Outputs:
        memo = _active.get()
        if memo is None or memo.inputs is not inputs:
            return self.body_outputs(self.body_inputs(inputs))
        if self in memo.outputs:
            return memo.outputs[self]
        outputs = self.body_outputs(self.body_inputs(inputs))
        if self in memo.shared:
            memo.outputs[self] = outputs
        return outputs

    def body_inputs(self, inputs: Tensor) -> Tensor:
        return self.trunk.outputs(inputs).features if self.trunk else inputs

    def last_layer(self) -> tuple[Tensor, Tensor]:
        """The weight (K, D) and bias (K,) that turn `features` into `logits`."""
        like = next(self.body.parameters())
        return last_layer_of(self.body, like.new_zeros(1, *self.blueprint.input_shape))

    def body_outputs(self, body_inputs: Tensor) -> Outputs:
        if self.is_encoder:
            return Outputs.of_encoder(self.body(body_inputs))
        logits, features = logits_and_features(self.body, body_inputs)
        if not self.trunk:
            return Outputs(logits, features, features, features[:, :0])
        width = body_inputs.shape[1] - getattr(self.trunk.body, "early_width", 0)
        return Outputs(logits, features, body_inputs[:, :width], body_inputs[:, width:])


def network_uses(modules: Iterable[nn.Module]) -> Counter[Network]:
    """How often each network occurs within the modules, trunks included."""
    return Counter(
        part
        for module in modules
        for _, part in module.named_modules(remove_duplicate=False)
        if isinstance(part, Network)
    )


def member_logits(rule: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """By name, of each network in it that scores classes: not a trunk, nor ConfidNet's head."""
    return {
        network.name: network(inputs)
        for network in network_uses([rule])
        if network.blueprint.architecture.name not in ("encoder", "confidence_head")
    }


def shared_networks(modules: Iterable[nn.Module]) -> set[Network]:
    return {network for network, uses in network_uses(modules).items() if uses > 1}
