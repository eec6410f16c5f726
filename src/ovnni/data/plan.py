"""Every image's role in a run. No image or group has two, and a plan asserts that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import torch
from torch import Tensor

from ovnni.core.digests import digest
from ovnni.core.labels import is_known
from ovnni.core.preprocessing import Preprocessing
from ovnni.data.checks.census import Census
from ovnni.data.corpus import DataSettings, Policy
from ovnni.data.samples import Samples, joins_datasets
from ovnni.data.split import Split
from ovnni.tasks.classify import CLASSIFY
from ovnni.tasks.segment import SEGMENT
from ovnni.tasks.task import Task

HELD_OUT = "held_out"


def assert_disjoint(roles: Mapping[str, Split]) -> None:
    """Every image has a group. Those in memory go by that alone, since a published data set may
    hold one picture twice."""
    members = {
        role: {
            *(() if split.groups is None else split.groups.tolist()),
            *(() if split.is_in_memory else split.identities),
        }
        for role, split in roles.items()
    }
    for first, second in combinations(members, 2):
        if shared := members[first] & members[second]:
            raise AssertionError(f"{first} and {second} share {len(shared)} images or groups.")


@dataclass(frozen=True)
class ScoredSets:
    """What predictors are evaluated on."""

    test: Split
    outliers: Mapping[str, Split] = field(default_factory=dict)
    has_held_out: bool = False
    """The test split has outlier labels, which form the set `held_out`."""

    @property
    def splits(self) -> dict[str, Split]:
        """Each under the name of the outliers in it."""
        return {HELD_OUT: self.test, **self.outliers}

    @property
    def outlier_sets(self) -> list[str]:
        return list(self.splits if self.has_held_out else self.outliers)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that one fit of a method may see."""

    name: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    train: Split
    validation: Split
    """For learning curves and callbacks, temperatures and confidence maps."""
    unlabelled_is_negative: bool = False
    is_points: bool = False

    def __post_init__(self) -> None:
        assert_disjoint({"train": self.train, "validation": self.validation})

    @property
    def has_masks(self) -> bool:
        return self.train.has_masks

    @cached_property
    def digest(self) -> str:
        """Covers all that a loss sees."""
        size = None if self.is_points else self.preprocessing.size
        parts = [self.train.digest(size), self.preprocessing.for_keys]
        if isinstance(self.train.images, Samples) and joins_datasets(self.train.images):
            parts.append("joined datasets")  # 0.2.0 trained these on the wrong features.
        return digest(*parts)

    @cached_property
    def digest_with_validation(self) -> str:
        """For members with callbacks, which can act on the validation loss."""
        return digest(self.digest, self.validation.digest(self.preprocessing.size))

    @cached_property
    def class_counts(self) -> Tensor:
        """(K,): the known training images or pixels of each class."""
        counts = torch.zeros(len(self.classes), dtype=torch.int64)
        for indices in torch.arange(len(self.train)).split(16 if self.has_masks else 2**20):
            labels = self.train.read_labels(indices, self.preprocessing.size)
            counts += labels[is_known(labels)].long().bincount(minlength=len(counts))
        return counts


@dataclass(frozen=True, kw_only=True, eq=False)
class DataPlan:
    name: str
    classes: tuple[str, ...]
    """The known ones. Labels index them."""
    preprocessing: Preprocessing
    """For training. A model keeps a copy, and is evaluated with that."""
    train: Split
    validation: Split
    calibration: Split
    """For the threshold. `splits.folds` says how a method uses these three."""
    test: Split
    """Its outlier labels form the set `held_out`."""
    outliers: Mapping[str, Split] = field(default_factory=dict)
    has_held_out: bool = False
    outlier_families: Mapping[str, Sequence[str]] = field(default_factory=dict)
    settings: DataSettings = field(default_factory=DataSettings)
    policy: Policy = field(default_factory=Policy)
    notes: Sequence[str] = ()
    census: Census | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    is_points: bool = False
    """The inputs are a toy problem's points, which have no size."""

    def __post_init__(self) -> None:
        assert_disjoint(self.splits)
        for name, outliers in self.outliers.items():
            for role in ("train", "validation", "calibration"):
                assert_disjoint({role: self.splits[role], name: outliers})

    @classmethod
    def for_testing(cls, test: Split, **details: Any) -> Self:
        nothing = test.emptied()
        return cls(train=nothing, validation=nothing, calibration=nothing, test=test, **details)

    @property
    def splits(self) -> dict[str, Split]:
        return {
            role: getattr(self, role) for role in ("train", "validation", "calibration", "test")
        }

    @property
    def held_back(self) -> Split:
        return Split.joined([self.validation, self.calibration])

    @property
    def task(self) -> Task:
        return SEGMENT if self.train.has_masks else CLASSIFY

    @property
    def scored(self) -> ScoredSets:
        return ScoredSets(self.test, self.outliers, self.has_held_out)

    @property
    def outlier_sets(self) -> list[str]:
        return self.scored.outlier_sets

    @cached_property
    def training(self) -> TrainingData:
        """With each split in its own role."""
        return TrainingData(
            self.name,
            self.classes,
            self.preprocessing,
            self.train,
            self.validation,
            self.settings.unlabelled == "negative",
            self.is_points,
        )

    @property
    def digest(self) -> str:
        """Of what is trained on and what is scored."""
        size = None if self.is_points else self.preprocessing.size
        scored = [split.digest(size) for split in self.scored.splits.values()]
        return digest(self.training.digest, scored)
