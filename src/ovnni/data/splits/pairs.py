"""Groups of images from pairs of their indices."""

from collections.abc import Hashable, Iterable

import numpy as np

Pairs = list[tuple[int, int]]


def components(count: int, pairs: Pairs | np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def chained(keys: Iterable[tuple[int, Hashable]]) -> Pairs:
    """Joins each index to the first that has its key."""
    firsts: dict[Hashable, int] = {}
    return [(firsts.setdefault(key, index), index) for index, key in keys]
