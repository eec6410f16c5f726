"""A label for each pixel."""

import errno
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import astuple, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ovnni.core.errors import OvnniError
from ovnni.core.files import path_text
from ovnni.core.labels import FIRST_OUTLIER_SET, RIGHT, WRONG
from ovnni.core.spreadsheet import csv_rows
from ovnni.core.threads import in_threads
from ovnni.data.images.decoding import decode
from ovnni.tasks.answers import MapAnswer, Region, ScoredImage
from ovnni.tasks.maps import write_legend, write_maps
from ovnni.tasks.task import PREDICTION_COLUMNS, Destination, Selection, Tally, Task, known_line

MIN_REGION_SHARE = 1e-4
"""Of the image. Smaller specks are in the mask, but are not listed."""
FEWEST_IMAGES = 3
"""That a threshold is set on."""
WRITING_THREADS = 2
NAME_ERRORS = {
    errno.ENAMETOOLONG,
    errno.EINVAL,
    errno.EILSEQ,
    errno.EEXIST,
    errno.EISDIR,
    errno.ENOTDIR,
}
"""They concern the name of one image's maps, so the other images go on."""


class Segment(Task):
    name, has_masks, unit = "segment", True, "pixels"
    class_metric, class_metric_title = "iou", "IoU"
    promise = "Neighbouring pixels are correlated, so that share is an aim and no promise."
    fewest_test_images = 3
    gallery_size, neighbours_shown, neighbours_searched = 4, 1, 200
    max_held_out_in_turn = 3

    def answer(
        self, image: ScoredImage, classes: Sequence[str], threshold: float, typical: float | None
    ) -> MapAnswer:
        unknown = ~(image.certainty >= threshold)  # A NaN is unknown too.
        rows = zip(image.label, unknown, strict=True)  # Or bincount would copy all as int64.
        counts = np.sum([np.bincount(row[~skip], minlength=len(classes)) for row, skip in rows], 0)
        areas = dict(zip(classes, counts.tolist(), strict=True))
        regions = _regions(unknown, image.confidence)
        return MapAnswer(image.label, image.confidence, unknown, image.certainty, areas, regions)

    def write_predictions(self, answers: Iterable[tuple[Path, Any]], out: Destination) -> Tally:
        """A row holds the commonest class, the mean confidence and the share that is unknown."""
        write_legend(out.classes, out.folder)
        headings = {
            "predictions": [*PREDICTION_COLUMNS, "mask", "certainty"],
            "areas": ["file", "class", "pixels", "share"],
            "regions": ["file", *(field.name for field in fields(Region))],
        }
        tally = Tally()
        with ExitStack() as tables:
            write = {
                name: tables.enter_context(csv_rows(out.folder / f"{name}.csv", header))
                for name, header in headings.items()
            }
            for path, answer in in_threads(partial(_with_maps, out), answers, WRITING_THREADS):
                if isinstance(answer, OvnniError):
                    tally.left_out.append(str(answer))
                    continue
                file, unknown = path_text(path), float(answer.unknown.mean())
                commonest = out.classes[int(np.bincount(answer.labels.ravel()).argmax())]
                confidence = float(answer.confidence.mean(dtype=float))
                certainty = float(answer.certainty.mean(dtype=float))
                mask = path_text(f"masks/{out.names[path].as_posix()}")
                write["predictions"]([file, commonest, confidence, unknown, mask, certainty])
                for name, pixels in answer.areas.items():
                    if pixels:
                        write["areas"]([file, name, pixels, pixels / answer.labels.size])
                for region in answer.regions:
                    write["regions"]([file, *astuple(region)])
                tally.images += 1
                tally.unknown += unknown
                tally.by_class.update(answer.areas)
        return tally

    def summarise(self, tally: Tally) -> list[str]:
        total = tally.by_class.total()
        known = [f"{name} {n / total:.1%}" for name, n in tally.by_class.most_common() if n]
        return [
            f"{tally.unknown / tally.images:.1%} of the pixels are unknown.",
            *known_line(known),
        ]

    def fewest_calibration_images(self, keep: float) -> int:
        return FEWEST_IMAGES

    def table_row(self, record: Any, classes: Sequence[str]) -> dict[str, Any]:
        """Shares of its labelled pixels, and the commonest classes among the known ones."""
        pixels, (_, truths, predictions) = record["binned"].sum(1), record["overlap"]
        total, known = max(1, pixels.sum()), pixels[RIGHT] + pixels[WRONG]
        row = {
            "is_outlier": float(pixels[FIRST_OUTLIER_SET:].sum() / total),
            "confidence": float(record["confidence"].sum() / total),
            "unknown": float(record["rejected"].sum() / total),
        }
        if not known:
            return row
        truth, label = classes[truths.argmax()], classes[predictions.argmax()]
        return row | {"truth": truth, "label": label, "correct": float(pixels[RIGHT] / known)}

    def galleries(
        self, records: np.ndarray, classes: Sequence[str], truth_of: Callable[[Any], str]
    ) -> list[Selection]:
        pixels, rejected = records["binned"].sum(2), records["rejected"]
        known, outliers = pixels[:, [RIGHT, WRONG]].sum(1), pixels[:, FIRST_OUTLIER_SET:].sum(1)
        accepted = outliers - rejected[:, FIRST_OUTLIER_SET:].sum(1)
        lost = rejected[:, [RIGHT, WRONG]].sum(1)

        def worst(title: str, text: str, counts: np.ndarray, totals: np.ndarray) -> Selection:
            rows = np.argsort(-counts / pixels.sum(1).clip(1), kind="stable")
            return Selection(
                title,
                f"Images in which most {text}. Unknown is white, and unlabelled black.",
                rows[counts[rows] > 0],
                lambda row: f"{counts[row] / totals[row]:.0%} of its {text}",
            )

        return [
            worst("Mistakes", "known pixels have a wrong label", pixels[:, WRONG], known),
            worst("Accepted unknowns", "unknown pixels passed the threshold", accepted, outliers),
            worst("Rejected known pixels", "known pixels were called unknown", lost, known),
        ]


def _with_maps(
    out: Destination, answered: tuple[Path, MapAnswer]
) -> tuple[Path, MapAnswer | OvnniError]:
    path, answer = answered
    pixels = decode(path).pixels
    if pixels.dtype != np.uint8:
        pixels = out.preprocessing.levels_in_8_bits(pixels.astype(np.int64)).astype(np.uint8)
    try:
        write_maps(answer, pixels, out.folder, out.names[path])
    except OSError as error:
        if error.errno not in NAME_ERRORS:
            raise
        return path, OvnniError(
            f"{path} gives its maps no usable name: {error.strerror}. Rename it."
        )
    return answered


def _regions(unknown: np.ndarray, confidence: np.ndarray) -> list[Region]:
    from scipy import ndimage

    numbers, _ = ndimage.label(unknown, np.ones((3, 3)))
    sizes = np.bincount(numbers[unknown])
    sums = np.bincount(numbers[unknown], confidence[unknown])
    regions = [
        Region(
            across.start,
            down.start,
            across.stop,
            down.stop,
            int(sizes[n]),
            1 - float(sums[n] / sizes[n]),
        )
        for n, (down, across) in enumerate(ndimage.find_objects(numbers), start=1)
        if sizes[n] >= MIN_REGION_SHARE * unknown.size
    ]
    return sorted(regions, key=lambda region: -region.pixels)


SEGMENT = Segment()
