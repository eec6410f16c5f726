"""A label for each image."""

import json
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from ovnni.core.files import path_text
from ovnni.core.labels import FIRST_OUTLIER_SET, RIGHT, WRONG
from ovnni.core.spreadsheet import csv_rows
from ovnni.tasks.answers import Answer, ScoredImage
from ovnni.tasks.task import PREDICTION_COLUMNS, Destination, Selection, Tally, Task, known_line

UNLIKE, BETWEEN = "unlike the training images", "between two classes"
FEWEST_IMAGES = 10
"""That a threshold is set on."""
LEAST_RUNNER_UP, LEAST_TOP_TWO = 0.15, 0.9
"""The scores at which an image is torn between two classes."""


def images_to_promise(keep: float) -> int:
    """With fewer, not even the lowest of them would reject as little as was asked."""
    return ceil(keep / (1 - keep) - 1e-9)


class Classify(Task):
    name, has_masks, unit = "classify", False, "images"
    class_metric, class_metric_title = "recall", "recall"
    promise = "That share holds, on average, for new images like the calibration ones."
    fewest_test_images = 10
    gallery_size, neighbours_shown, neighbours_searched = 12, 2, 20_000
    max_held_out_in_turn = 6

    def answer(
        self, image: ScoredImage, classes: Sequence[str], threshold: float, typical: float | None
    ) -> Answer:
        scores = np.exp(image.log_scores.astype(float) - image.log_scores.max())
        scores /= scores.sum()
        first, second = np.argsort(-image.log_scores, kind="stable")[:2].tolist()
        certainty, reason = float(image.certainty), ""
        if not certainty >= threshold:  # A NaN is unknown too.
            margin = 1 if typical is None else (typical - threshold) / 2
            top_two = scores[first] + scores[second]
            is_torn = scores[second] >= LEAST_RUNNER_UP and top_two >= LEAST_TOP_TWO
            reason = BETWEEN if is_torn and certainty >= threshold - margin else UNLIKE
        return Answer(
            label=classes[first],
            confidence=float(image.confidence),
            unknown=bool(reason),
            certainty=certainty,
            runner_up=classes[second],
            reason=reason,
            scores=dict(zip(classes, scores.tolist(), strict=True)),
        )

    def write_predictions(self, answers: Iterable[tuple[Path, Any]], out: Destination) -> Tally:
        columns, tally = [*PREDICTION_COLUMNS, "certainty", "runner_up", "reason"], Tally()
        header = [*columns, "set"] if out.sets else columns
        with csv_rows(out.folder / "predictions.csv", header) as write:
            for path, answer in answers:
                row = [path_text(path), *(getattr(answer, name) for name in columns[1:])]
                if out.sets:
                    row.append(json.dumps(answer.classes_in(out.sets), ensure_ascii=False))
                write(row)
                tally.images += 1
                if answer.unknown:
                    tally.unknown += 1
                    tally.reasons[answer.reason] += 1
                else:
                    tally.by_class[answer.label] += 1
        return tally

    def summarise(self, tally: Tally) -> list[str]:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.reasons.most_common())
        unknown = f"{tally.unknown:,.0f} images ({tally.unknown / tally.images:.1%}) are unknown"
        known = [f"{name} {count:,}" for name, count in tally.by_class.most_common()]
        return [f"{unknown}: {reasons}." if reasons else f"{unknown}.", *known_line(known)]

    def fewest_calibration_images(self, keep: float) -> int:
        return max(FEWEST_IMAGES, images_to_promise(keep))

    def table_row(self, record: Any, classes: Sequence[str]) -> dict[str, Any]:
        is_outlier = bool(record["group"] >= FIRST_OUTLIER_SET)
        return {
            "is_outlier": is_outlier,
            "label": classes[record["label"]],
            "confidence": float(record["confidence"]),
            "certainty": float(record["certainty"]),
            "unknown": bool(record["unknown"]),
            "correct": "" if is_outlier else bool(record["group"] == RIGHT),
        }

    def galleries(
        self, records: np.ndarray, classes: Sequence[str], truth_of: Callable[[Any], str]
    ) -> list[Selection]:
        is_outlier, is_rejected = records["group"] >= FIRST_OUTLIER_SET, records["unknown"]
        surest_first = np.argsort(-records["certainty"], kind="stable")

        def describe(row: int) -> str:
            record = records[row]
            verb = "rejected, as nearest to" if record["unknown"] else "taken for"
            answer = f"{classes[record['label']]} at confidence {record['confidence']:.2f}"
            return f"{truth_of(record)}, {verb} {answer}"

        def among(is_chosen: np.ndarray) -> np.ndarray:
            return surest_first[is_chosen[surest_first]]

        return [
            Selection(
                "Mistakes",
                "Known images with a wrong label, the surest first.",
                among(records["group"] == WRONG),
                describe,
            ),
            Selection(
                "Accepted unknowns",
                "Unknown images that passed the threshold, the surest first.",
                among(is_outlier & ~is_rejected),
                describe,
            ),
            Selection(
                "Rejected known images",
                "Known images that were called unknown, the least certain first.",
                among(~is_outlier & is_rejected)[::-1],
                describe,
            ),
        ]


CLASSIFY = Classify()
