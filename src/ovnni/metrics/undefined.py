"""A metric that has no value."""

from typing import Self


class Undefined(float):
    """NaN, with the reason."""

    reason: str

    def __new__(cls, reason: str) -> Self:
        undefined = super().__new__(cls, "nan")
        undefined.reason = reason
        return undefined

    def __repr__(self) -> str:
        return f"Undefined({self.reason!r})"


def ratio(part: float, whole: float, reason_if_empty: str) -> float:
    return float(part / whole) if whole else Undefined(reason_if_empty)
