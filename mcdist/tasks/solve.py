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
from mcdist.exact import solution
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


def _spread(spread: solution.Spread | None, precision: float) -> dict[str, Any]:
    if spread is None:
        return {"variance": {}, "infinite_variance": [], "tail_index": None}
    variance = {name: float(getattr(spread.variances, name)) for name in WITH_EQUATIONS}
    needed = {name: spread.episodes_needed(name, precision / QUANTILE) for name in variance}
    return {
        "variance": variance,
        "infinite_variance": [name for name, x in variance.items() if math.isinf(x) and not spread.bounded],
        "tail_index": spread.tail_index,
        "weight_variance": max(float(spread.variances.weight_square) - 1, 0),
        "return_range": spread.return_range,
        "episodes_needed": {"precision": precision, **needed},
    }


def _work(process: Process, name: str, target: np.ndarray, behavior: np.ndarray, settings: Settings) -> Outcome:
    preferred = None if settings.behavior is None else behavior
    solved = solution.solve(process, target, behavior, settings.gamma, preferred)
    best, model = solved.best, process.model
    answer = {
        "exact": solved.value,
        "optimal": best and best.value,
        "optimal_policy_value": best and best.policy_value,
        "max_steps": process.max_steps,
        "target": name,
        "notes": solved.notes,
        **_spread(solved.spread, settings.precision or 0.01),
    }
    tables = {"values": _values(model, *solved.values, settings.values)}
    if best:
        tables["policy"] = policy_table(best.policy, model.space)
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
        settings, table_lookup(env.space, process, settings.gamma), usual_target(env.space)
    )
    ((name, target),) = targets.items()
    problem = Problem(_Unsampled(process, [target, behavior]), about, {})
    return carry_out(
        Solution, problem, settings, 0, ["values", "policy"], lambda _: _work(process, name, target, behavior, settings)
    )
