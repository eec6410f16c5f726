"""The user's own `torch.utils.data.Dataset`s."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER, VOID
from ovnni.data.corpus import Corpus, Policy
from ovnni.data.images.inputs import is_normalised, pil_pixels
from ovnni.data.images.reading import as_tensor
from ovnni.data.samples import DatasetReader, Samples
from ovnni.data.split import Split

VOID_VALUES = (255, -100)
PROBED_IMAGES = 16


@dataclass(frozen=True)
class _Item:
    role: str
    index: int

    def __str__(self) -> str:
        return f"item {self.index} of the {self.role} data"


@dataclass(frozen=True)
class _Images(DatasetReader):
    dataset: Any
    channels: int = 3
    """That a PIL image is read with. A tensor keeps its own."""
    as_stored: bool = False
    """An image that has a mask is not turned upright, since the Dataset has aligned the two."""

    def __call__(self, item: _Item) -> Tensor:
        sample = self.dataset[item.index]
        given = sample[0] if isinstance(sample, tuple | list) else sample
        if isinstance(given, Image.Image):
            return as_tensor(pil_pixels(given, self.channels, as_stored=self.as_stored))
        image = torch.as_tensor(given)
        if image.ndim == 3 and image.shape[2] in (1, 3) and len(image) > 4:
            if isinstance(given, Tensor):
                raise OvnniError(
                    f"The image of {item} has its channels last. It must be (C, H, W)."
                )
            image = as_tensor(image.numpy())
        if image.ndim != 3 or not (image.dtype == torch.uint8 or image.is_floating_point()):
            raise OvnniError(
                f"The image of {item} is {image.dtype} {tuple(image.shape)}. It must be a PIL "
                "image, or a uint8 or float tensor (C, H, W)."
            )
        return image


@dataclass(frozen=True)
class _Labels:
    dataset: Any
    classes: int

    def __call__(self, item: _Item) -> Tensor:
        label = np.asarray(self.dataset[item.index][1])
        if (label.ndim == 1 and label.size > 1) or (label != label.astype(np.int64)).any():
            raise OvnniError(
                f"The label of {item} must be a class index or a mask of them, unscaled."
            )
        stored = torch.from_numpy(label.astype(np.int64))
        is_mask = stored.ndim > 1
        is_class = (stored >= 0) & (stored < self.classes)
        marks = [VOID, OUTLIER, *VOID_VALUES] if is_mask else []
        if len(strays := stored[~is_class & ~torch.isin(stored, torch.tensor(marks))]):
            raise OvnniError(f"{item} has the label {int(strays[0])}, which no class has.")
        labels = torch.where(is_class | (stored == OUTLIER), stored, VOID)
        return labels.reshape(stored.shape[-2:] if is_mask else ())


def from_datasets(
    train: Any,
    classes: Sequence[str],
    *,
    validation: Any = None,
    test: Any = None,
    outliers: Mapping[str, Any] | None = None,
    name: str = "custom",
    near_copies: bool = True,
) -> Corpus:
    """Each item is (image, label or mask); an outlier may be a bare image. Items must not be
    random: they are digested and may be cached, so augment through the recipe."""

    def split(dataset: Any, role: str, labelled: bool = True) -> Split:
        read_labels = _Labels(dataset, len(classes))
        items = [_Item(role, index) for index in range(len(dataset))]
        if not items:
            raise OvnniError(f"The {role} data is empty.")
        if not labelled:
            return Split.of_outliers(Samples.of(_Images(dataset), items))
        if read_labels(items[0]).ndim:
            images = Samples.of(_Images(dataset, as_stored=True), items)
            return Split(images, Samples.of(read_labels, items))
        labels = torch.tensor([int(read_labels(item)) for item in items])
        return Split(Samples.of(_Images(dataset), items), labels)

    training = split(train, "training")
    return Corpus(
        name,
        list(map(str, classes)),
        training,
        None if validation is None else split(validation, "validation"),
        None if test is None else split(test, "test"),
        {
            key: split(dataset, f"'{key}'", labelled=False)
            for key, dataset in (outliers or {}).items()
        },
        policy=Policy.for_own_data(near_copies),
        provenance={"normalised_floats": True} if _is_normalised(training) else {},
    )


def _is_normalised(split: Split) -> bool:
    """Whether the Dataset scales its images itself, so that a model of it takes no files."""
    spread_out = torch.linspace(0, len(split) - 1, min(len(split), PROBED_IMAGES)).long()
    images = (split.read_images(index) for index in spread_out.split(1))
    return any(
        image.is_floating_point() and is_normalised(float(image.min()), float(image.max()))
        for image in images
    )
