"""A saved model in Python: a predictor that also reads images as the command does, and saves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.core.prediction import Scores
from ovnni.core.preprocessing import to_unit
from ovnni.core.run_folder import new_folder
from ovnni.core.threads import in_threads
from ovnni.data.images.decoding import Decoded, decode, pixels_of, upright
from ovnni.data.images.reading import as_tensor
from ovnni.model.description import Code
from ovnni.model.predictor import Predictor
from ovnni.model.saving import Saver, read_model
from ovnni.tasks.answers import Answer, Judge, MapAnswer
from ovnni.tasks.maps import map_answer

ImageLike = str | PathLike[str] | Image.Image | np.ndarray | Tensor


@dataclass(frozen=True)
class Prepared:
    inputs: Tensor
    """(1, C, h, w), at the networks' size."""
    size: tuple[int, int]
    has_transparency: bool


class Model(Predictor):
    def predict(
        self, images: ImageLike | Sequence[ImageLike], batch_size: int | None = None
    ) -> Any:
        """An `Answer`, or for a segmenter a `MapAnswer`; for a list of images, a list of those.

        An image is a path, a PIL image, an array (H, W) or (H, W, C), or a tensor (C, H, W). Floats
        run from 0 to 1."""
        if not isinstance(images, list | tuple):
            return self.predict([images], batch_size)[0]  # type: ignore[list-item]
        answers = []
        for _, answer in self.answers(images, batch_size):
            if isinstance(answer, OvnniError):
                raise answer
            answers.append(answer)
        return answers

    def save(self, folder: str | Path) -> None:
        """Into a folder that does not exist yet, or is empty."""
        with new_folder(Path(folder).expanduser()) as draft:
            Saver().save(self, draft)

    def answers(
        self, images: Iterable[ImageLike], batch_size: int | None = None
    ) -> Iterator[tuple[Prepared | None, Answer | MapAnswer | OvnniError]]:
        """In order. Threads read the next images while the networks run."""
        prepared = in_threads(self._prepared_or_error, images)
        while batch := list(islice(prepared, batch_size or self.preprocessing.batch_size)):
            usable = [each for each in batch if isinstance(each, Prepared)]
            answers = self._answers_for(usable)
            for each in batch:
                yield (each, next(answers)) if isinstance(each, Prepared) else (None, each)

    @property
    def device(self) -> torch.device:
        return next((tensor.device for tensor in self.state_dict().values()), torch.device("cpu"))

    def _answers_for(self, batch: Sequence[Prepared]) -> Iterator[Answer | MapAnswer]:
        with torch.no_grad():
            scores = self.scores(torch.cat([each.inputs for each in batch]).to(self.device))
        if self.is_segmentation:
            for index, each in enumerate(batch):
                yield map_answer(self, Scores(*(s[index, None] for s in scores)), each.size)
            return
        known = self.calibration_certainties
        judge = Judge(
            self.classes, self.threshold, None if known is None else float(np.median(known))
        )
        confidences = self.rule.confidence(scores.certainty).tolist()
        columns = scores.log_scores.cpu().numpy(), scores.certainty.tolist(), confidences
        yield from map(judge.answer, *columns)

    def _prepared_or_error(self, image: ImageLike) -> Prepared | OvnniError:
        try:
            return self.prepared(image)
        except OvnniError as error:
            return error

    def prepared(self, image: ImageLike) -> Prepared:
        channels = self.preprocessing.channels
        if isinstance(image, str | PathLike):
            decoded = decode(Path(image).expanduser(), channels, self.preprocessing.jpeg_side)
        else:
            pixels = _pixels(image, channels)
            decoded = Decoded(pixels, pixels.shape[:2])
        inputs = to_unit(self.preprocessing.resize(as_tensor(decoded.pixels)[None]))
        return Prepared(inputs, decoded.full_size, decoded.has_transparency)


def _pixels(image: Any, channels: int) -> np.ndarray:
    """(H, W, channels)."""
    if isinstance(image, Image.Image):
        return pixels_of(upright(image), channels)
    if isinstance(image, Tensor):
        image = image.detach().cpu().movedim(0, -1) if image.ndim == 3 else image.detach().cpu()
    array = np.atleast_3d(np.asarray(image))
    if array.ndim != 3 or array.shape[2] > 4 or not array.size or array.dtype.kind not in "uif":
        raise OvnniError(
            "An image is a path, a PIL image, an array (H, W) or (H, W, C), or a tensor (C, H, W); "
            f"not {type(image).__name__} {getattr(image, 'shape', '')}. Pass several as a list."
        )
    if array.dtype == np.uint8:
        return pixels_of(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array), channels)
    if array.dtype.kind == "f" and array.max() > 32:
        raise OvnniError("A float image must run from 0 to 1. Divide it by 255.")
    if array.dtype == np.int64 and array.max() < 256:
        return _pixels(array.astype(np.uint8), channels)
    if array.shape[2] not in (1, channels):
        raise OvnniError(
            f"The model takes {channels} channel(s), and the image has {array.shape[2]}."
        )
    kind = np.float32 if array.dtype.kind == "f" else np.int32
    return np.broadcast_to(array.astype(kind), (*array.shape[:2], channels))


def load(folder: str | Path, *, code: Code | None = None, allow_imports: bool = False) -> Model:
    """`folder` is a model's, or a run's for its recommended model.

    A model that uses networks or rules from outside ovnni names them as `module:name`. Either hand
    each over in `code`, under that name, or trust the file with `allow_imports`."""
    return read_model(Model, folder, code or {}, allow_imports)
