"""Every image or pixel is known (a class index from 0), an outlier, or void (unlabelled)."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

VOID = -1
OUTLIER = -2


def is_known(labels: Tensor) -> Tensor:
    return labels >= 0


def enet_class_weights(shares: Tensor) -> Tensor:
    return 1 / (1.02 + shares).log()


def resize_labels(labels: Tensor, size: Sequence[int]) -> Tensor:
    """(B, H, W) -> (B, *size), by the label at each cell's centre. (B,) passes unchanged."""
    if tuple(labels.shape[1:]) == tuple(size):
        return labels
    resized = F.interpolate(labels[:, None].float(), tuple(size), mode="nearest-exact")
    return resized[:, 0].to(labels.dtype)
