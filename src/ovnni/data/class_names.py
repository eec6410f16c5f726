"""Class names that mean something, and the order of the others."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from ovnni.data.images.listing import normalised_name

UNKNOWN = "unknown"
UNTAGGED = ("no_label", "unlabeled", "unlabelled")
"""Labelling tools file the images that nobody has tagged under these."""
NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(E[+-][0-9]{2})?")


def plain_class_name(name: str) -> str:
    """With one spelling of accents, and of spaces."""
    return normalised_name(" ".join(name.split()))


def unknown_labels(classes: Sequence[str]) -> list[int]:
    """The labels of what the user calls unknown, which is never a known class."""
    return [label for label, name in enumerate(classes) if name.casefold() == UNKNOWN]


def is_untagged(name: str) -> bool:
    return name.casefold() in UNTAGGED


def in_class_order(names: Iterable[str]) -> list[str]:
    """Sorted as text, but with the numbers among them in the order of their values."""
    ordered = sorted(names)
    numbers = iter(sorted(filter(NUMBER.fullmatch, ordered), key=Decimal))
    return [next(numbers) if NUMBER.fullmatch(name) else name for name in ordered]
