"""Random changes to training batches. They draw from torch's global CPU generator."""

from math import radians

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import tv_tensors
from torchvision.transforms import v2

from ovnni.labels import VOID, resize_labels
from ovnni.member import Augmentation
from ovnni.preprocessing import to_unit


def augment(images: Tensor, labels: Tensor, how: Augmentation) -> tuple[Tensor, Tensor]:
    """Images (B, C, H, W) with labels (B,) or masks (B, H, W). Each sample gets its own draw."""
    if how.scale or how.crop or how.jitter:
        samples = [_one_sample(*sample, how) for sample in zip(images, labels, strict=True)]
        images, labels = (torch.stack(each) for each in zip(*samples, strict=True))
    has_masks = labels.ndim == 3
    if how.zoom or how.rotate:
        images, labels = _zoomed_and_rotated(images, labels, how)
    if how.flip:
        flipped = (torch.rand(len(images), 1, 1) < 0.5).to(images.device)
        images = torch.where(flipped[:, None], images.flip(3), images)
        labels = torch.where(flipped, labels.flip(2), labels) if has_masks else labels
    if how.shift:
        offsets = torch.randint(2 * how.shift + 1, (2, len(images), 1)).to(images.device)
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
    matrices = torch.stack(entries, 1).view(count, 2, 3).to(images.device)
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


def _one_sample(image: Tensor, label: Tensor, how: Augmentation) -> tuple[Tensor, Tensor]:
    crop = v2.RandomCrop(
        how.crop or image.shape[1:], pad_if_needed=True, fill={tv_tensors.Mask: VOID, "others": 0}
    )
    if how.scale:
        factor = torch.empty(()).uniform_(*how.scale).item()
        size = [round(side * factor) for side in image.shape[1:]]
        image = v2.functional.resize(image, size)
        # v2 resizes masks by the corner of each cell, half a pixel off the image.
        label = resize_labels(label[None], size)[0] if label.ndim else label
    if label.ndim:
        image, label = crop(image, tv_tensors.Mask(label))
    else:
        image = crop(image)
    if how.jitter:
        image = v2.ColorJitter(how.jitter, how.jitter, how.jitter)(image)
    return image, label.as_subclass(Tensor)
