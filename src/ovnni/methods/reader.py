"""What a method may read while it is fitted: training and validation data, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import torch
from torch import Tensor

from ovnni.core.member import Member
from ovnni.core.prediction import resize_maps
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.seeds import generator
from ovnni.data.split import Split
from ovnni.features.runner import Runner
from ovnni.features.sampling import Maps, SampledRows, sample_outputs
from ovnni.methods.adjustments import fit_confidence_map
from ovnni.methods.rule import Rule
from ovnni.methods.scoring import score_rules
from ovnni.networks.network import Network, Outputs
from ovnni.store.members import Entry

TRAINING_ROWS = 60_000
FeatureKind = Literal["features", "embedding", "early"]


@dataclass(frozen=True)
class Rows:
    """A network's outputs on the CPU, with a row for each known training image or position."""

    logits: Tensor
    """(N, K)."""
    features: Tensor
    """(N, D)."""
    labels: Tensor
    """(N,)."""
    last_layer: Callable[[], tuple[Tensor, Tensor]]
    """Gives the network's last weight (K, D) and bias (K,)."""

    def at_most(self, count: int) -> Self:
        """A seeded sample."""
        drawn = torch.randperm(len(self.labels), generator=generator("sample"))[:count]
        kept = drawn.sort().values
        return replace(
            self, logits=self.logits[kept], features=self.features[kept], labels=self.labels[kept]
        )


@dataclass
class Reader:
    train: Split
    validation: Split
    preprocessing: Preprocessing
    runner: Runner
    _samples: dict[Network, SampledRows] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return self.runner.device

    def stored(self, member: Member) -> Entry:
        assert self.runner.store
        return self.runner.store.read(member)

    def rows(self, network: Network, kind: FeatureKind = "features") -> Rows:
        """The training data goes through each network once, however many methods ask."""

        def on_one_grid(outputs: Outputs) -> Maps:
            logits = resize_maps(outputs.logits, outputs.features.shape[2:])
            if network.trunk:
                return logits, outputs.features, outputs.embedding, outputs.early
            return logits, outputs.features

        def last_layer() -> tuple[Tensor, Tensor]:
            weight, bias = network.last_layer()
            return weight.cpu(), bias.cpu()

        if network not in self._samples:
            self._samples[network] = sample_outputs(
                self.runner, network, self.train, self.preprocessing, on_one_grid, TRAINING_ROWS
            )
        sample = self._samples[network]
        logits, features, *of_trunk = sample.values
        embedding, early = of_trunk or (features, features[:, :0])
        chosen = {"features": features, "embedding": embedding, "early": early}[kind]
        return Rows(logits, chosen, sample.labels, last_layer)


def with_confidence_map(rule: Rule, reader: Reader) -> Rule:
    """`rule` with its certainty mapped to the log-odds of being right, for use within a method.
    A rule that only has to end up that way can set `needs_confidence_map`, and share the pass."""
    rules = {"the rule": rule.to(reader.device).eval()}
    (scored,) = score_rules(rules, reader.validation, reader.preprocessing, reader.runner).values()
    return fit_confidence_map(rule, scored.scores, scored.labels)
