"""SegmentMeIfYouCan's metrics on connected components (Chan et al. 2021)."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ovnni.core.labels import OUTLIER, VOID
from ovnni.metrics.undefined import ratio

LEVELS = np.arange(25, 80, 5) / 100


class Smallest(NamedTuple):
    """In pixels. Smaller predicted components are dropped, and smaller true ones are void."""

    predicted: int
    true: int


ANOMALIES, OBSTACLES = Smallest(500, 100), Smallest(50, 10)


def component_scores(
    flagged: np.ndarray, truth: np.ndarray, smallest: Smallest
) -> tuple[np.ndarray, np.ndarray]:
    """For one image, each true component's sIoU and each predicted one's PPV."""
    predicted = _components(flagged & (truth != VOID), smallest.predicted)
    true = _components(truth == OUTLIER, smallest.true)
    counted = (truth != VOID) & ((truth != OUTLIER) | (true > 0))
    shape = true.max() + 1, predicted.max() + 1
    cells = np.ravel_multi_index((true[counted], predicted[counted]), shape)
    overlap = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    shared, astray = overlap[1:, 1:], overlap[0, 1:]
    sious = shared.sum(1) / (overlap[1:].sum(1) + (shared > 0) @ astray)
    sizes = overlap[:, 1:].sum(0)
    return sious, shared.sum(0)[sizes > 0] / sizes[sizes > 0]


def _components(mask: np.ndarray, smallest: int) -> np.ndarray:
    """Numbered from 1, with diagonal neighbours joined."""
    numbered, _ = ndimage.label(mask, np.ones((3, 3)))
    is_kept = np.bincount(numbered.ravel()) >= smallest
    is_kept[0] = False
    return (is_kept.cumsum() * is_kept)[numbered]


def component_metrics(sious: np.ndarray, ppvs: np.ndarray) -> dict[str, float]:
    """From all images' components."""
    found = (sious[:, None] >= LEVELS).sum(0)
    errors = len(sious) - found + (ppvs[:, None] < LEVELS).sum(0)
    no_anomaly = "no anomaly is large enough to count"
    siou = ratio(sious.sum(), len(sious), no_anomaly)
    return {
        "component_siou": siou,
        "component_ppv": ratio(ppvs.sum(), len(ppvs), "no region is flagged"),
        "component_f1": float(np.mean(2 * found / (2 * found + errors))) if len(sious) else siou,
    }
