"""Random changes to whole training batches, on the device that they are on.

What to change is drawn on the host, from torch's global CPU generator, so it is the same on every
device. Scales, crops and colours are drawn as torchvision's transforms draw them.
"""

from math import radians
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import v2

from ovnni.core.labels import VOID
from ovnni.core.member import Augmentation
from ovnni.core.resizing import resampling_weights, to_unit
from ovnni.core.transfer import to_device_async

COLOUR_STEPS = ("brightness", "contrast", "saturation")
CONTRAST, SATURATION = map(COLOUR_STEPS.index, ("contrast", "saturation"))


class Views(NamedTuple):
    """How each of a batch's samples is seen."""

    sizes: Tensor
    """(B, 2): the height and width that it is resized to."""
    corners: Tensor
    """(B, 2): where in that the crop starts, which may be outside."""
    colour_steps: Tensor
    """(B, 3): brightness, contrast and saturation, in the order in which they change."""
    colour_factors: Tensor
    """(B, 3): by how much, in that order."""


def augment(images: Tensor, labels: Tensor, how: Augmentation) -> tuple[Tensor, Tensor]:
    """Images (B, C, H, W) with labels (B,) or masks (B, H, W). Each sample gets its own draw."""
    if how.scale or how.crop or how.jitter:
        drawn = draw_views(len(images), images.shape[2:], how)
        views = Views(*(to_device_async(column, images.device) for column in drawn))
        images = to_unit(images)
        if how.scale or how.crop:
            images, labels = _scaled_and_cropped(images, labels, views, how)
        if how.jitter:
            images = _recoloured(images, views)
    has_masks = labels.ndim == 3
    if how.zoom or how.rotate:
        images, labels = _zoomed_and_rotated(images, labels, how)
    if how.flip:
        flipped = to_device_async(torch.rand(len(images), 1, 1) < 0.5, images.device)
        images = torch.where(flipped[:, None], images.flip(3), images)
        labels = torch.where(flipped, labels.flip(2), labels) if has_masks else labels
    if how.shift:
        offsets = torch.randint(2 * how.shift + 1, (2, len(images), 1))
        offsets = to_device_async(offsets, images.device)
        images = _shifted(images, offsets, how.shift, 0)
        labels = _shifted(labels[:, None], offsets, how.shift, VOID)[:, 0] if has_masks else labels
    return images, labels


def _zoomed_and_rotated(images: Tensor, labels: Tensor, how: Augmentation) -> tuple[Tensor, Tensor]:
    count, _, height, width = images.shape
    size, angle, stretch, across, down = torch.rand(5, count)
    size = 1 - how.zoom * size
    angle, stretch = (2 * angle - 1) * radians(how.rotate), ((2 * stretch - 1) * how.zoom / 3).exp()
    cos, sin, aspect = size * angle.cos(), size * angle.sin(), height / width
    entries = [
        *(cos * stretch, -sin * aspect, (2 * across - 1) * (1 - size)),
        *(sin / aspect, cos / stretch, (2 * down - 1) * (1 - size)),
    ]
    matrices = to_device_async(torch.stack(entries, 1).view(count, 2, 3), images.device)
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    images = F.grid_sample(to_unit(images), grid, "bilinear", "reflection", align_corners=False)
    if labels.ndim == 3:
        masks = F.grid_sample(labels[:, None].float(), grid, "nearest", "reflection", False)
        labels = masks[:, 0].to(labels.dtype)
    return images, labels


def _shifted(maps: Tensor, offsets: Tensor, margin: int, fill: int) -> Tensor:
    _, channels, height, width = maps.shape
    rows = offsets[0] + torch.arange(height, device=maps.device)
    columns = offsets[1] + torch.arange(width, device=maps.device)
    places = (rows[:, :, None] * (width + 2 * margin) + columns[:, None]).flatten(1)
    padded = F.pad(maps, [margin] * 4, value=fill).flatten(2)
    return padded.gather(2, places[:, None].expand(-1, channels, -1)).view(maps.shape)


def draw_views(count: int, size: torch.Size, how: Augmentation) -> Views:
    crop = v2.RandomCrop(how.crop or size, pad_if_needed=True)
    jitter = v2.ColorJitter(how.jitter, how.jitter, how.jitter)
    sizes, corners, steps, factors = [], [], [], []
    for _ in range(count):
        scale = torch.empty(()).uniform_(*how.scale).item() if how.scale else 1
        sizes.append([round(side * scale) for side in size])
        window = crop.make_params([torch.empty(()).expand(1, *sizes[-1])])
        left_padding, top_padding, *_ = window["padding"]
        corners.append([window["top"] - top_padding, window["left"] - left_padding])
        if how.jitter:
            colours = jitter.make_params([])
            steps.append([step for step in colours["fn_idx"].tolist() if step <= SATURATION])
            factors.append([colours[f"{COLOUR_STEPS[step]}_factor"] for step in steps[-1]])
    return Views(*map(torch.tensor, (sizes, corners, steps, factors)))


def _scaled_and_cropped(
    images: Tensor, labels: Tensor, views: Views, how: Augmentation
) -> tuple[Tensor, Tensor]:
    """Outside the image, pixels are black and labels void."""
    old_size = images.shape[2:]
    rows, columns = (
        _axis(old_size[n], views.sizes[:, n], views.corners[:, n], (how.crop or old_size)[n])
        for n in (0, 1)
    )
    images = rows.weights[:, None] @ images @ columns.weights[:, None].mT
    if labels.ndim == 3:
        samples = torch.arange(len(labels), device=labels.device)[:, None, None]
        labels = labels[samples, rows.nearest[:, :, None], columns.nearest[:, None]]
        labels = torch.where(rows.is_inside[:, :, None] & columns.is_inside[:, None], labels, VOID)
    return images, labels


class _Axis(NamedTuple):
    """For each sample and each of the crop's pixels along one axis."""

    weights: Tensor
    """(B, new, old)."""
    nearest: Tensor
    is_inside: Tensor


def _axis(old_side: int, sides: Tensor, starts: Tensor, crop_side: int) -> _Axis:
    pixels = starts[:, None] + torch.arange(crop_side, device=starts.device)
    is_inside = (pixels >= 0) & (pixels < sides[:, None])
    scale = old_side / sides[:, None]
    centres = ((pixels + 0.5) * scale).clamp(0.5, old_side - 0.5)
    old_centres = torch.arange(old_side, device=starts.device) + 0.5
    distances = (old_centres - centres[..., None]).abs() / scale[..., None].clamp(min=1)
    weights = resampling_weights(distances, "bilinear") * is_inside[..., None]
    return _Axis(weights, centres.long(), is_inside)


def _recoloured(images: Tensor, views: Views) -> Tensor:
    """Each step blends an image with black, with its mean grey or with its greys."""
    for step, factor in zip(views.colour_steps.T, views.colour_factors.T, strict=True):
        step, factor = step[:, None, None, None], factor[:, None, None, None]
        grey = v2.functional.rgb_to_grayscale(images)
        flat = torch.where(step == CONTRAST, grey.mean((2, 3), keepdim=True), 0)
        other = torch.where(step == SATURATION, grey, flat)
        images = torch.lerp(other, images, factor).clamp(0, 1)
    return images
