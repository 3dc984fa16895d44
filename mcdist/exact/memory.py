"""Repeated calls, as in a sweep over seeds, solve a model once."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, cast

from mcdist.core.fingerprint import fingerprint
from mcdist.core.model import Model, Process

Subject = TypeVar("Subject", bound=Model | Process)
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

KEPT = 8
_recent: dict[str, object] = {}  # the latest comes last


def remembered(
    function: Callable[Concatenate[Subject, Arguments], Answer],
) -> Callable[Concatenate[Subject, Arguments], Answer]:
    """Like `functools.lru_cache`, for a function of a model or a process, and of arrays."""

    @functools.wraps(function)
    def recall(subject: Subject, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Answer:
        key = fingerprint(function.__name__, subject.identity(), args, list(keywords.items()))
        answer = cast(Answer, _recent.pop(key)) if key in _recent else function(subject, *args, **keywords)
        _recent[key] = answer
        if len(_recent) > KEPT:
            del _recent[next(iter(_recent))]
        model = subject.model if isinstance(subject, Process) else cast(Model, subject)
        model.release_scratch()
        return answer

    return recall
