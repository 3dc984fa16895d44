"""All that a table says of a target: its values, the optimum, and how well a behavior would estimate it."""

import math
from dataclasses import dataclass

import numpy as np

from mcdist.core.model import Process
from mcdist.errors import McdistError
from mcdist.exact import bounds, coverage
from mcdist.exact.answers import Best, best, with_discount_cut
from mcdist.exact.discount import discount_horizon
from mcdist.exact.soft import best_soft
from mcdist.exact.values import Values, from_start, may_not_end, policy_values
from mcdist.exact.variance import SecondMoments, Variances, tail_index

MOST_SWEEPS = 100_000  # for the variance of weights over a discount's horizon


@dataclass(frozen=True)
class Spread:
    """How the estimates from one episode of the behavior vary."""

    variances: Variances
    bounded: bool  # episodes are cut, so a variance of inf is only too large for a float
    tail_index: float  # of the weights without a limit; inf if they have no heavy tail
    return_range: tuple[float, float] | None

    def episodes_needed(self, estimator: str, stderr: float) -> int | None:
        """None where the weights vary so much that the gate never gives an interval."""
        variance = float(getattr(self.variances, estimator))
        episodes = variance / stderr / stderr
        return math.ceil(episodes) if episodes + self.variances.weight_square < 1e200 else None


@dataclass(frozen=True)
class Solved:
    value: float  # NaN if the target has none
    values: Values
    spread: Spread | None  # None if the episodes cannot be sampled
    best: Best | None  # None if no policy is optimal
    notes: list[str]


def _spread(process: Process, target: np.ndarray, behavior: np.ndarray, gamma: float, v: np.ndarray) -> Spread | None:
    on_policy = np.array_equal(process.unroll_target(target), process.unroll_behavior(behavior))
    horizon = discount_horizon(gamma)
    if horizon and horizon <= MOST_SWEEPS and not on_policy:  # weights, unlike returns, depend on the cut
        process = with_discount_cut(process, behavior, [target], gamma)
    whole, target, behavior = process.unrolled, process.unroll_target(target), process.unroll_behavior(behavior)
    coverage.check_defined(whole.model, behavior, whole.starts > 0, "behavior")
    coverage.check_covered(whole, target, behavior)
    whole = whole.until_rest(behavior)
    model, starts, limit = whole.model, whole.starts, whole.max_steps
    endless = any(may_not_end(model, policy)[starts > 0].any() for policy in (target, behavior))
    if endless and limit is None and not (on_policy and horizon):
        return None
    moments = SecondMoments(model, target, behavior, gamma, limit, np.tile(v, 1 + process.exploring))
    return Spread(
        variances=moments.of_start(starts),
        bounded=limit is not None,
        tail_index=math.inf if endless else tail_index(model, target, behavior, starts),
        return_range=bounds.return_range(model, (target > 0) | (behavior > 0), starts, gamma, limit),
    )


def solve(
    process: Process,
    target: np.ndarray,
    behavior: np.ndarray,
    gamma: float,
    preferred: np.ndarray | None,
    epsilon: float = 0.0,
    sign: int = 1,
) -> Solved:
    """Among optimal actions, those that the policy `preferred` takes come first. `epsilon` keeps the best soft."""
    coverage.check_defined(process.model, target, process.starts > 0, "target")
    values = policy_values(process.model, target, gamma, process.max_steps)
    spread = _spread(process, target, behavior, gamma, values.v)
    notes = [] if spread else ["Some episodes never end, so sampling needs max_steps."]
    try:
        gains = process.signed(sign)
        found = best_soft(gains, gamma, epsilon) if epsilon else best(gains, gamma, preferred)
        optimum = Best(sign * found.value, found.policy, sign * found.policy_value)
    except McdistError as error:
        optimum = None
        notes.append(str(error))
    return Solved(from_start(process.starts, values.v), values, spread, optimum, notes)
