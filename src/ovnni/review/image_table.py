"""images.csv: every file with its split, group and truth, and the recommended model's answer."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ovnni.core.spreadsheet import csv_rows
from ovnni.data.images.listing import normalised_name
from ovnni.data.plan import HELD_OUT, DataPlan
from ovnni.data.split import Lazy, Split
from ovnni.metrics.outcomes import FIRST_OUTLIER_SET, RIGHT, WRONG
from ovnni.review.doubtful_labels import Doubts

COLUMNS = [
    *("file", "split", "group", "truth", "is_outlier", "label", "confidence", "certainty"),
    *("unknown", "correct", "label_doubt", "likelier_label"),
]


def write_image_table(
    path: Path, benchmark: DataPlan, records: np.ndarray, doubts: Doubts | None
) -> None:
    with csv_rows(path, COLUMNS) as write:
        for row in _rows(benchmark, records, doubts):
            write([row.get(column, "") for column in COLUMNS])


def _rows(
    benchmark: DataPlan, records: np.ndarray, doubts: Doubts | None
) -> Iterator[dict[str, Any]]:
    doubted = {}
    if doubts:
        for source, doubt, other in zip(
            doubts.split.sources, doubts.doubt.tolist(), doubts.likelier.tolist(), strict=True
        ):
            likelier = benchmark.classes[other] if doubt > 0 else ""
            doubted[source] = {"label_doubt": doubt, "likelier_label": likelier}
    for role in ("train", "validation", "calibration"):
        split = getattr(benchmark, role)
        if isinstance(split.images, Lazy):  # A public set's tensors have no names to list.
            for source, row in zip(split.sources, _described(split, role, benchmark), strict=True):
                yield row | doubted.get(source, {})
    for part, (name, split) in enumerate(benchmark.scored.splits.items()):
        described = _described(split, "test" if name == HELD_OUT else "outliers", benchmark, name)
        answer = _mask_answer if benchmark.is_segmentation else _image_answer
        for row, record in zip(described, records[records["part"] == part], strict=True):
            yield row | answer(record, benchmark)
    if census := benchmark.census:
        for source, role in census.unused.items():
            yield {
                "file": normalised_name(str(source)),
                "split": role,
                "truth": census.class_of.get(source, ""),
            }


def _described(
    split: Split, role: str, benchmark: DataPlan, outlier_set: str = ""
) -> Iterator[dict[str, Any]]:
    class_of: Mapping[Any, str] = benchmark.census.class_of if benchmark.census else {}
    has_names = isinstance(split.images, Lazy)
    groups = [""] * len(split) if split.groups is None else split.groups.tolist()
    for source, label, group in zip(split.sources, split.strata.tolist(), groups, strict=True):
        truth = benchmark.classes[label] if label >= 0 else class_of.get(source, outlier_set)
        yield {
            "file": normalised_name(str(source)) if has_names else f"image {source}",
            "split": role,
            "group": group,
            "truth": "" if split.has_masks else truth,
        }


def _image_answer(record: Any, benchmark: DataPlan) -> dict[str, Any]:
    is_outlier = bool(record["group"] >= FIRST_OUTLIER_SET)
    return {
        "is_outlier": is_outlier,
        "label": benchmark.classes[record["label"]],
        "confidence": float(record["confidence"]),
        "certainty": float(record["certainty"]),
        "unknown": bool(record["unknown"]),
        "correct": "" if is_outlier else bool(record["group"] == RIGHT),
    }


def _mask_answer(record: Any, benchmark: DataPlan) -> dict[str, Any]:
    """Shares of its labelled pixels, and the commonest classes among the known ones."""
    pixels, (_, truths, predictions) = record["binned"].sum(1), record["overlap"]
    total, known = max(1, pixels.sum()), pixels[RIGHT] + pixels[WRONG]
    answer = {
        "is_outlier": float(pixels[FIRST_OUTLIER_SET:].sum() / total),
        "confidence": float(record["confidence"].sum() / total),
        "unknown": float(record["rejected"].sum() / total),
    }
    if not known:
        return answer
    truth, label = benchmark.classes[truths.argmax()], benchmark.classes[predictions.argmax()]
    return answer | {"truth": truth, "label": label, "correct": float(pixels[RIGHT] / known)}
