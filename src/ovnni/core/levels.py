"""Images of more than 8 bits."""

from collections.abc import Sequence
from typing import Any


def to_8_bits(levels: Any, black_and_white: Sequence[int] | None) -> Any:
    """For an array or a tensor of int64. By default, 16-bit values keep their high byte."""
    black, white = black_and_white or (0, 65535)
    return ((levels - black) * 256 // (white - black + 1)).clip(0, 255)
