"""A set of images, and of the groups that they were declared in, as 64-bit digests. It can tell
whether it holds an image, and gives away neither its path nor its pixels."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np


def _digests(keys: Iterable[str]) -> np.ndarray:
    content = b"".join(blake2b(key.encode(), digest_size=8).digest() for key in keys)
    return np.frombuffer(content, "<i8")


@dataclass(frozen=True, eq=False)
class ImageSet:
    digests: np.ndarray
    """In ascending order."""

    @classmethod
    def of(cls, keys: Iterable[str]) -> Self:
        """`keys` are images' identities and groups' names."""
        return cls(np.unique(_digests(keys)))

    def __or__(self, other: "ImageSet | None") -> Self:
        return self if other is None else type(self)(np.union1d(self.digests, other.digests))

    def contains(self, keys: Iterable[str]) -> np.ndarray:
        asked = _digests(keys)
        return self.digests.searchsorted(asked, "right") > self.digests.searchsorted(asked)
