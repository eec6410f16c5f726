"""Five ways in which new images differ from the training ones, each at five strengths."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as T

from ovnni.core.resizing import to_unit
from ovnni.core.seeds import seeded


def _noise(image: Tensor, deviation: float) -> Tensor:
    return T.gaussian_noise(image, sigma=deviation)


def _blur(image: Tensor, share: float) -> Tensor:
    """The deviation is a share of the shorter side."""
    side = min(image.shape[-2:])
    radius = min(side - 1, round(3 * share * side) + 1)
    return T.gaussian_blur(image, [2 * radius + 1] * 2, [share * side] * 2)


def _jpeg(image: Tensor, quality: float) -> Tensor:
    return to_unit(T.jpeg(T.to_dtype(image, torch.uint8, scale=True), int(quality)))


CORRUPTIONS: dict[str, tuple[Callable[[Tensor, float], Tensor], Sequence[float]]] = {
    "noise": (_noise, (0.02, 0.04, 0.08, 0.14, 0.24)),
    "blur": (_blur, (0.005, 0.01, 0.018, 0.03, 0.05)),
    "brightness": (T.adjust_brightness, (0.8, 0.6, 0.45, 0.3, 0.15)),
    "contrast": (T.adjust_contrast, (0.75, 0.5, 0.35, 0.2, 0.1)),
    "jpeg": (_jpeg, (60, 35, 20, 10, 5)),
}
STRENGTHS = range(1, 6)


def corrupted(image: Tensor, kind: str, strength: int, index: int) -> Tensor:
    """(C, H, W), as floats from 0 to 1. `index` seeds the noise."""
    change, amounts = CORRUPTIONS[kind]
    with seeded("corruption", index):
        return change(to_unit(image), amounts[strength - 1])
