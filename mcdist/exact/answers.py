"""What a table says about a target before anything is sampled, and what must be true for sampling to work."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdist.core import graph
from mcdist.core.coverage import COVERED, check_model, gaps_between
from mcdist.core.model import Process
from mcdist.errors import McdistError
from mcdist.exact import bounds
from mcdist.exact.discount import discount_cut
from mcdist.exact.memory import remembered
from mcdist.exact.values import cut_chance, from_start, may_not_end, policy_values
from mcdist.exact.variance import SecondMoments, Variances

CUT_CHANCE = 1e-3


@dataclass(frozen=True)
class Exact:
    """All None without a table. Cells are states or pairs, as `values` asks."""

    value: float | None = None
    return_range: tuple[float, float] | None = None
    variances: Variances | None = None
    cell_values: np.ndarray | None = None
    cell_variances: Variances | None = None
    cell_gaps: np.ndarray | None = None


@remembered
def check_and_solve(
    process: Process,
    target: np.ndarray,
    behavior: np.ndarray | None,
    gamma: float,
    *,
    values: str = "start",
    use_model: bool = True,
    refuse_cuts: bool = False,
    return_range: Sequence[float] | None = None,
) -> Exact:
    """Refuse what cannot be estimated. `behavior` is None where it varied.

    `refuse_cuts` is for returns from later visits, under a limit that the user did not choose.
    """
    size = len(target)
    by_state = values == "states"
    target = process.unroll_target(target)
    whole = sampled = process.unrolled  # what is sampled may also end where the behavior comes to rest
    starts, limit = whole.starts, whole.max_steps
    if behavior is not None:
        behavior = process.unroll_behavior(behavior)
        check_model(whole, target, behavior)
        sampled = whole.until_rest(behavior)
        for role, policy in _roles(target, behavior).items():
            _check_ends(sampled, policy, role, refuse_cuts)
    v, q = policy_values(whole.model, target, gamma, limit)
    cells = (q if values == "actions" else v)[:size]
    del q  # as large as a policy
    exact = Exact(from_start(starts, v))
    if values != "start":
        gaps = _gaps(whole, sampled, target, behavior)
        if not by_state:
            gaps = whole.model.expected(np.append(gaps, False)) > 0
        exact = replace(exact, cell_values=cells.ravel(), cell_gaps=gaps[:size].ravel())
    if not use_model or behavior is None:
        return exact
    possible = bounds.return_range(sampled.model, (target > 0) | (behavior > 0), starts, gamma, limit)
    if return_range and possible:
        _check_range(return_range, *possible)
    moments = SecondMoments(sampled.model, target, behavior, gamma, limit, v)
    exact = replace(exact, return_range=possible, variances=moments.of_start(starts))
    if values == "start":
        return exact
    return replace(exact, cell_variances=moments.of_states(size) if by_state else moments.of_actions(cells))


def _check_range(claimed: Sequence[float], least: float, most: float) -> None:
    if max(claimed[0] - least, most - claimed[1]) > 1e-9 * max(abs(least), abs(most)):
        raise McdistError(f"The table allows returns from {least:g} to {most:g}, outside return_range. Leave it out.")


def _gaps(whole: Process, sampled: Process, target: np.ndarray, behavior: np.ndarray | None) -> np.ndarray:
    """The states from which the behavior's episodes cannot show the target's value."""
    gaps = np.zeros(len(target), bool) if whole.max_steps else may_not_end(sampled.model, target)
    if behavior is None or np.array_equal(behavior, target):
        return gaps
    departs = gaps_between(target, behavior) != COVERED
    return np.asarray(gaps | graph.leading_to(whole.model.matrix(target > 0), departs))


def _roles(target: np.ndarray, behavior: np.ndarray) -> dict[str, np.ndarray]:
    return {"target": target} if np.array_equal(behavior, target) else {"behavior": behavior, "target": target}


def _check_ends(process: Process, policy: np.ndarray, role: str, refuse_cuts: bool) -> None:
    limit = process.max_steps
    if limit is None:
        endless = may_not_end(process.model, policy) & (process.starts > 0)
        if endless.any():
            names = process.model.space.states.some_names(endless)
            raise McdistError(
                f"The {role} policy may never end an episode that starts in state {names}. "
                f"Set max_steps or gamma below 1, or mix in exploration with {role}_epsilon."
            )
    elif refuse_cuts and (chance := cut_chance(process.model, policy, process.starts, limit)) > CUT_CHANCE:
        raise McdistError(
            f"{chance:.1%} of the {role}'s episodes are cut at the limit of {limit} steps, so returns from later "
            "visits would mix horizons and be no value at all. Set max_steps=null for values without a limit, "
            f"or max_steps={limit} to accept it."
        )


def with_discount_cut(
    process: Process, behavior: np.ndarray, targets: Iterable[np.ndarray], gamma: float, by_visit: bool = False
) -> Process:
    """The process itself, unless it is discounted and has no end: then it is cut where the rest cannot matter."""
    if process.max_steps is not None or gamma == 1 or always_ends(process, behavior, targets):
        return process
    return replace(process, max_steps=discount_cut(gamma, by_visit))


def always_ends(process: Process, behavior: np.ndarray, targets: Iterable[np.ndarray]) -> bool:
    """Whether all these policies end their episodes, without the help of a step limit."""
    behavior = process.unroll_behavior(behavior)
    whole = process.unrolled.until_rest(behavior)
    policies = [behavior, *map(process.unroll_target, targets)]
    return not any(may_not_end(whole.model, policy)[whole.starts > 0].any() for policy in policies)
