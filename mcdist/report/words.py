"""Numbers and names as they are shown. Digits follow the error."""

import math
import re

from mcdist.results.base import Result
from mcdist.results.estimates import Interval
from mcdist.results.tasks import Control, Evaluation


def number(value: float | None, missing: str = "none") -> str:
    """A number that has no error to round it by."""
    if value is None:
        return missing
    if value == 0 or 1e-2 <= abs(value) < 1e12:
        return f"{value + 0.0:.6f}" if abs(value) < 1e3 else f"{value:.3f}"
    return f"{value:.6g}"


def rounded(value: float | None, error: float | None = None, digits: int = 2) -> str:
    """To the place of the error's first `digits`. With no error known it is rough, and with an error of 0, exact."""
    if value is None:
        return "none"
    if not error:
        return f"{value:.6g}" if error == 0 else f"{value:.{digits + 1}g}"
    places = digits - 1 - math.floor(math.log10(error))
    if not -9 < places < 9:
        significant = digits + math.floor(math.log10(abs(value) / error + 1))
        return f"{value:.{min(significant, 17)}g}"
    return f"{round(value, places) + 0.0:,.{max(places, 0)}f}"


def error_of(bounds: Interval | None) -> float | None:
    """Roughly the standard error behind an interval."""
    return None if bounds is None else (bounds[1] - bounds[0]) / 4


def interval(bounds: Interval | None, digits: int = 2) -> str:
    if bounds is None:
        return "withheld"
    low, high = (rounded(end, error_of(bounds), digits) for end in bounds)
    return f"[{low}, {high}]"


def with_interval(result: Result, value: float, bounds: Interval) -> str:
    """A number and its interval, rounded alike, so that it stays inside."""
    return f"{rounded(value, error_of(bounds))} ({level(result)} interval {interval(bounds)})"


def roughly(value: float) -> str:
    """A positive number, to two digits."""
    return rounded(value, value)


def percent(share: float, sign: str = "") -> str:
    """`sign` is "+" to show that of a positive share too."""
    if abs(share) >= 0.0995:
        return f"{share:{sign},.0%}"
    return f"{100 * share:{sign}.2g}%"


def may_have_missed(share: float) -> str:
    """The start of a sentence on an outcome whose chance is below `share`."""
    one_in = about(1 / share) if share < 0.5 else f"{1 / share:.1f}"
    return f"An outcome rarer than 1 in {one_in} may not have come up"


def about(count: float) -> str:
    """A count, to two digits."""
    return f"{float(f'{count:.2g}'):,.0f}" if count < 1e12 else f"{count:.1e}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {plural(noun, count)}"


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def counted_as(count: int, state: str) -> str:
    """Such as "1 is worse" or "3 are worse"."""
    return f"{count:,} {'is' if count == 1 else 'are'} {state}"


def unit(result: Result) -> str:
    """What the run counts. A log whose episodes each have one step is a table of rows to its owner."""
    is_one_step = isinstance(result, Evaluation | Control) and result.steps == result.episodes
    return "row" if is_one_step and result.is_from_data else "episode"


def counted_units(result: Result, count: int) -> str:
    return counted(count, unit(result))


def in_units(result: Result, reason: str) -> str:
    """A reason or an assumption, which estimators give in episodes, in the run's own unit."""
    if unit(result) == "episode":
        return reason
    reason = re.sub(r"\b([Aa])n episode\b", r"\1 episode", reason)
    return re.sub(r"(?<![\w.=])episode(?=s?\b(?!=))", "row", reason)


def level(result: Result) -> str:
    return f"{100 * result.confidence:g}%"


def within(max_steps: int | None) -> str:
    return f" within {max_steps:,} steps" if max_steps else ""


def called(policy: str) -> str:
    """A policy's name, without what Python adds to that of a script's function."""
    return re.sub(r"([\w.]+:)?<lambda>", "the policy", policy.replace("__main__:", ""))


def subject(result: Result) -> str:
    env = result.settings.get("env") or {}
    made_by = env.get("factory") and called(str(env["factory"]))
    return str(result.settings.get("data") or env.get("id") or made_by or env.get("path") or env["name"])


def behavior_name(result: Evaluation) -> str:
    return "current practice" if result.is_from_data else "the behavior"


def yardstick(result: Evaluation) -> str:
    """What differences are taken from."""
    return called(result.compare_to or behavior_name(result))
