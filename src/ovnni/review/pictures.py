"""Small pictures for the report, and the training images that an image is nearest to."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod, sqrt

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.files import path_text
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.resizing import to_unit
from ovnni.core.threads import in_threads
from ovnni.data.split import Split

SIDE = 112
MASK_SIDE = 200
MAX_SAVED = 2000


def small_image(split: Split, index: int, preprocessing: Preprocessing) -> np.ndarray:
    """(h, w, 3) uint8, in the shape that the model sees."""
    side = MASK_SIDE if split.has_masks else SIDE
    scale = side / sqrt(prod(preprocessing.size))
    height, width = (max(1, round(scale * length)) for length in preprocessing.size)
    small = replace(preprocessing, size=(height, width), jpeg_side=side, interpolation="bilinear")
    image = to_unit(split.read_images(torch.tensor([index]), small)[0])
    if image.min() < 0 or image.max() > 1:  # The user's own Dataset has normalised it.
        image = (image - image.min()) / (image.max() - image.min())
    shown = image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)
    return (255 * shown).round().byte().permute(1, 2, 0).numpy()


def encoded(pixels: np.ndarray) -> str:
    """A JPEG in base 64."""
    content = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(content, "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()


@dataclass(frozen=True)
class TrainingPictures:
    embeddings: Tensor
    """(N, D)."""
    files: Sequence[str]
    labels: Sequence[str]
    picture: Callable[[int], str]

    @classmethod
    def of(
        cls, split: Split, embeddings: Tensor, classes: Sequence[str], preprocessing: Preprocessing
    ) -> "TrainingPictures":
        labels = [""] * len(split) if split.has_masks else [classes[j] for j in split.strata]
        files = [path_text(source) for source in split.sources]
        return cls(
            embeddings, files, labels, lambda i: encoded(small_image(split, i, preprocessing))
        )

    def nearest(self, embedding: Tensor, count: int, *, but: str = "") -> list[int]:
        cosines = F.cosine_similarity(self.embeddings.float(), embedding.float()[None])
        best = cosines.topk(min(count + 1, len(cosines))).indices.tolist()
        return [index for index in best if self.files[index] != but][:count]

    def to_bytes(self) -> bytes:
        kept = list(range(0, len(self.files), 1 + (len(self.files) - 1) // MAX_SAVED))
        names = [self.files[i].replace("\\", "/").rpartition("/")[2] for i in kept]
        listing = [names, [self.labels[i] for i in kept], list(in_threads(self.picture, kept))]
        text = torch.frombuffer(bytearray(json.dumps(listing).encode()), dtype=torch.uint8)
        return safetensors.torch.save({"embeddings": self.embeddings[kept].half(), "listing": text})

    @classmethod
    def from_bytes(cls, content: bytes) -> "TrainingPictures":
        tensors = safetensors.torch.load(content)
        files, labels, pictures = json.loads(tensors["listing"].numpy().tobytes())
        return cls(tensors["embeddings"], files, labels, pictures.__getitem__)
