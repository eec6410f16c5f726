"""What a loader finds, and the settings that turn it into a run's data plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ovnni.core.errors import OvnniError, check_choice, check_like_defaults, check_number
from ovnni.core.preprocessing import PIXEL_SCALES
from ovnni.data.checks.files import Findings
from ovnni.data.split import Split


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How a data set is treated. By default as a published one, which never changes."""

    splits_by_name: bool = False
    """An image keeps its split while others come and go. Otherwise the shares are exact."""
    groups_related_images: bool = False
    finds_near_copies: bool = False
    reduces_jpegs: bool = False
    """Large JPEG files are decoded at a fraction of their size."""
    pools_held_back: bool = False
    """Images are scarce, so the validation and calibration images serve both ends."""
    is_reviewed: bool = False
    """The report opens with a verdict, and shows mistakes and doubtful labels."""

    @classmethod
    def for_own_data(cls, finds_near_copies: bool = True) -> Self:
        return cls(
            splits_by_name=True,
            groups_related_images=True,
            finds_near_copies=finds_near_copies,
            reduces_jpegs=True,
            pools_held_back=True,
            is_reviewed=True,
        )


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
    policy: Policy = Policy()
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
    """For tuning: leave the test images unread, and score a split drawn from the others."""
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
