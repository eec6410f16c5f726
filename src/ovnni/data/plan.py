"""A loader finds a `Corpus`; a `DataSettings` turns it into the `DataPlan` that a run uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ovnni.core.digests import digest
from ovnni.core.errors import OvnniError, check_choice, check_like_defaults, check_number
from ovnni.core.labels import is_known
from ovnni.core.preprocessing import PIXEL_SCALES, Preprocessing
from ovnni.data.checks.files import Findings
from ovnni.data.split import Split

HELD_OUT = "held_out"


@dataclass
class Corpus:
    """A data set as it is stored. Labels index `classes`; splits that it lacks are None."""

    name: str
    classes: Sequence[str]
    train: Split
    validation: Split | None = None
    test: Split | None = None
    outliers: dict[str, Split] = field(default_factory=dict)
    has_outlier_labels: bool = False
    """The test split marks outliers by itself, as StreetHazards' does."""
    findings: Findings = field(default_factory=Findings)
    is_users: bool = False
    """It may change between runs and hold related images, unlike a public data set."""
    finds_near_copies: bool = True
    group_names: list[Mapping[Any, str]] = field(default_factory=list)
    """Each gives some images, by their source, the name of a group."""
    stored_as: Mapping[int, str] = field(default_factory=dict)
    """How masks hold each label."""
    doubts: Mapping[int, str] = field(default_factory=dict)
    """By label, a problem to raise if no mask has that class."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """How its labels were read, which models keep for reading more of the kind."""
    outlier_families: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Outlier sets whose metrics are also reported as a mean, under the family's name."""

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {role: split for role, split in named.items() if split is not None}


@dataclass(frozen=True)
class Census:
    """What a data set holds, with its held-out classes."""

    classes: Sequence[str]
    stored_as: Mapping[int, str]
    counts: Mapping[str, Sequence[int]]
    """By split, the images or pixels of outliers, of void, and then of each class."""
    group_sizes: Sequence[int]
    """Of the groups of two or more images, descending."""
    is_users: bool
    class_of: Mapping[Any, str]
    """By an image's source."""
    unused: Mapping[Any, str]
    """The sources that are in no split, each with the reason."""
    provenance: Mapping[str, Any]


@dataclass(frozen=True)
class DataSettings:
    """The settings that every data set has."""

    held_out: Sequence[str] = ()
    unlabelled: str = "ignore"
    size: Sequence[int] | int | None = None
    """The networks' input height and width. By default, the first training image's. One number is
    the side of a square, whose area the inputs get in the shape of the training images."""
    pixels: str = "signed"
    limit: int | None = None
    """Use about this many images of each split."""
    development: bool = False
    """Score on the validation images, for tuning, and leave the test images unread."""
    split_seed: int = 0

    def __post_init__(self) -> None:
        check_choice("dataset.unlabelled", self.unlabelled, ["ignore", "negative"])
        check_choice("dataset.pixels", self.pixels, PIXEL_SCALES)
        check_like_defaults("dataset", vars(self), {"development": False, "split_seed": 0})
        if self.limit is not None:
            check_number("dataset.limit", self.limit, minimum=4, whole=True)
        if isinstance(self.size, int):
            check_number("dataset.size", self.size, minimum=14, below=8001, whole=True)
        elif self.size is not None:
            if not isinstance(self.size, Sequence) or len(self.size) != 2:
                raise OvnniError(
                    f"dataset.size must be [height,width] or one number, not {self.size}."
                )
            for side in self.size:
                check_number("A side in dataset.size", side, minimum=1, below=8001, whole=True)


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


@dataclass(frozen=True)
class DataPlan:
    name: str
    classes: tuple[str, ...]
    """The known ones. Labels index them."""
    train: Split
    validation: Split
    """For learning curves, temperatures and confidence maps."""
    calibration: Split
    """For the threshold, and nothing else."""
    test: Split
    """Its outlier labels form the set `held_out`."""
    outliers: dict[str, Split]
    preprocessing: Preprocessing
    """For training. A predictor keeps a copy, and is evaluated with that."""
    settings: DataSettings = field(default_factory=DataSettings)
    has_held_out: bool = False
    notes: list[str] = field(default_factory=list)
    census: Census | None = None
    is_points: bool = False
    """The inputs are a toy problem's points, which have no size."""
    outlier_families: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def is_segmentation(self) -> bool:
        return self.train.has_masks

    @property
    def outlier_sets(self) -> list[str]:
        return self.scored.outlier_sets

    @property
    def scored(self) -> ScoredSets:
        return ScoredSets(self.test, self.outliers, self.has_held_out)

    def digest_of(self, split: Split) -> str:
        return split.digest(None if self.is_points else self.preprocessing.size)

    @cached_property
    def digest(self) -> str:
        """Covers all that training sees."""
        return digest(self.digest_of(self.train), self.preprocessing.for_keys)

    @cached_property
    def class_counts(self) -> Tensor:
        """(K,): the known training images or pixels of each class."""
        counts = torch.zeros(len(self.classes), dtype=torch.int64)
        for indices in torch.arange(len(self.train)).split(16 if self.is_segmentation else 2**20):
            labels = self.train.read_labels(indices, self.preprocessing.size)
            counts += labels[is_known(labels)].long().bincount(minlength=len(counts))
        return counts
