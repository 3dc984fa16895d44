"""The public API: evaluate, study, control and solve. Each takes a problem, and settings as keywords."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from mcdist.errors import McdistError
from mcdist.settings import Settings
from mcdist.tasks import evaluate as evaluation
from mcdist.tasks import solve as solving
from mcdist.tasks import study as studies
from mcdist.tasks.control import task as learning

P = ParamSpec("P")
R = TypeVar("R")


def _with_keywords(task: Callable[[Any, Settings], R], make: Callable[P, Settings]) -> Callable[Concatenate[Any, P], R]:
    """Give a task the typed keywords of `Settings`, which so are listed once."""
    keywords = inspect.signature(make).parameters

    def public(problem: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs.keys() - keywords.keys():
            nearest = difflib.get_close_matches(name, keywords, n=1)
            raise McdistError(f"Unknown setting {name!r}." + "".join(f" Did you mean {x}?" for x in nearest))
        return task(problem, make(*args, **kwargs))

    first = inspect.Parameter("problem", inspect.Parameter.POSITIONAL_ONLY)
    public.__name__ = public.__qualname__ = task.__name__
    public.__doc__, public.__signature__ = task.__doc__, inspect.Signature([first, *keywords.values()])  # type: ignore[attr-defined]
    return public


evaluate = _with_keywords(evaluation.evaluate, Settings)
study = _with_keywords(studies.study, Settings)
control = _with_keywords(learning.control, Settings)
solve = _with_keywords(solving.solve, Settings)
