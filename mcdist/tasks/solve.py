"""task=solve: true values and variances from a table, with no sampling."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.model import Model, Process
from mcdist.core.policy import policy_table
from mcdist.errors import McdistError
from mcdist.estimators.gate import QUANTILE
from mcdist.estimators.reading import WITH_EQUATIONS
from mcdist.exact import bounds, coverage
from mcdist.exact.answers import optimal_policy
from mcdist.exact.values import from_start, may_not_end, policy_values
from mcdist.exact.variance import SecondMoments, tail_index
from mcdist.problems.source import Source
from mcdist.results import Solution
from mcdist.settings import Settings
from mcdist.tasks import policies
from mcdist.tasks.estimates import nullable
from mcdist.tasks.problem import Problem, find_env, make_process, table_lookup, usual_target
from mcdist.tasks.running import Outcome, carry_out


class _Unsampled(Source):
    def __init__(self, process: Process, tables: list[np.ndarray]) -> None:
        self.space, self._identity = process.model.space, [process.identity(), tables]

    def identity(self) -> list[Any]:
        return self._identity


def _values(model: Model, v: np.ndarray, q: np.ndarray, which: str) -> pa.Table:
    """V has a null action. Both V and Q are listed, unless `values` picks one."""
    space, actions = model.space, model.space.actions.columns["action"]
    listed = np.column_stack(
        [model.playable & (which != "actions"), space.available & model.playable[:, None] & (which != "states")]
    )
    state, column = np.nonzero(listed)
    value, nothing = nullable(np.column_stack([v, q])[listed]), pa.nulls(len(state), pa.float64())
    return pa.table(
        {
            **space.states.take(state),
            "action": actions.take(pa.array(column - 1, mask=column == 0)),
            "estimator": pa.repeat("exact", len(state)),
            "count": nothing.cast(pa.int64()),
            "value": value,
            "stderr": nothing,
            "exact": value,
        }
    )


def _variances(
    process: Process, target: np.ndarray, behavior: np.ndarray, v: np.ndarray, settings: Settings
) -> dict[str, Any]:
    whole, target, behavior = process.unrolled, process.unroll_target(target), process.unroll_behavior(behavior)
    model, starts, limit = whole.model, whole.starts, whole.max_steps
    coverage.check_defined(model, behavior, starts > 0, "behavior")
    coverage.check_covered(whole, target, behavior)
    if limit is None and any(may_not_end(model, policy)[starts > 0].any() for policy in (target, behavior)):
        return {"notes": ["Some episodes never end, so sampling needs max_steps."]}
    variances = SecondMoments(
        model, target, behavior, settings.gamma, limit, np.tile(v, 1 + process.exploring)
    ).of_start(starts)
    variance = {name: float(getattr(variances, name)) for name in WITH_EQUATIONS}
    precision = settings.precision or 0.01
    return {
        "variance": variance,
        "infinite_variance": [name for name, x in variance.items() if math.isinf(x)],
        "weight_variance": max(float(variances.weight_square) - 1, 0),
        "tail_index": tail_index(model, target, behavior, starts),
        "return_range": bounds.return_range(model, (target > 0) | (behavior > 0), starts, settings.gamma, limit),
        "episodes_needed": {
            "precision": precision,
            # With weights of infinite variance, the gate never gives an interval.
            **{
                n: math.ceil(x * (QUANTILE / precision) ** 2) if x + variances.weight_square < 1e200 else None
                for n, x in variance.items()
            },
        },
    }


def _work(process: Process, name: str, target: np.ndarray, behavior: np.ndarray, settings: Settings) -> Outcome:
    model, gamma, limit = process.model, settings.gamma, process.max_steps
    coverage.check_defined(model, target, process.starts > 0, "target")
    v, q = policy_values(model, target, gamma, limit)
    answer: dict[str, Any] = {
        "exact": from_start(process.starts, v), "optimal": None, "max_steps": limit, "target": name,
        "variance": {}, "infinite_variance": [], "tail_index": None, "notes": [],
    }  # fmt: skip
    answer |= _variances(process, target, behavior, v, settings)
    tables = {"values": _values(model, v, q, settings.values)}
    try:
        best = optimal_policy(model, gamma, None if settings.behavior is None else behavior)
    except McdistError as error:
        answer["notes"].append(str(error))
    else:
        answer["optimal"] = from_start(process.starts, policy_values(model, best, gamma, limit).v)
        tables["policy"] = policy_table(best, model.space)
    return answer, tables


def solve(given: Any, settings: Settings) -> Solution:
    """The exact values of the target and of an optimal policy, and the variances under a behavior."""
    env, about = find_env(given)
    if not isinstance(env, Model):
        raise McdistError(
            "task=solve needs an env with a table. For a simulator or data, use task=evaluate or task=control."
        )
    if settings.save or settings.targets or settings.blend:
        raise McdistError("task=solve takes one target and samples nothing: leave out save, targets and blend.")
    process = make_process(env, settings.start, settings.step_limit(env.max_steps))
    behavior, targets = policies.resolve(
        settings, table_lookup(env.space, env, settings.gamma), usual_target(env.space)
    )
    ((name, target),) = targets.items()
    problem = Problem(_Unsampled(process, [target, behavior]), about, {})
    return carry_out(
        Solution, problem, settings, 0, ["values", "policy"], lambda _: _work(process, name, target, behavior, settings)
    )
