"""Checks of one setting. Each takes its name and its value, and returns the value in its usual type."""

import collections
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple, get_args

from mcdist.errors import McdistError, unknown
from mcdist.io.usercode import names_function

Check = Callable[[str, Any], Any]
MOST_CANDIDATES, MOST_SCENARIOS = 100_000, 1000
COLUMNS = (
    *("episode", "step", "time", "state", "action", "reward", "behavior_prob", "behavior_logp", "target_prob"),
    *("terminated", "truncated", "probability", "next_state", "cluster", "count"),
)


def anything(name: str, value: object) -> object:
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise McdistError(f"{name} must be true or false, not {value!r}.")
    return value


def text(name: str, value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise McdistError(f"{name} must be a number, not {value!r}.")


def number_that(holds: Callable[[float], bool], in_words: str) -> Check:
    def check(name: str, value: Any) -> float:
        if not holds(number(name, value)):
            raise McdistError(f"{name} must be {in_words}, not {value}.")
        return float(value)

    return check


positive = number_that(lambda x: x > 0, "above 0")
not_negative = number_that(lambda x: x >= 0, "0 or more")
share = number_that(lambda x: 0 <= x <= 1, "between 0 and 1")
positive_share = number_that(lambda x: 0 < x <= 1, "above 0 and at most 1")
inner_share = number_that(lambda x: 0 < x < 1, "above 0 and below 1, such as 0.05")
level = number_that(lambda x: 0.5 <= x < 1, "at least 0.5 and below 1, such as 0.95")


def whole(least: int, most: int) -> Check:
    def check(name: str, value: Any) -> int:
        rounded = number(name, value)
        exact: Any = value if isinstance(value, Real) else rounded  # a float would round a large seed
        if not rounded.is_integer() or not least <= exact <= most:
            raise McdistError(f"{name} must be a whole number from {least} to {most:,}, not {value}.")
        return int(exact)

    return check


def step_limit(name: str, value: object) -> object:
    return value if value in (None, "auto") else whole(1, 1 << 25)(name, value)


def one_of(literal: Any) -> Check:
    def check(name: str, value: object) -> object:
        if not isinstance(value, str) or value not in get_args(literal):
            raise unknown(f"value of {name}", value, get_args(literal))
        return value

    return check


def or_model(check: Check) -> Check:
    """A scikit-learn estimator passes too, and so does one named as module:name."""
    return lambda name, value: value if hasattr(value, "fit") or names_function(value) else check(name, value)


def list_of(check_item: Check) -> Check:
    """One item stands for a list of one."""

    def check(name: str, value: Any) -> list[Any]:
        is_list = isinstance(value, list | tuple | range | set) or getattr(value, "ndim", 0) == 1
        items = list(value) if is_list else [value]
        if not items:
            raise McdistError(f"{name} must list at least one item.")
        return [check_item(name, item) for item in items]

    return check


def distinct(check_item: Check) -> Check:
    def check(name: str, value: object) -> list[object]:
        items: list[object] = list_of(check_item)(name, value)
        item, count = collections.Counter(items).most_common(1)[0]
        if count > 1:
            raise McdistError(f"{name} lists {item} more than once.")
        return items

    return check


def rising(check_item: Check) -> Check:
    return lambda name, value: sorted(set(list_of(check_item)(name, value)))


def column_names(name: str, value: object) -> list[str]:
    return list(dict.fromkeys(list_of(text)(name, value)))


def list_or_names(name: str, value: object) -> Any:
    return value if isinstance(value, Mapping) and value else list_of(anything)(name, value)


def metrics(name: str, value: object) -> list[str] | dict[str, str]:
    """A list of metrics, or a dict of them by name. Asking for none gives an empty list."""
    is_empty = isinstance(value, list | tuple | Mapping) and not value
    given = [] if is_empty else list_or_names(name, value)
    for metric in given.values() if isinstance(given, Mapping) else given:
        if not isinstance(metric, str):
            raise McdistError(f'A metric is a text, such as "sold/demand" or "max:queue", not {metric!r}.')
    return {str(key): metric for key, metric in given.items()} if isinstance(given, Mapping) else given


def numbers_by_name(name: str, value: object) -> dict[str, float]:
    return {str(key): number(f"{name}.{key}", item) for key, item in keywords(name, value).items()}


def bounds(name: str, value: object) -> list[float]:
    ends = list_of(number)(name, value)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise McdistError(f"{name} must be [low,high], not {ends}.")
    return ends


def keywords(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise McdistError(f"{name} must be a dict. On the command line, give each entry as {name}.NAME=VALUE.")
    return dict(value or {})


def _grid_values(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | Mapping) or not isinstance(value, Collection):
        raise McdistError(f"{name} must list its values, as in [1,2,3]. For a single value, use target_kwargs.")
    if not 0 < len(value) <= MOST_CANDIDATES:
        raise McdistError(f"{name} must list from 1 to {MOST_CANDIDATES:,} values, not {len(value):,}.")
    values = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
    return [_python_value(item) for item in values]


def _python_value(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value


def grid(name: str, value: Any) -> dict[str, list[Any]] | list[dict[str, Any]]:
    """The values of each keyword, or a list of points."""
    if isinstance(value, Mapping | None):
        return {str(key): _grid_values(f"{name}.{key}", values) for key, values in keywords(name, value).items()}
    if not (isinstance(value, list | tuple) and all(isinstance(point, Mapping) and point for point in value)):
        raise McdistError(
            f"{name} must give the values of each keyword, as in {name}.s=[10,20], or be a list of dicts."
        )
    return [{str(key): _python_value(item) for key, item in point.items()} for point in _grid_values(name, value)]


class Bound(NamedTuple):
    """A lower or upper bound on the mean of a metric."""

    is_lower: bool
    value: float

    def __str__(self) -> str:
        return f"{'>=' if self.is_lower else '<='}{self.value:.15g}"

    @classmethod
    def parse(cls, given: Any, name: str = "A constraint") -> "Bound":
        found = re.fullmatch(r"\s*([<>]=?|[≤≥])\s*(.+?)\s*(%?)\s*", str(given))
        if not found:
            raise McdistError(f"{name} must be a bound, such as '>=0.95' or '<=3', not {given!r}.")
        sign, digits, percent = found.groups()
        return cls(sign[0] in ">≥", number(f"The bound in {name}", digits) / (100 if percent else 1))


def constraints(name: str, value: Any) -> dict[str, list[str]]:
    def bound(name: str, given: Any) -> str:
        return str(Bound.parse(given, name))

    return {str(key): rising(bound)(f"{name}.{key}", item) for key, item in keywords(name, value).items()}


def scenarios(name: str, value: Any) -> dict[str, dict[str, Any]]:
    given = {str(key): keywords(f"{name}.{key}", item) for key, item in keywords(name, value).items()}
    if len(given) == 1 or len(given) > MOST_SCENARIOS:
        raise McdistError(f"{name} must name from 2 to {MOST_SCENARIOS:,} settings of the env, not {len(given):,}.")
    return given


def columns(name: str, value: object) -> dict[str, Any]:
    for key in keywords(name, value).keys() - COLUMNS:
        raise unknown("column", key, COLUMNS)
    return keywords(name, value)
