"""Which unlabelled images are most worth labelling: the active learning of the OVNNI paper."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_CANDIDATES = 3000
"""Of a larger pool, only the least certain are compared."""
MAX_LABELLED = 1000
NEIGHBOURS = 20
CONTINUE_PROBABILITY = 0.85
"""The chance that a walk takes another step."""
WALKS = 16
"""From each image. It counts as covered if any of them reaches a labelled one."""
MIN_CLUSTER = 3
CLUSTER_DISTANCE = 0.7
"""The mean cosine distance up to which two groups of unknowns are one."""


class Suggestions(NamedTuple):
    indices: list[int]
    """The most useful first."""
    clusters: Tensor
    """(N,): each image's candidate new class, from 1 for the largest, or 0 for none."""


def suggest(
    embeddings: Tensor,
    certainty: Tensor,
    unknown: Tensor,
    count: int,
    labelled: Tensor | None = None,
) -> Suggestions:
    """An image needs a label if it is uncertain, and if random walks from it over look-alikes
    seldom reach a labelled image. Each pick is the one that meets the most need, and then counts as
    labelled. So picks are uncertain, typical of their kind rather than odd, and varied, and a new
    class is found even where the model is sure of it.

    `labelled` are training images' embeddings, if the model holds any."""
    candidates = certainty.argsort(stable=True)[:MAX_CANDIDATES]
    size, centre = len(candidates), embeddings.float().mean(0)
    nodes = embeddings[candidates].float()
    if labelled is not None:
        nodes = torch.cat([nodes, labelled[:MAX_LABELLED].float()])
    directions = F.normalize(nodes - centre)
    reaching = _chances_of_reaching(directions)[:size]

    # Logarithms, since many labelled images leave little need anywhere.
    log_missing = WALKS * (-reaching.clamp(max=1 - 1e-6)).log1p()
    log_need = (1 - torch.arange(size) / len(certainty)).log() + log_missing[:, size:].sum(1)
    reaching = reaching[:, :size].contiguous()
    picks: list[int] = []
    for _ in range(min(count, size)):
        need = log_need.softmax(0)
        gains = need @ reaching * need.sqrt()
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        log_need += log_missing[:, picks[-1]]
        log_need[picks[-1]] = -torch.inf

    directions = directions[:size]
    clusters = torch.zeros(len(certainty), dtype=torch.int64)
    is_unknown = unknown[candidates]
    clusters[candidates[is_unknown]] = _clusters(directions[is_unknown])
    others = unknown.index_fill(0, candidates, False)
    if others.any() and clusters.any():
        other_directions = F.normalize(embeddings[others].float() - centre)
        clusters[others] = _nearest_clusters(other_directions, directions, clusters[candidates])
    return Suggestions(candidates[picks].tolist(), _numbered_by_size(clusters))


def _chances_of_reaching(directions: Tensor) -> Tensor:
    """(N, N): that a walk from the row's image passes the column's before it stops."""
    similarity = (directions @ directions.T).fill_diagonal_(-1)
    cosines, nearest = similarity.topk(min(NEIGHBOURS, len(directions)))
    links = torch.zeros_like(similarity).scatter(1, nearest, cosines.clamp(min=0.01) ** 3)
    steps = F.normalize(links + links.T, p=1)
    visits = torch.linalg.inv(torch.eye(len(steps)) - CONTINUE_PROBABILITY * steps)
    return visits / visits.diagonal()


def _clusters(directions: Tensor) -> Tensor:
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(directions) < MIN_CLUSTER:
        return torch.zeros(len(directions), dtype=torch.int64)
    tree = linkage((torch.pdist(directions).square() / 2).numpy(), "average")
    found = torch.from_numpy(fcluster(tree, CLUSTER_DISTANCE, "distance")).long()
    return found * (found.bincount() >= MIN_CLUSTER)[found]


def _nearest_clusters(directions: Tensor, clustered: Tensor, clusters: Tensor) -> Tensor:
    """The cluster that average linkage would join each direction to, or 0 for none."""
    numbers = clusters[clusters > 0].unique()
    means = torch.stack([clustered[clusters == number].mean(0) for number in numbers])
    cosines, nearest = (directions @ means.T).max(1)
    return numbers[nearest] * (1 - cosines <= CLUSTER_DISTANCE)


def _numbered_by_size(clusters: Tensor) -> Tensor:
    sizes = clusters.bincount()[1:]
    numbers = sizes.argsort(descending=True, stable=True).argsort() + 1
    return F.pad(numbers, (1, 0))[clusters]
