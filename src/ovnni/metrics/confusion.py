"""What became of each class. A confusion is (K + 1, K, 2): counts by truth, with outliers last, by
predicted label, and by whether the threshold kept (0) or rejected (1) it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ovnni.core.labels import is_known
from ovnni.metrics.outcomes import Outcomes


def count_into(confusion: Tensor, outcomes: Outcomes) -> None:
    classes = confusion.shape[1]
    truth = outcomes.truth.where(is_known(outcomes.truth), classes)
    cells = (truth * classes + outcomes.label) * 2 + outcomes.unknown
    confusion.view(-1).index_add_(0, cells, confusion.new_ones(1).expand(len(cells)))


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
