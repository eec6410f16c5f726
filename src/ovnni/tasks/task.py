"""The contract of a task. All of it is plain NumPy, so that a model needs no torch for its answers.

A record is a row of what evaluation keeps for each image, as `evaluation/records.py` describes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ovnni.core.prediction_sets import PredictionSets
from ovnni.core.preprocessing import Preprocessing
from ovnni.tasks.answers import ScoredImage

PREDICTION_COLUMNS = ["file", "label", "confidence", "unknown"]


class Selection(NamedTuple):
    """The images of one gallery."""

    title: str
    caption: str
    rows: np.ndarray
    """Indices into the records, the most telling first."""
    describe: Callable[[int], str]


class Destination(NamedTuple):
    """Where `predict` writes, and what the files need besides the answers."""

    folder: Path
    names: Mapping[Path, Path]
    """For each image, a relative name for its maps that no other image has."""
    classes: Sequence[str]
    preprocessing: Preprocessing
    sets: PredictionSets | None


@dataclass
class Tally:
    """What the answers came to."""

    images: int = 0
    unknown: float = 0
    """Images, or the sum of their unknown shares."""
    by_class: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    left_out: list[str] = field(default_factory=list)
    """Why, for each image whose files could not be written."""


def known_line(classes: Sequence[str], most: int = 10) -> list[str]:
    ending = ", ..." if len(classes) > most else "."
    return [f"Known: {', '.join(classes[:most])}{ending}"] if classes else []


@dataclass(frozen=True)
class Task:
    name: ClassVar[str]
    """In model.json and run.json."""
    has_masks: ClassVar[bool]
    unit: ClassVar[str]
    """What has a label, in the plural."""
    class_metric: ClassVar[str]
    class_metric_title: ClassVar[str]
    promise: ClassVar[str]
    """What can be said of the share that a threshold keeps."""
    fewest_test_images: ClassVar[int]
    """A class that is in fewer is unmeasured."""
    gallery_size: ClassVar[int]
    neighbours_shown: ClassVar[int]
    neighbours_searched: ClassVar[int]
    max_held_out_in_turn: ClassVar[int]

    def answer(
        self, image: ScoredImage, classes: Sequence[str], threshold: float, typical: float | None
    ) -> Any:
        """`typical` is the median certainty of known data, if the model holds it."""
        raise NotImplementedError

    def write_predictions(self, answers: Iterable[tuple[Path, Any]], out: Destination) -> Tally:
        raise NotImplementedError

    def summarise(self, tally: Tally) -> list[str]:
        raise NotImplementedError

    def fewest_calibration_images(self, keep: float) -> int:
        raise NotImplementedError

    def table_row(self, record: Any, classes: Sequence[str]) -> dict[str, Any]:
        """Its columns in images.csv."""
        raise NotImplementedError

    def galleries(
        self, records: np.ndarray, classes: Sequence[str], truth_of: Callable[[Any], str]
    ) -> list[Selection]:
        raise NotImplementedError
