"""The errors that a user is meant to read."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class OvnniError(Exception):
    """Something the user can fix. The command line prints the message without a traceback."""


def check_choice(what: str, name: object, choices: Iterable[str]) -> None:
    """Refuse a `name` that is not among `choices`, and suggest the nearest."""
    choices = list(choices)
    if name not in choices:
        nearest = get_close_matches(str(name), choices, n=1)
        hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
        raise OvnniError(f"Unknown {what} '{name}'.{hint} Choose from: {', '.join(choices)}.")


def check_number(
    name: str,
    value: object,
    *,
    minimum: float = 0,
    below: float = float("inf"),
    whole: bool = False,
) -> None:
    """Refuse a setting that is not a number in [minimum, below)."""
    is_number = isinstance(value, int) or (isinstance(value, float) and not whole)
    if not is_number or not minimum <= value < below:  # type: ignore[operator]
        kind = "a whole number" if whole else "a number"
        upper = f" and below {below:g}" if below < float("inf") else ""
        raise OvnniError(f"{name} must be {kind} of at least {minimum:g}{upper}, not {value!r}.")


def bullets(lines: Sequence[str], most: int = 30) -> str:
    more = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "\n".join(f"  - {line}" for line in [*lines[:most], *more])


def printable(text: str) -> str:
    """A file name must not get to move the terminal's cursor."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
