"""What a table says about a target before anything is sampled."""

import collections
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mcdist.core.model import Model, Process, fingerprint
from mcdist.errors import McdistError
from mcdist.exact import bounds, coverage
from mcdist.exact.optimal import Optimum
from mcdist.exact.values import cut_chance, from_start, may_not_end, policy_values
from mcdist.exact.variance import SecondMoments, Variances
from mcdist.settings import Settings

T = TypeVar("T")
CUT_CHANCE = 1e-3
_recent: collections.OrderedDict[str, Any] = collections.OrderedDict()


def remembered(key: list[Any], compute: Callable[[], T]) -> T:
    """Repeated calls, as in a sweep over seeds, solve a model once."""
    name = fingerprint(key)
    value = _recent[name] = _recent.pop(name) if name in _recent else compute()
    if len(_recent) > 8:
        _recent.popitem(last=False)
    return value


def optimum(model: Model, gamma: float) -> Optimum:
    return remembered(["optimum", model.digest, gamma], lambda: Optimum(model, gamma))


def optimal_policy(model: Model, gamma: float, behavior: np.ndarray | None) -> np.ndarray:
    taken = None if behavior is None else behavior > 0
    return remembered(["optimal", model.digest, gamma, taken], lambda: optimum(model, gamma).policy(behavior))


@dataclass(frozen=True)
class Facts:
    """All None without a table. Cells are states or pairs, as `values` asks."""

    value: float | None = None
    return_range: tuple[float, float] | None = None
    variances: Variances | None = None
    cell_values: np.ndarray | None = None
    cell_variances: Variances | None = None
    cell_gaps: np.ndarray | None = None


def check_and_solve(process: Process, target: np.ndarray, behavior: np.ndarray | None, settings: Settings) -> Facts:
    """Refuse what cannot be estimated. `behavior` is None where it varied."""
    by_visit = settings.max_steps == "auto" and settings.by_visit
    key = [process.identity(), target, behavior, settings.gamma, settings.values, settings.use_model, by_visit]
    facts = remembered(key, lambda: _facts(process, target, behavior, settings, by_visit))
    if settings.return_range and facts.return_range:
        (low, high), (least, most) = settings.return_range, facts.return_range
        if max(low - least, most - high) > 1e-9 * max(abs(least), abs(most)):
            raise McdistError(
                f"The table allows returns from {least:g} to {most:g}, outside return_range. Leave it out."
            )
    return facts


def _facts(
    process: Process, target: np.ndarray, behavior: np.ndarray | None, settings: Settings, by_visit: bool
) -> Facts:
    size, gamma, limit = len(target), settings.gamma, process.max_steps
    whole, target = process.unrolled, process.unroll_target(target)
    model, starts, gaps = whole.model, whole.starts, np.zeros(len(target), bool)
    if behavior is not None:
        behavior = process.unroll_behavior(behavior)
        same = np.array_equal(behavior, target)
        coverage.check_defined(model, behavior, starts > 0, "target" if same else "behavior")
        coverage.check_ends(whole, behavior, "target" if same else "behavior")
        if not same:
            gaps = coverage.check_covered(whole, target, behavior)
            coverage.check_ends(whole, target, "target")
        if by_visit and limit:
            _refuse_mixed_horizons(whole, limit, [behavior] if same else [behavior, target])
    v, q = policy_values(model, target, gamma, limit)
    facts: dict[str, Any] = {"value": from_start(starts, v)}
    by_state = settings.values == "states"
    if settings.values != "start":
        gaps = gaps | may_not_end(model, target) if limit is None else gaps
        gaps = gaps if by_state else model.expected(np.append(gaps, False)) > 0
        facts |= {"cell_values": (v if by_state else q)[:size].ravel(), "cell_gaps": gaps[:size].ravel()}
    if settings.use_model and behavior is not None:
        moments = SecondMoments(model, target, behavior, gamma, limit, v)
        facts["variances"] = moments.of_start(starts)
        facts["return_range"] = bounds.return_range(model, (target > 0) | (behavior > 0), starts, gamma, limit)
        if settings.values != "start":
            cells = moments.of_states() if by_state else moments.of_actions(q)
            facts["cell_variances"] = Variances(*(x[: len(facts["cell_values"])] for x in cells))
    return Facts(**facts)


def _refuse_mixed_horizons(process: Process, limit: int, policies: list[np.ndarray]) -> None:
    chance = max(cut_chance(process.model, policy, process.starts, limit) for policy in policies)
    if chance > CUT_CHANCE:
        raise McdistError(
            f"{chance:.1%} of episodes are cut at the limit of {limit} steps, so returns from later visits would mix "
            "horizons and be no value at all. Set max_steps=null for values without a limit, "
            f"or max_steps={limit} to accept it."
        )
