"""images.csv: every file with its split, group and truth, and the recommended model's answer."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ovnni.core.files import path_text
from ovnni.core.spreadsheet import csv_rows
from ovnni.data.plan import HELD_OUT, DataPlan
from ovnni.data.split import Split
from ovnni.review.doubtful_labels import Doubts

COLUMNS = [
    *("file", "split", "group", "truth", "is_outlier", "label", "confidence", "certainty"),
    *("unknown", "correct", "label_doubt", "likelier_label"),
]


def write_image_table(
    path: Path, plan: DataPlan, records: np.ndarray, doubts: Doubts | None
) -> None:
    with csv_rows(path, COLUMNS) as write:
        for row in _rows(plan, records, doubts):
            write([row.get(column, "") for column in COLUMNS])


def _rows(plan: DataPlan, records: np.ndarray, doubts: Doubts | None) -> Iterator[dict[str, Any]]:
    doubted = {}
    if doubts:
        for source, doubt, other in zip(
            doubts.split.sources, doubts.doubt.tolist(), doubts.likelier.tolist(), strict=True
        ):
            likelier = plan.classes[other] if doubt > 0 else ""
            doubted[source] = {"label_doubt": doubt, "likelier_label": likelier}
    for role in ("train", "validation", "calibration"):
        split = getattr(plan, role)
        if not split.is_in_memory:  # A public set's tensors have no names to list.
            for source, row in zip(split.sources, _described(split, role, plan), strict=True):
                yield row | doubted.get(source, {})
    for part, (name, split) in enumerate(plan.scored.splits.items()):
        described = _described(split, "test" if name == HELD_OUT else "outliers", plan, name)
        for row, record in zip(described, records[records["part"] == part], strict=True):
            yield row | plan.task.table_row(record, plan.classes)
    if census := plan.census:
        for source, role in census.unused.items():
            yield {
                "file": path_text(source),
                "split": role,
                "truth": census.class_of.get(source, ""),
            }


def _described(
    split: Split, role: str, plan: DataPlan, outlier_set: str = ""
) -> Iterator[dict[str, Any]]:
    class_of: Mapping[Any, str] = plan.census.class_of if plan.census else {}
    has_names = not split.is_in_memory
    is_grouped = split.groups is not None and plan.policy.groups_related_images
    groups: list[Any] = split.group_numbers.tolist() if is_grouped else [""] * len(split)
    for source, label, group in zip(split.sources, split.strata.tolist(), groups, strict=True):
        truth = plan.classes[label] if label >= 0 else class_of.get(source, outlier_set)
        yield {
            "file": path_text(source) if has_names else f"image {source}",
            "split": role,
            "group": group,
            "truth": "" if split.has_masks else truth,
        }
