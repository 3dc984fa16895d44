"""task=solve: true values and variances from a table, with no sampling."""

import math

import numpy as np
import pyarrow as pa

from mcdist.core.coverage import check_model
from mcdist.core.model import Model, Process
from mcdist.errors import McdistError
from mcdist.estimators.intervals.gate import normal_quantile
from mcdist.exact.answers import always_ends, with_discount_cut
from mcdist.exact.best import best, best_soft
from mcdist.exact.bounds import return_range
from mcdist.exact.discount import discount_horizon
from mcdist.exact.values import from_start, policy_values
from mcdist.exact.variance import SecondMoments, tail_index
from mcdist.policies.listed import policy_rows
from mcdist.policies.roles import choose_policies
from mcdist.problems.base import Problem
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Source
from mcdist.results.tasks import Solution
from mcdist.settings.checked import Settings
from mcdist.tasks.estimating.targets import nullable
from mcdist.tasks.run import Run

WITH_EQUATIONS = ("ordinary", "weighted", "per_decision")
USUAL_PRECISION = 0.01
MOST_SWEEPS = 100_000  # for the variance of weights over a discount's horizon


def solve(problem: Problem, settings: Settings) -> Solution:
    process = None if problem.stored else problem.process
    if process is None:
        raise McdistError(
            "task=solve needs an env with a transition table, and no wrapper, mask or vector form. "
            "For any other, or for data, use task=evaluate or task=control."
        )
    if settings.execution.executor == "ray":
        raise McdistError("task=solve samples nothing, so it runs here. Leave out executor=ray.")
    model, gamma = process.model, settings.problem.gamma
    policies = choose_policies(problem, settings.policies)
    (name,) = policies.targets
    target = policies.targets[name].table(model.space)
    behavior = policies.behavior.table(model.space)

    unsampled = Sampling(_Unsampled(process, [target, behavior]), {})
    with Run(Solution, problem, unsampled, settings, 0, ["values", "policy"], policies.run_user_code) as run:
        if run.finished:
            return run.finished
        check_model(process.unrolled, process.unroll_target(target), process.unroll_behavior(behavior))
        v, q = policy_values(model, target, gamma, process.max_steps)
        exact = from_start(process.starts, v)
        answer = Solution(exact=exact, target=name, max_steps=process.max_steps, epsilon=settings.control.epsilon)
        _add_spread(answer, process, target, behavior, v, settings)
        optimal = _add_optimum(answer, process, behavior, settings)
        tables = {"values": _values(model, v, q, settings.estimates.values)}
        if optimal is not None:
            tables["policy"] = policy_rows(optimal, model.space)
        return run.finish(answer, tables)


def _add_optimum(answer: Solution, process: Process, behavior: np.ndarray, settings: Settings) -> np.ndarray | None:
    """Fill in the optimal values. Returns the optimal policy, if there is one."""
    gamma, sign, epsilon = settings.problem.gamma, settings.problem.sign, settings.control.epsilon
    preferred = None if settings.policies.behavior is None else behavior
    gains = process.signed(sign)
    try:
        found = best_soft(gains, gamma, epsilon) if epsilon else best(gains, gamma, preferred)
    except McdistError as error:
        answer.notes.append(str(error))
        return None
    answer.optimal = sign * found.value
    answer.optimal_policy_value = sign * found.policy_value
    return found.policy


class _Unsampled(Source):
    def __init__(self, process: Process, tables: list[np.ndarray]) -> None:
        self.space = process.model.space
        self._identity: list[object] = [process.identity(), tables]

    def identity(self) -> list[object]:
        return self._identity


def _values(model: Model, v: np.ndarray, q: np.ndarray, which: str) -> pa.Table:
    """V has a null action. Both V and Q are listed, unless `values` picks one."""
    space, playable = model.space, model.playable[:, None]
    states = playable & (which != "actions")
    pairs = space.available & playable & (which != "states")
    listed = np.hstack([states, pairs])
    value = nullable(np.column_stack([v, q])[listed])
    state, column = np.divmod(np.flatnonzero(listed).astype(np.int32), listed.shape[1])
    action = pa.array(column - 1, mask=column == 0)
    nulls = pa.nulls(len(state), pa.int64())
    return pa.table(
        {
            **space.states.beside_figures(state),
            "action": space.actions.columns["action"].take(action),
            "estimator": pa.repeat("exact", len(state)),
            "count": nulls,
            "value": value,
            "stderr": nulls.view(pa.float64()),
            "exact": value,
        }
    )


def _add_spread(
    answer: Solution, process: Process, target: np.ndarray, behavior: np.ndarray, v: np.ndarray, settings: Settings
) -> None:
    """How the estimates from one episode of the behavior vary, and so how many episodes a run needs."""
    gamma = settings.problem.gamma
    precision = settings.estimates.precision or USUAL_PRECISION
    on_policy = np.array_equal(process.unroll_target(target), process.unroll_behavior(behavior))
    horizon = discount_horizon(gamma)
    if horizon and horizon <= MOST_SWEEPS and not on_policy:  # weights, unlike returns, depend on the cut
        process = with_discount_cut(process, behavior, [target], gamma)
    limit = process.max_steps
    ends = always_ends(process, behavior, [target])
    if not (ends or limit or (on_policy and horizon)):
        answer.notes.append("Some episodes never end, so sampling needs max_steps.")
        return
    target, behavior = process.unroll_target(target), process.unroll_behavior(behavior)
    whole = process.unrolled.until_rest(behavior)
    model, starts = whole.model, whole.starts
    variances = SecondMoments(model, target, behavior, gamma, limit, np.resize(v, len(target))).of_start(starts)
    stderr = precision / normal_quantile(settings.estimates.confidence)
    answer.episodes_needed = {"precision": precision}
    for name in WITH_EQUATIONS:
        variance = float(getattr(variances, name))
        answer.variance[name] = variance
        episodes = variance / stderr / stderr
        # Where the weights vary too much, the gate never gives an interval.
        answer.episodes_needed[name] = math.ceil(episodes) if episodes + variances.weight_square < 1e200 else None
        if math.isinf(variance) and limit is None:  # under a limit, it is only too large for a float
            answer.infinite_variance.append(name)
    answer.weight_variance = max(float(variances.weight_square) - 1, 0)
    answer.tail_index = tail_index(model, target, behavior, starts) if ends else math.inf
    bounds = return_range(model, (target > 0) | (behavior > 0), starts, gamma, limit)
    answer.return_range = list(bounds) if bounds else None
