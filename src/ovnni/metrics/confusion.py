"""What became of each class. A confusion is (K + 1, K, 2): counts by truth, with outliers last, by
predicted label, and by whether the threshold kept (0) or rejected (1) it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ovnni.core.labels import OUTLIER
from ovnni.metrics.counting import count_cells
from ovnni.metrics.outcomes import Outcomes


def count_into(confusion: Tensor, outcomes: Outcomes) -> None:
    classes = confusion.shape[1]
    truth = outcomes.truth.where(outcomes.truth != OUTLIER, classes)
    cells = (truth * classes + outcomes.label) * 2 + outcomes.unknown  # Void's are negative.
    confusion += count_cells(cells.flatten(), confusion.numel()).view_as(confusion)


def by_class(confusion: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Each class's count, recall, IoU and share kept. A share of nothing is None."""
    known = confusion[:-1].sum(2)
    rows = []
    for label, name in enumerate(classes):
        count, hits = int(known[label].sum()), int(known[label, label])
        union = count + int(known[:, label].sum()) - hits
        rows.append(
            {
                "class": name,
                "count": count,
                "recall": hits / count if count else None,
                "iou": hits / union if union else None,
                "kept": int(confusion[label, :, 0].sum()) / count if count else None,
            }
        )
    return rows
