"""task=solve: true values and variances from a table, with no sampling."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.model import Model, Process
from mcdist.errors import McdistError
from mcdist.estimators.gate import normal_quantile
from mcdist.exact import solution
from mcdist.policies.listed import policy_rows
from mcdist.policies.roles import choose_policies
from mcdist.problems.base import Problem, Sampling
from mcdist.problems.source import Source
from mcdist.results.tasks import Solution
from mcdist.settings.groups import EstimateSettings, Settings
from mcdist.tasks.run import Run
from mcdist.tasks.targets import nullable

WITH_EQUATIONS = ("ordinary", "weighted", "per_decision")
USUAL_PRECISION = 0.01


def solve(problem: Problem, settings: Settings) -> Solution:
    process = None if problem.stored else problem.process
    if process is None:
        raise McdistError(
            "task=solve needs an env with a table, and no wrapper, mask or vector form. "
            "For any other, or for data, use task=evaluate or task=control."
        )
    if settings.execution.executor == "ray":
        raise McdistError("task=solve samples nothing, so it runs here. Leave out executor=ray.")
    policies, model = choose_policies(problem, settings.policies), process.model
    (name,), (target,) = policies.targets, policies.targets.values()
    target_table, behavior = target.table(model.space), policies.behavior.table(model.space)

    epsilon = settings.control.epsilon
    unsampled = Sampling(_Unsampled(process, [target_table, behavior]), {})
    with Run(Solution, problem, unsampled, settings, 0, ["values", "policy"], policies.run_user_code) as run:
        if run.finished:
            return run.finished
        preferred = None if settings.policies.behavior is None else behavior
        gamma, sign = settings.problem.gamma, settings.problem.sign
        solved = solution.solve(process, target_table, behavior, gamma, preferred, epsilon or 0.0, sign)
        answer = Solution(
            exact=solved.value, target=name, max_steps=process.max_steps, epsilon=epsilon, notes=solved.notes
        )
        tables = {"values": _values(model, *solved.values, settings.estimates.values)}
        if solved.best:
            answer.optimal, answer.optimal_policy_value = solved.best.value, solved.best.policy_value
            tables["policy"] = policy_rows(solved.best.policy, model.space)
        if solved.spread:
            _add_spread(answer, solved.spread, settings.estimates)
        return run.finish(answer, tables)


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
            **space.states.beside_figures(state),
            "action": actions.take(pa.array(column - 1, mask=column == 0)),
            "estimator": pa.repeat("exact", len(state)),
            "count": nothing.cast(pa.int64()),
            "value": value,
            "stderr": nothing,
            "exact": value,
        }
    )


def _add_spread(answer: Solution, spread: solution.Spread, settings: EstimateSettings) -> None:
    precision = settings.precision or USUAL_PRECISION
    answer.episodes_needed = {"precision": precision}
    for name in WITH_EQUATIONS:
        variance = answer.variance[name] = float(getattr(spread.variances, name))
        answer.episodes_needed[name] = spread.episodes_needed(name, precision / normal_quantile(settings.confidence))
        if math.isinf(variance) and not spread.bounded:
            answer.infinite_variance.append(name)
    answer.weight_variance = max(float(spread.variances.weight_square) - 1, 0)
    answer.tail_index = spread.tail_index
    answer.return_range = list(spread.return_range) if spread.return_range else None
