"""`ovnni predict`: from image files to tables and maps. A model with graphs needs no torch here."""

from collections.abc import Iterator, Mapping, Sequence
from math import log
from pathlib import Path
from typing import Any, NamedTuple

from ovnni.core.drafts import is_set_aside
from ovnni.core.errors import OvnniError
from ovnni.core.files import fitting_name
from ovnni.core.outputs import Output
from ovnni.core.prediction_sets import PredictionSets
from ovnni.core.progress import progress_bar
from ovnni.data.images.listing import is_image, normalised_name, walk
from ovnni.model.model import Model
from ovnni.tasks.task import Destination

DOCUMENTS = (".csv", ".html", ".json", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml")
"""Files that often lie beside images, and that no one means as an input."""


class Predicted(NamedTuple):
    images: int
    summary: list[str]
    notes: list[str]
    left_out: list[str]
    """Why, for each file that has no answer."""


def predict_files(
    model: Model,
    images: Mapping[Path, Path],
    output: Output,
    sets: PredictionSets | None = None,
    batch_size: int | None = None,
) -> Predicted:
    """`images` are as `find_inputs` gives them."""
    paths = list(images)
    notes: list[str] = []
    left_out: list[str] = []

    def answered() -> Iterator[tuple[Path, Any]]:
        answers = progress_bar(model.answers(paths, batch_size, notes), "Predicting", len(paths))
        for path, answer in zip(paths, answers, strict=True):
            if isinstance(answer, OvnniError):
                left_out.append(str(answer))
            else:
                yield path, answer

    with output.writing() as draft:
        destination = Destination(draft, images, model.classes, model.preprocessing, sets)
        tally = model.task.write_predictions(answered(), destination)
    summary = model.task.summarise(tally) if tally.images else []
    if tally.images and rejects_far_too_much(
        tally.unknown / tally.images, tally.images, model.keep
    ):
        summary.append(
            f"That is far more than the {1 - model.keep:.0%} of known data that the threshold was "
            "set to reject. Either much here is new to the model, or the images have drifted, as "
            "with another camera or light. If they are known, `ovnni calibrate` fits the threshold "
            "to them."
        )
    return Predicted(tally.images, summary, sorted(notes), left_out + tally.left_out)


def rejects_far_too_much(share: float, images: int, keep: float) -> bool:
    """Twice as much as promised, and with odds below one in a thousand by Chernoff's bound."""
    promised, share = max(1 - keep, 1e-6), min(share, 1 - 1e-9)
    if share < min(2 * promised, (1 + promised) / 2):
        return False
    divergence = share * log(share / promised) + (1 - share) * log((1 - share) / (1 - promised))
    return images * divergence > log(1000)


def find_inputs(inputs: Sequence[Path], output: Output, left_out: list[str]) -> dict[Path, Path]:
    """Each image, and a relative name for its maps that no other image has."""
    own_folders = output.subfolders
    named: dict[Path, Path] = {}
    taken: set[str] = set()
    for source in inputs:
        if not source.exists():
            raise OvnniError(f"There is no file or folder {source}.")
        is_folder = source.is_dir()
        for path in walk(source) if is_folder else [source]:
            if path in named or any(
                path.resolve().is_relative_to(folder) for folder in own_folders
            ):
                continue
            relative = path.relative_to(source) if is_folder else Path(path.name)
            if is_set_aside(relative.parent):
                continue
            if is_folder and not is_image(path):
                if path.suffix.lower() not in DOCUMENTS:
                    left_out.append(f"{path} is not in an image format that ovnni reads.")
                continue
            named[path] = _take_name(relative, taken)
    if not named:
        raise OvnniError(f"Found no image in {', '.join(map(str, inputs))}.")
    return named


def _take_name(relative: Path, taken: set[str]) -> Path:
    """Some file systems ignore case, and how an accent is spelled."""
    ending, count = ".png", 1
    while True:
        name = relative.with_name(fitting_name(relative.stem, ending))
        if (key := normalised_name(str(name)).lower()) not in taken:
            taken.add(key)
            return name
        count += 1
        ending = f"_{count}.png"
