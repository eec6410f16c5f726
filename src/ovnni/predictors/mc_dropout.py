"""MC dropout (Gal and Ghahramani 2016)."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ovnni.errors import OvnniError
from ovnni.networks.network import Network
from ovnni.prediction import Scores
from ovnni.predictors.rule import Rule, log_mean_softmax, softmax_scores
from ovnni.seeds import seeded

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
        given = inspect.signature(function).bind(*args, **(kwargs or {})).arguments
        inputs, rate = given["input"], given.get("p", 0.5)
        self.calls += rate > 0
        shape = (
            inputs.shape[1:]
            if function is F.dropout
            else [inputs.shape[1], *[1] * (inputs.ndim - 2)]
        )
        return inputs * F.dropout(torch.ones(1, *shape), rate).to(inputs)


class McDropout(Rule):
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
            with seeded("mc_dropout", self.seed, sample), SharedDropout() as dropout:
                logits = self.network.body(inputs)
            if not dropout.calls:
                raise OvnniError(
                    "mc_dropout needs a network with dropout, and this one applies none."
                )
            yield logits
