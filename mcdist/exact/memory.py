"""Repeated calls, as in a sweep over seeds, solve a model once."""

from collections.abc import Callable
from typing import Any, TypeVar

from mcdist.core.model import fingerprint

T = TypeVar("T")
KEPT = 8
_recent: dict[str, Any] = {}  # the latest comes last


def remembered(key: list[Any], compute: Callable[[], T]) -> T:
    name = fingerprint(key)
    value = _recent[name] = _recent.pop(name) if name in _recent else compute()
    if len(_recent) > KEPT:
        del _recent[next(iter(_recent))]
    return value
