"""Errors that a user can act on. The command prints them without a traceback."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from mcdist.secrets import without_secrets


class McdistError(ValueError):
    """Raised for a mistake in the settings or the data. Its message names the cause and the fix. It is a ValueError."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class UserCodeError(McdistError):
    """Raised when your own env or policy raises an exception. Its message holds that traceback. It is a McdistError."""


class CheckFailed(AssertionError):
    """Raised when a target is worse than `fail_if` allows. It is an AssertionError.

    The run has finished all the same, and the error's `result` is its `Evaluation`.
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def printable(text: str) -> str:
    """A user's labels must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def listing(items: Sequence[object], most: int = 10) -> str:
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def joined(parts: Sequence[str]) -> str:
    """As a sentence lists them: a, b and c."""
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last


def unknown(kind: str, name: object, known: Iterable[object]) -> McdistError:
    """The error for a mistyped name, with the nearest right one."""
    names = [str(item) for item in known]
    nearest = difflib.get_close_matches(str(name).lower(), names[:10_000], n=1)
    hint = f"Did you mean {nearest[0]}? " if nearest else ""
    return McdistError(f"Unknown {kind} {str(name)!r}. {hint}Choose from: {listing(names, 12)}.")
