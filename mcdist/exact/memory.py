"""Repeated calls, as in a sweep over seeds, solve a model once."""

import functools
import threading
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, cast

from mcdist.core.fingerprint import fingerprint
from mcdist.core.model import Model, Process

Subject = TypeVar("Subject", bound=Model | Process)
Parameters = ParamSpec("Parameters")
Answer = TypeVar("Answer")

KEPT = 8
_recent: dict[str, object] = {}  # the latest comes last
_lock = threading.Lock()  # a program may call mcdist from several threads
_UNKNOWN = object()


def remembered(
    function: Callable[Concatenate[Subject, Parameters], Answer],
) -> Callable[Concatenate[Subject, Parameters], Answer]:
    """Like `functools.lru_cache`, for a function of a model or a process, and of arrays."""

    @functools.wraps(function)
    def recall(subject: Subject, /, *args: Parameters.args, **keywords: Parameters.kwargs) -> Answer:
        key = fingerprint(function.__name__, subject.identity(), args, list(keywords.items()))
        with _lock:
            answer = _recent.pop(key, _UNKNOWN)
        if answer is _UNKNOWN:
            answer = function(subject, *args, **keywords)
        with _lock:
            _recent[key] = answer
            if len(_recent) > KEPT:
                del _recent[next(iter(_recent))]
        model = subject.model if isinstance(subject, Process) else cast(Model, subject)
        model.release_scratch()
        return cast(Answer, answer)

    return recall
