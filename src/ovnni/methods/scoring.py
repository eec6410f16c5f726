"""Rules' scores on known images that they were not fitted on."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.core.prediction import Scores, resize_maps
from ovnni.core.preprocessing import Preprocessing
from ovnni.data.split import Split
from ovnni.features.runner import Runner
from ovnni.features.sampling import Maps, sample_rows
from ovnni.methods.rule import Rule

MAX_ROWS = 100_000


class HeldBackScores(NamedTuple):
    """A row for each image, or for each of a sample of the pixels."""

    scores: Scores
    labels: Tensor
    groups: Tensor
    """The group of each row's image."""

    def where(self, is_kept: np.ndarray) -> Self:
        scores = Scores(*(column[is_kept] for column in self.scores))
        return type(self)(scores, self.labels[is_kept], self.groups[is_kept])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        scores, labels, groups = zip(*parts, strict=True)
        columns = zip(*scores, strict=True)
        return cls(Scores(*map(torch.cat, columns)), torch.cat(labels), torch.cat(groups))


def score_rules(
    rules: Mapping[str, Rule],
    split: Split,
    preprocessing: Preprocessing,
    runner: Runner,
    *,
    at_input_size: bool = False,
) -> dict[str, HeldBackScores]:
    """From one pass. Maps stay on each rule's own grid, unless they are wanted `at_input_size`, as
    a threshold meets them."""
    if not rules:
        return {}

    def scores(name: str, inputs: Tensor) -> Maps:
        log_scores, certainty = rules[name].finite_scores(inputs, name)
        size = inputs.shape[2:] if at_input_size else certainty.shape[1:]
        return resize_maps(log_scores, size), resize_maps(certainty[:, None], size)[:, 0]

    if not len(split):
        raise OvnniError(
            f"{next(iter(rules))} needs validation images, and there are none. A validation split "
            "has to hold two groups or more, since half of it sets the threshold."
        )
    computations = {name: partial(scores, name) for name in rules}
    sampled = sample_rows(runner, split, preprocessing, computations, rules.values(), MAX_ROWS)
    if not all(len(rows.labels) for rows in sampled.values()):
        raise OvnniError("The held-back images have no known label to calibrate on.")
    return {
        name: HeldBackScores(Scores(*rows.values), rows.labels, split.group_numbers[rows.images])
        for name, rows in sampled.items()
    }
