"""The constructed outlier sets of Maennel 2019, appendix A.2. Images are (N, 1, H, W) uint8."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from filelock import FileLock
from torch import Generator, Tensor

from ovnni.core import seeds
from ovnni.core.digests import digest
from ovnni.core.files import atomic_write
from ovnni.data.formats.glyphs import rendered_letters
from ovnni.data.split import Split

GENERATED_IMAGES = 5000


def masked(images: Tensor, train: Tensor) -> Tensor:
    """Blanks the pixels whose mean over the training set is below 0.01, on a 0-to-1 scale."""
    return images * (train.sum(0) / (255 * len(train)) >= 0.01)


def flipped_digits(digits: Split) -> Tensor:
    """3, 4, 6, 7 and 9 mirrored left to right, and 4, 6, 7 and 9 top to bottom."""
    images, labels = torch.as_tensor(digits.images), torch.as_tensor(digits.labels)
    left_right = images[torch.isin(labels, torch.tensor([3, 4, 6, 7, 9]))].flip(3)
    top_bottom = images[torch.isin(labels, torch.tensor([4, 6, 7, 9]))].flip(2)
    return torch.cat([left_right, top_bottom])


def circles_and_lines(train: Tensor, count: int, generator: Generator) -> Tensor:
    """Two circles and two line segments at random, with strokes about two pixels wide."""
    height, width = train.shape[2:]
    grid = torch.complex(
        *torch.meshgrid(torch.arange(height * 1.0), torch.arange(width * 1.0), indexing="ij")
    )
    draws = torch.rand(7, count, 2, 1, 1, generator=generator)
    centre, start, end = (torch.complex(draws[i] * height, draws[i + 1] * width) for i in (0, 2, 4))
    radius = (0.1 + 0.25 * draws[6]) * min(height, width)
    to_circles = ((grid - centre).abs() - radius).abs()
    along = ((grid - start) / (end - start)).real.clamp(0, 1)
    to_lines = (grid - start - along * (end - start)).abs()
    distance = torch.cat([to_circles, to_lines], 1).amin(1, keepdim=True)
    return (255 * (1.5 - distance).clamp(0, 1)).to(torch.uint8)


def iid_noise(train: Tensor, count: int, generator: Generator) -> Tensor:
    return torch.randint(256, (count, *train.shape[1:]), generator=generator, dtype=torch.uint8)


def independent_pixels(train: Tensor, count: int, generator: Generator) -> Tensor:
    """Each pixel comes from the same place in its own random training image."""
    return train.gather(
        0, torch.randint(len(train), (count, *train.shape[1:]), generator=generator)
    )


def pseudo_digits(train: Tensor, count: int, generator: Generator, updates: int) -> Tensor:
    """Starts from independent pixels. An update picks a 3x3 window, finds which of 1,000 random
    training images best matches its rim there, and copies that image's centre pixel.

    Groups of 50 images share each update's window and candidates, which makes the search one
    batched product. Each image still sees uniformly random windows and candidates."""
    height, width = train.shape[2:]
    groups = -(-count // 50)
    images = independent_pixels(train, groups * 50, generator).view(groups, 50, -1).float()
    by_pixel = train.flatten(1).T.contiguous()
    rim = torch.tensor([y * width + x for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x])
    for _ in range(updates):
        rows = torch.randint(1, height - 1, (groups, 1), generator=generator)
        centres = rows * width + torch.randint(1, width - 1, (groups, 1), generator=generator)
        candidates = torch.randint(len(train), (groups, 1000), generator=generator)
        candidate_rims = by_pixel[(centres + rim)[:, :, None], candidates[:, None]].float()
        rims = images.gather(2, (centres + rim)[:, None].expand(-1, 50, -1))
        distances = torch.baddbmm(
            candidate_rims.square().sum(1, keepdim=True), rims, candidate_rims, alpha=-2
        )
        closest = candidates.gather(1, torch.from_numpy(distances.numpy().argmin(2)))
        images[torch.arange(groups), :, centres[:, 0]] = by_pixel[centres, closest].float()
    return images.view(-1, 1, height, width)[:count].to(torch.uint8)


GENERATED: dict[str, Callable[[Tensor, int, Generator], Tensor]] = {
    "circles_and_lines": circles_and_lines,
    "iid_noise": iid_noise,
    "independent_pixels": independent_pixels,
    "pseudo_mnist_1": partial(pseudo_digits, updates=1000),
    "pseudo_mnist_2": partial(pseudo_digits, updates=1500),
    "rendered_letters": rendered_letters,
}


def generated(kind: str, train: Tensor, count: int | None, stream: str, cache: Path) -> Tensor:
    count = min(count or GENERATED_IMAGES, GENERATED_IMAGES)
    path = cache.expanduser() / f"{kind}-{digest(train, count, stream)}.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                images = GENERATED[kind](train, count, seeds.generator(kind, stream))
                with atomic_write(path) as file:
                    file.write(safetensors.torch.save({"images": images.contiguous()}))
    return safetensors.torch.load(path.read_bytes())["images"]
