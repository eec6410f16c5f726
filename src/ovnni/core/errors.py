"""The errors that a user is meant to read."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches


class OvnniError(Exception):
    """Something the user can fix. The command line prints the message without a traceback."""


class FileError(OvnniError):
    """What is wrong with one file. Those with one remedy are told together."""

    def __init__(self, path: object, cause: str, remedy: str = "") -> None:
        super().__init__(path, cause, remedy)
        self.path, self.cause, self.remedy = path, cause, remedy

    def __str__(self) -> str:
        return f"{self.path} {self.cause}. {self.remedy}".strip()


class UnreadableImageError(FileError):
    """An empty, truncated or otherwise undecodable file."""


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


def check_like_defaults(
    where: str, values: Mapping[str, object], defaults: Mapping[str, object]
) -> None:
    """Refuse text where a flag or a number belongs: 'no' would count as true."""
    for name, value in values.items():
        default = defaults.get(name)
        if isinstance(default, bool) and value not in (True, False):
            raise OvnniError(f"{where}.{name} must be true or false, not {value!r}.")
        if isinstance(default, int | float) and isinstance(value, str):
            raise OvnniError(f"{where}.{name} must be a number, not {value!r}.")


def bullets(lines: Sequence[str], most: int = 30) -> str:
    more = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "\n".join(f"  - {line}" for line in [*lines[:most], *more])


def printable(text: str) -> str:
    """A file name must not get to move the terminal's cursor."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
