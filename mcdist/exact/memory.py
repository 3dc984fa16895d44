"""Repeated calls, as in a sweep over seeds, solve a model once."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from mcdist.core.model import Model, Process, fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])
KEPT = 8
_recent: dict[str, Any] = {}  # the latest comes last


def remembered(function: Function) -> Function:
    """Like `functools.lru_cache`, for a function of a model or a process, and of arrays."""

    @functools.wraps(function)
    def recall(subject: Model | Process, *args: Any, **keywords: Any) -> Any:
        model = subject if isinstance(subject, Model) else subject.model
        key = fingerprint(function.__name__, subject.identity(), args, list(keywords.items()))
        _recent[key] = value = _recent.pop(key) if key in _recent else function(subject, *args, **keywords)
        if len(_recent) > KEPT:
            del _recent[next(iter(_recent))]
        model.release_scratch()
        return value

    return cast(Function, recall)
