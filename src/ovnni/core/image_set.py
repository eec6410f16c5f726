"""A set of images, and of the groups that they were declared in, as 64-bit digests and as
sketches. It can tell whether it holds an image, and gives away neither its path nor its pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np

from ovnni.core.sketches import are_copies, sketch_rows


def _digests(keys: Iterable[str]) -> np.ndarray:
    content = b"".join(blake2b(key.encode(), digest_size=8).digest() for key in keys)
    return np.frombuffer(content, "<i8")


@dataclass(frozen=True, eq=False)
class ImageSet:
    digests: np.ndarray
    """In ascending order."""
    sketches: np.ndarray

    @classmethod
    def of(cls, keys: Iterable[str], sketches: Sequence[bytes]) -> Self:
        """`keys` are images' identities and groups' names."""
        return cls(np.unique(_digests(keys)), np.unique(sketch_rows(sketches), axis=0))

    def __or__(self, other: "ImageSet | None") -> Self:
        if other is None:
            return self
        sketches = np.unique(np.concatenate([self.sketches, other.sketches]), axis=0)
        return type(self)(np.union1d(self.digests, other.digests), sketches)

    def has_originals_of(self, sketches: Sequence[bytes]) -> np.ndarray:
        found = np.array([bool(sketch) for sketch in sketches], bool)
        found[found] = are_copies(sketch_rows(sketches), self.sketches)
        return found

    def contains(self, keys: Iterable[str]) -> np.ndarray:
        asked = _digests(keys)
        return self.digests.searchsorted(asked, "right") > self.digests.searchsorted(asked)
