"""`ovnni predict`: from image files to tables and maps. Only segmenters need torch here."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, field, fields
from math import log
from pathlib import Path
from typing import Any

import numpy as np

from ovnni.core.errors import OvnniError
from ovnni.core.levels import to_8_bits
from ovnni.core.prediction_sets import PredictionSets
from ovnni.core.progress import progress_bar
from ovnni.core.spreadsheet import csv_rows
from ovnni.core.threads import in_threads
from ovnni.data.images.decoding import decode
from ovnni.data.images.listing import is_image, normalised_name, walk
from ovnni.tasks.answers import Answer, MapAnswer, Region

MAP_FOLDERS = ("masks", "confidence", "overlays")
DOCUMENTS = (".csv", ".html", ".json", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml")
"""Files that often lie beside images, and that no one means as an input."""
COLUMNS = ["file", "label", "confidence", "unknown"]


def find_inputs(inputs: Sequence[Path], out: Path, left_out: list[str]) -> dict[Path, Path]:
    """Each image, and a relative name for its maps that no other image has."""
    map_folders = [(out / folder).resolve() for folder in MAP_FOLDERS if (out / folder).exists()]
    named: dict[Path, Path] = {}
    taken: set[str] = set()
    for source in inputs:
        if not source.exists():
            raise OvnniError(f"There is no file or folder {source}.")
        if any(source.resolve().is_relative_to(folder) for folder in map_folders):
            raise OvnniError(f"{source} is where the predictions go. Choose another --out.")
        is_folder = source.is_dir()
        for path in walk(source) if is_folder else [source]:
            if path in named or any(path.resolve().is_relative_to(each) for each in map_folders):
                continue
            if is_folder and not is_image(path):
                if path.suffix.lower() not in DOCUMENTS:
                    left_out.append(f"{path} is not in an image format that ovnni reads.")
                continue
            relative = path.relative_to(source) if is_folder else Path(path.name)
            name, count = relative.with_suffix(".png"), 1
            while str(name).lower() in taken:
                count += 1
                name = relative.with_name(f"{relative.stem}_{count}.png")
            taken.add(str(name).lower())
            named[path] = name
    if not named:
        raise OvnniError(f"Found no image in {', '.join(map(str, inputs))}.")
    return named


@dataclass
class Tally:
    """What the answers came to."""

    is_segmentation: bool
    keep: float
    images: int = 0
    unknown: float = 0
    """Images, or the sum of their unknown shares."""
    by_class: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    left_out: list[str] = field(default_factory=list)

    def summary(self) -> list[str]:
        if not self.images:
            return []
        share, total = self.unknown / self.images, max(1, sum(self.by_class.values()))
        common = self.by_class.most_common(10)
        if self.is_segmentation:
            lines = [f"{share:.1%} of the pixels are unknown."]
            listed = [f"{name} {count / total:.1%}" for name, count in common if count]
        else:
            reasons = ", ".join(
                f"{count:,} {reason}" for reason, count in self.reasons.most_common()
            )
            lines = [
                f"{self.unknown:,.0f} images ({share:.1%}) are "
                f"unknown{': ' if reasons else ''}{reasons}."
            ]
            listed = [f"{name} {count:,}" for name, count in common]
        if listed:
            lines.append(f"Known: {', '.join(listed)}{', ...' if len(self.by_class) > 10 else '.'}")
        if self._is_far_more_than_promised(share):
            lines.append(
                f"That is far more than the {1 - self.keep:.0%} of known data that the threshold "
                "was set to reject. Either much here is new to the model, or the images have "
                "drifted, as with another camera or light. If they are known, `ovnni calibrate` "
                "fits the threshold to them."
            )
        return lines

    def _is_far_more_than_promised(self, share: float) -> bool:
        """Twice as much, and with odds below one in a thousand by Chernoff's bound."""
        promised, share = max(1 - self.keep, 1e-6), min(share, 1 - 1e-9)
        if share < min(2 * promised, (1 + promised) / 2):
            return False
        divergence = share * log(share / promised) + (1 - share) * log((1 - share) / (1 - promised))
        return self.images * divergence > log(1000)


def _usable(
    paths: Sequence[Path], answers: Iterable[Any], tally: Tally
) -> Iterator[tuple[Path, Any]]:
    for path, answer in zip(paths, progress_bar(answers, "Predicting", len(paths)), strict=True):
        if isinstance(answer, OvnniError):
            tally.left_out.append(str(answer))
        else:
            tally.images += 1
            yield path, answer


def write_answers(
    paths: Sequence[Path],
    answers: Iterable[Answer | OvnniError],
    out: Path,
    tally: Tally,
    sets: PredictionSets | None = None,
) -> None:
    columns = [*COLUMNS, "certainty", "runner_up", "reason", *(["set"] if sets else [])]
    with csv_rows(out / "predictions.csv", columns) as write:
        for path, answer in _usable(paths, answers, tally):
            row = [normalised_name(str(path)), *astuple(answer)[:6]]
            if sets:
                row.append(json.dumps(answer.classes_in(sets), ensure_ascii=False))
            write(row)
            if answer.unknown:
                tally.unknown += 1
                tally.reasons[answer.reason] += 1
            else:
                tally.by_class[answer.label] += 1


def write_map_answers(
    images: Mapping[Path, Path],
    answers: Iterable[MapAnswer | OvnniError],
    classes: Sequence[str],
    levels: Sequence[int] | None,
    out: Path,
    tally: Tally,
) -> None:
    """A row holds the commonest class, the mean confidence and the share that is unknown."""
    from ovnni.tasks.maps import claim_map_folders, write_maps

    def with_maps_written(item: tuple[Path, MapAnswer]) -> tuple[Path, MapAnswer]:
        path, answer = item
        pixels = decode(path).pixels
        if pixels.dtype != np.uint8:
            pixels = to_8_bits(pixels.astype(np.int64), levels).astype(np.uint8)
        write_maps(answer, pixels, out, images[path])
        return item

    claim_map_folders(classes, out)
    headings = {
        "predictions": [*COLUMNS, "mask", "certainty"],
        "areas": ["file", "class", "pixels", "share"],
        "regions": ["file", *(each.name for each in fields(Region))],
    }
    with ExitStack() as tables:
        write = {
            n: tables.enter_context(csv_rows(out / f"{n}.csv", h)) for n, h in headings.items()
        }
        for path, answer in in_threads(with_maps_written, _usable(list(images), answers, tally), 2):
            file, unknown = normalised_name(str(path)), float(answer.unknown.mean())
            commonest = classes[int(np.bincount(answer.labels.ravel()).argmax())]
            confidence, certainty = (
                float(m.mean(dtype=float)) for m in (answer.confidence, answer.certainty)
            )
            mask = normalised_name(f"masks/{images[path]}")
            write["predictions"]([file, commonest, confidence, unknown, mask, certainty])
            for name, pixels in answer.areas.items():
                if pixels:
                    write["areas"]([file, name, pixels, pixels / answer.labels.size])
            for region in answer.regions:
                write["regions"]([file, *astuple(region)])
            tally.unknown += unknown
            tally.by_class.update(answer.areas)
