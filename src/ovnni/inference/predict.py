"""Predictions for image files."""

from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from ovnni.data.images import decode
from ovnni.data.listing import is_image, normalised_name, walk
from ovnni.errors import OvnniError, check_number
from ovnni.files import atomic_write, write_text
from ovnni.inference.colours import UNKNOWN_COLOUR, class_colours, painted
from ovnni.labels import OUTLIER
from ovnni.prediction import Prediction, Scores
from ovnni.predictors.predictor import Predictor
from ovnni.preprocessing import to_unit
from ovnni.progress import progress_bar
from ovnni.spreadsheet import csv_rows

HELD_PIXELS = 2**25
"""A batch ends early once the originals that it keeps for overlays are this large."""
MAPS = ("masks", "confidence", "overlays")
DOCUMENTS = (".csv", ".json", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml")
"""Files that often lie beside images, and that no one means as an input."""
MARKER = ".ovnni-predict"


def find_inputs(inputs: Sequence[Path], out: Path, left_out: list[str]) -> dict[Path, Path]:
    """Each image, and a relative name for its maps that no other image has."""
    map_folders = [(out / folder).resolve() for folder in MAPS]
    named: dict[Path, Path] = {}
    taken: set[str] = set()
    for source in inputs:
        if not source.exists():
            raise OvnniError(f"There is no file or folder {source}.")
        if any(source.resolve().is_relative_to(folder) for folder in map_folders):
            raise OvnniError(f"{source} is where the predictions go. Choose another --out.")
        for path in walk(source) if source.is_dir() else [source]:
            if path in named or any(
                path.resolve().is_relative_to(folder) for folder in map_folders
            ):
                continue
            if source.is_dir() and not is_image(path):
                if path.suffix.lower() not in DOCUMENTS:
                    left_out.append(f"{path} is not in an image format that ovnni reads.")
                continue
            relative = path.relative_to(source) if source.is_dir() else Path(path.name)
            name, count = relative.with_suffix(".png"), 1
            while str(name).lower() in taken:
                count += 1
                name = relative.with_name(f"{relative.stem}_{count}.png")
            taken.add(str(name).lower())
            named[path] = name
    if not named:
        raise OvnniError(f"Found no image in {', '.join(map(str, inputs))}.")
    return named


@torch.no_grad()
def predict_files(
    predictor: Predictor,
    images: dict[Path, Path],
    out: Path,
    batch_size: int | None,
    device: torch.device,
    notes: list[str],
) -> list[str]:
    """Writes `predictions.csv` and any maps. Returns why files were left out."""
    resize = predictor.preprocessing.resize
    batch_size = predictor.preprocessing.batch_size if batch_size is None else batch_size
    check_number("--batch-size", batch_size, minimum=1, whole=True)
    if predictor.is_segmentation:
        _claim_map_folders(predictor, out)
    predictor.to(device)
    refused: list[str] = []
    header = ["file", "label", "confidence", "unknown"]
    if predictor.is_segmentation:
        header.append("mask")
    with csv_rows(out / "predictions.csv", header) as write:
        for batch in _batches(predictor, list(images), batch_size, refused, notes):
            inputs = torch.cat([to_unit(resize(image[None])) for _, image in batch])
            scores = predictor.scores(inputs.to(device))
            for index, (path, image) in enumerate(batch):
                single = Scores(*(each[index, None] for each in scores))
                prediction = _at_own_size(predictor, single, image.shape[1:])
                row = [normalised_name(str(path)), *_summary(prediction, predictor)]
                if predictor.is_segmentation:
                    _write_maps(prediction, image, len(predictor.classes), out, images[path])
                    row.append(normalised_name(f"masks/{images[path]}"))
                write(row)
    return refused


def _batches(
    predictor: Predictor, paths: list[Path], batch_size: int, refused: list[str], notes: list[str]
) -> Iterator[list[tuple[Path, Tensor]]]:
    batch, held = [], 0
    for path in progress_bar(paths, "Predicting", len(paths)):
        try:
            decoded = decode(path, predictor.preprocessing.channels)
        except OvnniError as error:
            refused.append(str(error))
            continue
        if decoded.has_transparency and predictor.format_version == 1:
            notes.append(
                f"{path} is read on white. This model is from ovnni 0.1.0, which dropped "
                "transparency: if its training images had any, train it again."
            )
        batch.append((path, predictor.preprocessing.in_8_bits(decoded.pixels)))
        held += prod(batch[-1][1].shape[1:])
        if len(batch) == batch_size or held > HELD_PIXELS:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def _at_own_size(predictor: Predictor, scores: Scores, size: Sequence[int]) -> Prediction:
    """For one image, and for pixels without the classes' scores, which could fill the memory."""
    if not predictor.is_segmentation:
        return Prediction(*(each[0].cpu() for each in predictor.finish(scores, size)))
    bands = [
        [each[0].cpu() for each in band._replace(log_scores=torch.empty(1, 0))]
        for band in predictor.finish_in_bands(scores, size)
    ]
    return Prediction(*(torch.cat(parts) for parts in zip(*bands, strict=True)))


def _summary(prediction: Prediction, predictor: Predictor) -> list[object]:
    """For pixels: the commonest class, the mean confidence and the share that is unknown."""
    label = predictor.classes[int(prediction.label.flatten().bincount().argmax())]
    confidence, unknown = (
        float(x.double().mean()) for x in (prediction.confidence, prediction.unknown)
    )
    return [label, confidence, unknown if predictor.is_segmentation else bool(unknown)]


def _unknown_value(classes: int) -> int:
    return 255 if classes < 256 else 65535


def _claim_map_folders(predictor: Predictor, out: Path) -> None:
    """A data set has a masks/ folder too, and --out must not be a way to overwrite it."""
    legend = out / "legend.csv"
    existing = [path for path in [legend, *(out / name for name in MAPS)] if path.exists()]
    if existing and not (out / MARKER).exists():
        raise OvnniError(f"{existing[0]} is not from ovnni predict. Choose another --out.")
    write_text(out / MARKER, "")
    classes = len(predictor.classes)
    with csv_rows(legend, ["value", "name", "r", "g", "b"]) as write:
        for value, (name, colour) in enumerate(
            zip(predictor.classes, class_colours(classes), strict=True)
        ):
            write([value, name, *colour])
        write([_unknown_value(classes), "unknown", *UNKNOWN_COLOUR])


def _write_maps(prediction: Prediction, image: Tensor, classes: int, out: Path, name: Path) -> None:
    values = prediction.label.masked_fill(prediction.unknown, _unknown_value(classes)).numpy()
    mask = Image.fromarray(values.astype("u1" if classes < 256 else "u2"))
    if classes < 256:
        colours = [*class_colours(classes), *[UNKNOWN_COLOUR] * (256 - classes)]
        mask.putpalette([level for colour in colours for level in colour])
    confidence = Image.fromarray((prediction.confidence * 65535).round().numpy().astype("u2"))
    paint = painted(prediction.label.masked_fill(prediction.unknown, OUTLIER), classes)
    overlay = Image.fromarray((image.permute(1, 2, 0) // 2 + paint // 2).contiguous().numpy())
    for folder, picture in zip(MAPS, (mask, confidence, overlay), strict=True):
        with atomic_write(out / folder / name) as file:
            picture.save(file, "PNG", compress_level=2)
