"""The contract of a scoring rule, and arithmetic in log space.

A float32 softmax is exactly 1 from a logit gap of 17 on. Log-odds keep such inputs apart.
"""

import inspect
from collections.abc import Iterable
from functools import reduce
from math import log
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovnni.core.errors import OvnniError
from ovnni.core.prediction import Scores
from ovnni.networks.network import Network

RULES: dict[str, Any] = {}
"""The classes that saved models name, each with a `from_saved`."""


class Rule(nn.Module):
    """Normalised images (B, C, H, W) -> `Scores`. No image's scores depend on the rest of a batch.

    To be saved, a rule keeps each argument of `__init__` as an attribute of the same name. They may
    be networks, rules, lists of those, tensors, numbers or strings.
    """

    is_softmax = False
    """The scores sum to 1, and the confidence is the largest."""
    needs_confidence_map = False
    """The certainty is no log-odds of being right, so calibration maps it to one."""
    why_not_exportable = ""

    @property
    def reads_pixels(self) -> bool:
        """Whether it does more with its inputs than hand them to its networks."""
        return not type(self).__module__.startswith("ovnni.")

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        """Rules from outside ovnni have no `saved_as`, and are saved under their import path."""
        super().__init_subclass__()
        if saved_as:
            RULES[saved_as] = cls

    @classmethod
    def from_saved(cls, **arguments: Any) -> "Rule":
        return cls(**arguments)

    def to_saved(self) -> tuple[type, dict[str, Any]]:
        """The class whose `from_saved` makes this rule again, and the arguments for that."""
        names = inspect.signature(type(self)).parameters
        if missing := [name for name in names if not hasattr(self, name)]:
            raise OvnniError(
                f"To be saved, {type(self).__name__} must keep its argument '{missing[0]}' as an "
                "attribute of that name."
            )
        return type(self), {name: getattr(self, name) for name in names}

    @property
    def training_embeddings(self) -> Tensor | None:
        """(N, D), if it holds any, with every class among the first."""
        return None

    def take_scale_of(self, final: "Rule") -> None:
        """Called on a fold's rule, whose scores have to stand for those of the `final` one."""

    def with_class_levels(self, scores: Scores, labels: Tensor) -> "Rule":
        """It may lift the certainty of classes that a threshold would mostly reject."""
        return self

    def forward(self, inputs: Tensor) -> Scores:
        raise NotImplementedError

    def finite_scores(self, inputs: Tensor, method: str) -> Scores:
        """Names the member that is to blame for a NaN."""
        scores = self(inputs)
        if not (scores.certainty.sum() + scores.log_scores.amax()).isfinite():
            networks = [module for module in self.modules() if isinstance(module, Network)]
            culprit = next((n.name for n in networks if not n(inputs).isfinite().all()), None)
            cause = f"the member '{culprit}' gives NaN or infinity" if culprit else "they overflow"
            raise OvnniError(f"The scores of {method} are not finite: {cause}.")
        return scores

    def confidence(self, certainty: Tensor) -> Tensor:
        return certainty.sigmoid()


# torch's own logsigmoid and logaddexp become formulas that overflow when exported to ONNX.


def log_sigmoid(logits: Tensor) -> Tensor:
    return -F.softplus(-logits)


def log_add(first: Tensor, second: Tensor) -> Tensor:
    return torch.maximum(first, second) + F.softplus(-(first - second).abs())


def top_and_rest(log_probabilities: Tensor, top: Tensor) -> tuple[Tensor, Tensor]:
    """log p and log(1 - p) of the classes `top` (B, 1, ...), both (B, ...)."""
    classes = torch.arange(log_probabilities.shape[1], device=top.device)
    is_top = classes.view(-1, *[1] * (top.ndim - 2)) == top
    rest = log_probabilities.masked_fill(is_top, -1e30).logsumexp(1)
    return log_probabilities.gather(1, top)[:, 0], rest


def argmax_classes(log_scores: Tensor) -> Tensor:
    """(B, K, ...) -> (B, 1, ...). On a CPU, `max` is several times as fast as `argmax` here."""
    return log_scores.max(1, keepdim=True).indices


def softmax_scores(log_probabilities: Tensor) -> Scores:
    top, rest = top_and_rest(log_probabilities, argmax_classes(log_probabilities))
    return Scores(log_probabilities, top - rest)


def log_mean_softmax(all_logits: Iterable[Tensor], count: int) -> Tensor:
    """The log of the mean probabilities, holding one member's logits at a time."""
    return reduce(log_add, (logits.log_softmax(1) for logits in all_logits)) - log(count)
