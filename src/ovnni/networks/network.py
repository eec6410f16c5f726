"""A network that knows how it was built, and a memo that shares its passes within a batch."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from torch import Tensor, nn

from ovnni.errors import OvnniError
from ovnni.member import Blueprint


@dataclass
class Memo:
    """Holds for one input tensor, by identity, so that ODIN's moved copy goes around it."""

    inputs: Tensor | None
    shared: Collection["Network"] = ()
    """The networks whose logits are worth their memory."""
    features: dict["Network", Tensor] = field(default_factory=dict)
    logits: dict["Network", Tensor] = field(default_factory=dict)


_active: ContextVar[Memo | None] = ContextVar("memo", default=None)


@contextmanager
def remembering(memo: Memo) -> Iterator[None]:
    token = _active.set(memo)
    try:
        yield
    finally:
        _active.reset(token)


def _memo_for(inputs: Tensor) -> Memo:
    memo = _active.get()
    return memo if memo and memo.inputs is inputs else Memo(None)


class Network(nn.Module):
    def __init__(
        self, name: str, blueprint: Blueprint, body: nn.Module, trunk: "Network | None" = None
    ) -> None:
        super().__init__()
        self.name = name
        self.blueprint = blueprint
        self.body = body
        self.trunk = trunk

    def body_inputs(self, inputs: Tensor) -> Tensor:
        return self.trunk.features(inputs) if self.trunk else inputs

    def forward(self, inputs: Tensor) -> Tensor:
        """Normalised images (B, C, H, W) -> logits (B, K, ...)."""
        memo = _memo_for(inputs)
        if self in memo.logits:
            return memo.logits[self]
        logits = self.body(self.body_inputs(inputs))
        if self in memo.shared:
            memo.logits[self] = logits
        return logits

    def features(self, inputs: Tensor) -> Tensor:
        """(B, D, ...): an encoder's output, or what goes into a classifier's last layer."""
        memo = _memo_for(inputs)
        if self not in memo.features:
            if self.blueprint.outputs:
                both = logits_and_features(self.body, self.body_inputs(inputs))
                memo.logits[self], memo.features[self] = both
            else:
                memo.features[self] = self.body(inputs)
        return memo.features[self]


def logits_and_features(body: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Watches which weighted layer runs last, so that any module works, the user's included."""
    latest: list[Tensor] = []

    def watch(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        latest[:] = [arguments[0].movedim(-1, 1) if isinstance(layer, nn.Linear) else arguments[0]]

    with ExitStack() as hooks:
        for layer in body.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                hooks.enter_context(layer.register_forward_pre_hook(watch))
        logits = body(inputs)
    if not latest:
        raise OvnniError("The network has no linear or convolutional layer to take features from.")
    features = latest[0]
    if logits.ndim == 2 and features.ndim > 2:  # A classifier that pools after its last layer.
        features = features.flatten(2).mean(2)
    elif features.ndim < logits.ndim:  # A head that ran on a row for each position.
        features = features.reshape(-1, *logits.shape[2:], features.shape[1]).movedim(-1, 1)
    return logits, features
