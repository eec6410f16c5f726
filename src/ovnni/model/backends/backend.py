"""The contract of a back end."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ovnni.core.errors import OvnniError
from ovnni.tasks.answers import ScoredImage


class Prepared(NamedTuple):
    inputs: np.ndarray
    """(1, C, h, w) at the networks' size, not yet normalised."""
    size: tuple[int, int]
    """The image's own."""


Prepare = Callable[[Any], Prepared | OvnniError]


class Backend(Protocol):
    def score(self, images: Sequence[Any], prepare: Prepare) -> Iterator[ScoredImage | OvnniError]:
        """In order. It calls `prepare` in threads of its own, and passes its errors on."""
