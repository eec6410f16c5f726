"""What `ovnni calibrate --keep` would do to the test data, for the report's slider."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ovnni.core.labels import FIRST_OUTLIER_SET, RIGHT, WRONG
from ovnni.evaluation.records import Spread
from ovnni.model.calibration import threshold_for
from ovnni.model.model import Model

SHARES = [*(percent / 100 for percent in range(50, 100)), 0.995]


def threshold_curve(
    model: Model, records: np.ndarray, outlier_sets: Sequence[str]
) -> list[dict[str, Any]]:
    """Nothing for a model that does not hold its calibration certainties."""
    calibration = model.calibration
    if calibration.certainties is None:
        return []
    groups, points = FIRST_OUTLIER_SET + len(outlier_sets), []
    if model.task.has_masks:
        sizes, rejected = records["binned"].sum((0, 2)), records["rejected"].sum(0)
        above = records["ranked"].sum(0, dtype=np.int64).cumsum(1)
    else:
        sizes = np.bincount(records["group"], minlength=groups)
        rejected = np.bincount(records["group"][records["unknown"]], minlength=groups)
    for keep in sorted({*SHARES, model.keep}):
        threshold = threshold_for(calibration.certainties, keep, calibration.independent_images)
        if keep == model.keep:
            kept = sizes - rejected
        elif model.task.has_masks:
            kept = above[:, int(Spread.of(calibration).levels(torch.tensor(threshold)))]
        else:
            is_kept = records["certainty"] >= threshold
            kept = np.bincount(records["group"][is_kept], minlength=groups)
        known_kept = kept[RIGHT] + kept[WRONG]
        points.append(
            {
                "keep": keep,
                "known_kept": _share(known_kept, sizes[RIGHT] + sizes[WRONG]),
                "accuracy_kept": _share(kept[RIGHT], known_kept),
                "accepted": list(map(_share, kept[FIRST_OUTLIER_SET:], sizes[FIRST_OUTLIER_SET:])),
            }
        )
    return points


def _share(part: int, whole: int) -> float | None:
    return round(float(part / whole), 7) if whole else None
