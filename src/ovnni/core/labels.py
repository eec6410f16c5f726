"""Every image or pixel is known (a class index from 0), an outlier, or void (unlabelled)."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

VOID = -1
OUTLIER = -2
RIGHT, WRONG, FIRST_OUTLIER_SET = 0, 1, 2
"""What became of it: known and predicted right, known and wrong, or in one of the outlier sets."""


def is_known(labels: "Tensor") -> "Tensor":
    return labels >= 0


def enet_class_weights(shares: "Tensor") -> "Tensor":
    return 1 / (1.02 + shares).log()
