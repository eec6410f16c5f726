"""The sine paper's toy problems. A point is an image of one pixel, with a channel per axis."""

import torch
from torch import Tensor

from ovnni.core.preprocessing import PIXEL_SCALES, Preprocessing
from ovnni.data.plan import DataPlan, TrainingData
from ovnni.data.split import Split

COPIES = 100
"""Of the points in an epoch. With a batch the size of the set, an epoch is this many steps."""


def line() -> DataPlan:
    """Twenty points on a line in the plane: one class in the middle, the other at both ends."""
    along = torch.linspace(-1, 1, 20)
    points = torch.stack([along, torch.zeros_like(along)], 1)
    return _toy("toy_line", ("middle", "ends"), points, (along.abs() > 0.5).long())


def curve() -> DataPlan:
    """Five points to regress."""
    points = torch.tensor([-2.0, -1.2, -0.3, 0.9, 2.0])[:, None]
    return _toy("toy_curve", (), points, torch.tensor([-0.4, 0.8, 0.1, -0.7, 0.5]))


def _toy(name: str, classes: tuple[str, ...], points: Tensor, labels: Tensor) -> DataPlan:
    once = Split(points[..., None, None], labels)
    train = once[torch.arange(len(once)).repeat(COPIES)]
    nothing = once.emptied()
    return DataPlan(
        name=name,
        classes=classes,
        preprocessing=Preprocessing(points.shape[1], (1, 1), *PIXEL_SCALES["unit"]),
        train=train,
        validation=nothing,
        calibration=nothing,
        test=nothing,
        is_points=True,
    )


def points_of(data: TrainingData) -> Split:
    """Each of a toy problem's points once."""
    return data.train[torch.arange(len(data.train) // COPIES)]
