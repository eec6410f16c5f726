"""MC dropout (Gal and Ghahramani 2016)."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ovnni.core.errors import OvnniError
from ovnni.core.member import Member
from ovnni.core.prediction import Scores
from ovnni.core.seeds import seeded
from ovnni.methods import Method, Reader, Rule, Setup, register
from ovnni.methods.rule import log_mean_softmax, softmax_scores
from ovnni.networks.factory import build, with_defaults
from ovnni.networks.last_layer import ONE_PASS_AT_A_TIME, logits_of
from ovnni.networks.network import Network

DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)


class SharedDropout(TorchFunctionMode):
    """Switches on every dropout call, a module's or a bare `F.dropout`, while BatchNorm stays in
    evaluation mode. All images get the same mask, so a score does not depend on its batch."""

    calls = 0

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in DROPOUTS:
            return function(*args, **(kwargs or {}))
        bound = inspect.signature(function).bind(*args, **(kwargs or {})).arguments
        inputs, rate = bound["input"], bound.get("p", 0.5)
        if rate > 0:
            self.calls += 1
        by_channel = [inputs.shape[1], *[1] * (inputs.ndim - 2)]
        shape = inputs.shape[1:] if function is F.dropout else by_channel
        return inputs * F.dropout(torch.ones(1, *shape), rate).to(inputs)


class McDropoutRule(Rule, saved_as="mc_dropout"):
    is_softmax = True
    why_not_exportable = "its dropout masks come from torch's seeded generator, which ONNX lacks"

    def __init__(self, network: Network, samples: int, seed: int) -> None:
        super().__init__()
        self.network, self.samples, self.seed = network, samples, seed

    def forward(self, inputs: Tensor) -> Scores:
        return softmax_scores(log_mean_softmax(self._sampled_logits(inputs), self.samples))

    def _sampled_logits(self, inputs: Tensor) -> Iterator[Tensor]:
        inputs = self.network.body_inputs(inputs)
        for sample in range(self.samples):
            with (
                ONE_PASS_AT_A_TIME,
                seeded("mc_dropout", self.seed, sample),
                SharedDropout() as dropout,
            ):
                logits = logits_of(self.network.body(inputs))
            if not dropout.calls:
                raise OvnniError(
                    "mc_dropout needs a network with dropout, and this one applies none."
                )
            yield logits


@register("mc_dropout")
@dataclass(frozen=True, kw_only=True)
class McDropout(Method):
    """On the all-vs-all member if that has dropout, and on a network of its own if not."""

    samples: int | None = None
    """N + 1 by default."""
    rate: float = 0.2
    """For an architecture whose `dropout` option is 0."""

    def members(self, setup: Setup) -> list[Member]:
        setup = self.adjusted(setup)
        if setup.architecture and with_defaults(setup.architecture).options.get("dropout") == 0:
            setup = setup.changed({"dropout": self.rate})
        member = setup.all_vs_all()
        with seeded(), torch.no_grad():  # A network without dropout fails now, not once trained.
            trial = Network(member.name, member.blueprint, build(member.blueprint)).eval()
            McDropoutRule(trial, 1, 0)(torch.zeros(1, *member.blueprint.input_shape))
        return [member]

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        return McDropoutRule(networks[0], self.samples or setup.classes + 1, setup.seed)
