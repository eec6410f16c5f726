"""Which unlabelled images are most worth labelling: the active learning of the OVNNI paper."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_CANDIDATES = 4000
"""Of a larger pool, only the least certain are compared."""
NEIGHBOURS = 10
MIN_CLUSTER = 3
SHARPNESS = 6
"""How strongly the least certain images are preferred."""
CLUSTER_DISTANCE = 0.7
"""The mean cosine distance up to which two groups of unknowns are one."""


class Suggestions(NamedTuple):
    indices: list[int]
    """The most useful first."""
    clusters: Tensor
    """(N,): each image's candidate new class, from 1 for the largest, or 0 for none."""


def suggest(embeddings: Tensor, certainty: Tensor, unknown: Tensor, count: int) -> Suggestions:
    """Greedily takes the image that best stands for the uncertain ones that nothing stands for yet.
    So picks are uncertain, typical of their kind rather than odd, and varied."""
    candidates = certainty.argsort(stable=True)[: max(MAX_CANDIDATES, count)]
    directions = F.normalize(embeddings[candidates].float() - embeddings.float().mean(0))
    similarity = directions @ directions.T
    ranks = torch.arange(len(candidates)) / len(certainty)
    need = (1 - ranks) ** SHARPNESS
    # A new class is uncertain throughout, where a known class has only a few uncertain images.
    nearest = similarity.topk(min(NEIGHBOURS, len(candidates))).indices
    need = need[nearest].mean(1).sqrt() * need.sqrt()

    closest = torch.zeros(len(candidates))
    picks: list[int] = []
    for _ in range(min(count, len(candidates))):
        # An early pick stands for its whole kind, and a later one only for its neighbours.
        covered = closest * (1 + 1.5 * 0.95 ** len(picks))
        gains = (similarity - covered).clamp_(min=0) @ need * need.sqrt()
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        closest = closest.maximum(similarity[picks[-1]])
    clusters = torch.zeros(len(certainty), dtype=torch.int64)
    is_unknown = unknown[candidates]
    clusters[candidates[is_unknown]] = _clusters(directions[is_unknown])
    return Suggestions(candidates[picks].tolist(), clusters)


def _clusters(directions: Tensor) -> Tensor:
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(directions) < MIN_CLUSTER:
        return torch.zeros(len(directions), dtype=torch.int64)
    tree = linkage((torch.pdist(directions).square() / 2).numpy(), "average")
    found = torch.from_numpy(fcluster(tree, CLUSTER_DISTANCE, "distance")).long()
    sizes = found.bincount()
    numbers = sizes.argsort(descending=True, stable=True).argsort() + 1
    return (numbers * (sizes >= MIN_CLUSTER))[found]
