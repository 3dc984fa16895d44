"""What a table says about a target before anything is sampled."""

import collections
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from mcdist.core.model import Model, Process, fingerprint
from mcdist.errors import McdistError
from mcdist.exact import bounds, coverage, limited
from mcdist.exact.discount import discount_cut
from mcdist.exact.optimal import Optimum
from mcdist.exact.values import cut_chance, from_start, may_not_end, policy_values, start_value
from mcdist.exact.variance import SecondMoments, Variances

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


def best_actions(process: Process, gamma: float) -> np.ndarray | None:
    """The optimal actions without a limit, or None if from some start there are none."""
    try:
        actions = optimum(process.model, gamma).best
    except McdistError:  # the values do not settle
        return None
    return actions if actions[process.starts > 0].any(axis=1).all() else None


def optimal_policy(process: Process, gamma: float, behavior: np.ndarray | None = None) -> np.ndarray:
    """A table by state: optimal without a limit or, where only the limit makes the problem finite, good within it."""
    model, limit = process.model, process.max_steps
    if limit and best_actions(process, gamma) is None:
        return remembered(["good", process.identity(), gamma], lambda: limited.good_policy(process, gamma, limit))
    if (unbounded := optimum(model, gamma).unbounded & (process.starts > 0)).any():
        raise McdistError(
            f"No policy is optimal: from state {model.space.states.name(int(unbounded.argmax()))}, "
            "a loop earns reward for ever. Set max_steps, or gamma below 1."
        )
    taken = None if behavior is None else behavior > 0
    return remembered(["optimal", model.digest, gamma, taken], lambda: optimum(model, gamma).policy(behavior))


@dataclass(frozen=True)
class Best:
    """Values are NaN where no policy has one."""

    value: float  # the most that any policy earns; under a limit, by heeding the steps that are left
    policy: np.ndarray  # the policy named optimal
    policy_value: float


def best_values(process: Process, gamma: float) -> np.ndarray:
    """By state, the most that any policy earns."""
    if process.max_steps:
        return limited.best_values(process.model, gamma, process.max_steps)
    return policy_values(process.model, optimal_policy(process, gamma), gamma, None).v


def best(process: Process, gamma: float, behavior: np.ndarray | None = None) -> Best:
    policy = optimal_policy(process, gamma, behavior)
    value = policy_value = start_value(process, policy, gamma)
    if process.max_steps:
        value = max(from_start(process.starts, best_values(process, gamma)), policy_value)  # equal but for rounding
    return Best(value, policy, policy_value)


def with_discount_cut(
    process: Process, behavior: np.ndarray, targets: Iterable[np.ndarray], gamma: float, by_visit: bool = False
) -> Process:
    """The process itself, unless it is discounted and has no end: then it is cut where the rest cannot matter."""
    if process.max_steps is not None or gamma == 1:
        return process
    behavior = process.unroll_behavior(behavior)
    whole = process.unrolled.until_rest(behavior)
    for policy in (behavior, *map(process.unroll_target, targets)):
        if may_not_end(whole.model, policy)[whole.starts > 0].any():
            return replace(process, max_steps=discount_cut(gamma, by_visit))
    return process


@dataclass(frozen=True)
class Exact:
    """All None without a table. Cells are states or pairs, as `values` asks."""

    value: float | None = None
    return_range: tuple[float, float] | None = None
    variances: Variances | None = None
    cell_values: np.ndarray | None = None
    cell_variances: Variances | None = None
    cell_gaps: np.ndarray | None = None


def check_and_solve(
    process: Process,
    target: np.ndarray,
    behavior: np.ndarray | None,
    gamma: float,
    *,
    values: str = "start",
    use_model: bool = True,
    refuse_cuts: bool = False,
    return_range: Any = None,
) -> Exact:
    """Refuse what cannot be estimated. `behavior` is None where it varied.

    `refuse_cuts` is for returns from later visits, under a limit that the user did not choose.
    """
    question = (target, behavior, gamma, values, use_model, refuse_cuts)
    exact = remembered([process.identity(), *question], lambda: _exact(process, *question))
    if return_range and exact.return_range:
        (low, high), (least, most) = return_range, exact.return_range
        if max(low - least, most - high) > 1e-9 * max(abs(least), abs(most)):
            raise McdistError(
                f"The table allows returns from {least:g} to {most:g}, outside return_range. Leave it out."
            )
    return exact


def _check(process: Process, target: np.ndarray, behavior: np.ndarray, refuse_cuts: bool) -> np.ndarray:
    """Returns the states from which the behavior's episodes cannot show the target's value."""
    policies = {"target": target} if np.array_equal(behavior, target) else {"behavior": behavior, "target": target}
    coverage.check_defined(process.model, behavior, process.starts > 0, next(iter(policies)))
    gaps = coverage.check_covered(process, target, behavior) if len(policies) > 1 else np.zeros(len(target), bool)
    sampled = process.until_rest(behavior)
    for role, policy in policies.items():
        coverage.check_ends(sampled, policy, role)
    if refuse_cuts and process.max_steps:
        _refuse_mixed_horizons(process, process.max_steps, policies.values())
    return gaps


def _exact(
    process: Process,
    target: np.ndarray,
    behavior: np.ndarray | None,
    gamma: float,
    values: str,
    use_model: bool,
    refuse_cuts: bool,
) -> Exact:
    size, limit, by_state = len(target), process.max_steps, values == "states"
    whole, target = process.unrolled, process.unroll_target(target)
    sampled, starts, gaps = whole.model, whole.starts, np.zeros(len(target), bool)
    if behavior is not None:
        behavior = process.unroll_behavior(behavior)
        gaps = _check(whole, target, behavior, refuse_cuts)
        sampled = whole.until_rest(behavior).model
    v, q = policy_values(whole.model, target, gamma, limit)
    exact = Exact(from_start(starts, v))
    cell_values = (v if by_state else q)[:size].ravel()
    if values != "start":
        if limit is None:
            gaps = gaps | may_not_end(sampled, target)
        if not by_state:
            gaps = whole.model.expected(np.append(gaps, False)) > 0
        exact = replace(exact, cell_values=cell_values, cell_gaps=gaps[:size].ravel())
    if not use_model or behavior is None:
        return exact
    moments = SecondMoments(sampled, target, behavior, gamma, limit, v)
    return_range = bounds.return_range(sampled, (target > 0) | (behavior > 0), starts, gamma, limit)
    exact = replace(exact, variances=moments.of_start(starts), return_range=return_range)
    if values == "start":
        return exact
    cells = moments.of_states() if by_state else moments.of_actions(q)
    return replace(exact, cell_variances=Variances(*(x[: len(cell_values)] for x in cells)))


def _refuse_mixed_horizons(process: Process, limit: int, policies: Iterable[np.ndarray]) -> None:
    chance = max(cut_chance(process.model, policy, process.starts, limit) for policy in policies)
    if chance > CUT_CHANCE:
        raise McdistError(
            f"{chance:.1%} of episodes are cut at the limit of {limit} steps, so returns from later visits would mix "
            "horizons and be no value at all. Set max_steps=null for values without a limit, "
            f"or max_steps={limit} to accept it."
        )
