"""Post-hoc detectors: a formula on one network's outputs, for images and pixels alike."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from torch import Tensor

from ovnni.core.prediction import Scores, as_rows, resize_maps
from ovnni.methods.method import Method
from ovnni.methods.reader import FeatureKind, Reader, Rows
from ovnni.methods.rule import RULES, Rule
from ovnni.methods.setup import Setup
from ovnni.networks.network import Network

Fitted = dict[str, Tensor | float]


class Detector(Method):
    """The label is the all-vs-all network's. A subclass says how certain that is."""

    reads_validation = False
    reads: ClassVar[Literal["features", "embedding", "logits"]] = "features"
    """What `features` are: the last layer's input; for "embedding" the trunk's output, where there
    is a trunk; and for "logits" nothing, which keeps pixels on the logits' finer grid."""
    saved_as: ClassVar[str | None] = None
    """The name in saved models, if that is not the registered one."""

    certainty: ClassVar[Callable[..., Tensor]]
    """A static method: logits (N, K), features (N, D) and all that `fit` returned, by name -> (N,).
    Higher is more known. Each row's value depends on that row alone."""

    def fit(self, train: Rows) -> Fitted:
        """All that `certainty` needs, and all that is saved."""
        return {}

    def rule(self, networks: list[Network], setup: Setup, reader: Reader) -> Rule:
        (network,) = networks
        if type(self).fit is Detector.fit:  # It has no use for a pass over the training data.
            return self.from_saved(network)
        kind: FeatureKind = "embedding" if self.reads == "embedding" else "features"
        return self.from_saved(network, **self.fit(reader.rows(network, kind)))

    @classmethod
    def from_saved(cls, network: Network, **fitted: Tensor | float) -> Rule:
        return DetectorRule(cls, network, fitted)

    @classmethod
    def on_registered(cls, name: str) -> None:
        RULES[vars(cls).get("saved_as") or name] = cls


class DetectorRule(Rule):
    needs_confidence_map = True

    def __init__(
        self, detector: type[Detector], network: Network, fitted: Mapping[str, Tensor | float]
    ) -> None:
        super().__init__()
        self.detector, self.network, self.fitted_names = detector, network, list(fitted)
        for name, value in fitted.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    @property
    def fitted(self) -> Fitted:
        return {name: getattr(self, name) for name in self.fitted_names}

    def to_saved(self) -> tuple[type, dict[str, Any]]:
        return self.detector, {"network": self.network, **self.fitted}

    def forward(self, inputs: Tensor) -> Scores:
        outputs = self.network.outputs(inputs)
        logits = outputs.logits
        if self.detector.reads == "logits":
            rows = as_rows(logits)
            certainty = self.detector.certainty(rows, rows[:, :0], **self.fitted)
            return Scores(logits.log_softmax(1), certainty.reshape(-1, *logits.shape[2:]))
        features = getattr(outputs, self.detector.reads)
        grid = features.shape[2:]
        certainty = self.detector.certainty(
            as_rows(resize_maps(logits, grid)), as_rows(features), **self.fitted
        )
        maps = resize_maps(certainty.reshape(-1, 1, *grid), logits.shape[2:])
        return Scores(logits.log_softmax(1), maps[:, 0])
