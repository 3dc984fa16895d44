"""Judges a learned policy on a table, and lists what was learned."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.model import Process
from mcdist.errors import McdistError
from mcdist.estimators.moments import COUNT
from mcdist.exact.best import best, best_actions
from mcdist.exact.values import may_not_end, policy_values, start_value
from mcdist.policies.listed import policy_rows
from mcdist.tasks.control.improve import METHODS
from mcdist.tasks.control.learner import ControlLearner
from mcdist.tasks.targets import nullable

SAME_VALUE = 1e-7  # as a share of the optimum


@dataclass
class Scorer:
    """Its values are gains. `labels` gives the learner's label for each of the table's states, where the two differ."""

    process: Process
    gamma: float
    labels: list[str] | None = None

    def __post_init__(self) -> None:
        self.best = best_actions(self.process, self.gamma)
        try:
            optimum = best(self.process, self.gamma)
            self.optimal, self.optimal_policy_value = optimum.value, optimum.policy_value
            self.v = optimum.state_values
        except McdistError:  # a loop pays for ever
            self.optimal = self.optimal_policy_value = math.nan

    def rows(self, learner: ControlLearner) -> np.ndarray:
        """The learner's row for each of the table's states, or -1."""
        if self.labels is None:
            return np.arange(len(self.process.starts))
        number = {label: row for row, label in enumerate(learner.source.state_names)}
        return np.array([number.get(label, -1) for label in self.labels])

    def policy(self, learner: ControlLearner) -> np.ndarray:
        greedy = learner.policy()
        return np.vstack([greedy, np.full(greedy.shape[1], 1 / greedy.shape[1])])[self.rows(learner)]

    def never_ends(self, learner: ControlLearner) -> bool:
        return bool(may_not_end(self.process.model, self.policy(learner))[self.process.starts > 0].any())

    def value(self, policy: np.ndarray) -> float:
        """NaN only where rewards go on for ever undiscounted: a policy that never ends may well have a value."""
        return start_value(self.process, policy, self.gamma)

    def wrong_states(self, policy: np.ndarray, value: float) -> int | None:
        """Best actions may yet form a loop, or be too slow for the limit. Then the states that fall short count."""
        if self.best is None:
            return None
        model, limit = self.process.model, self.process.max_steps
        wrong = self.best.any(axis=1) & ((policy > 0) & ~self.best).any(axis=1)
        if not wrong[model.playable].any() and _falls_short(value, self.optimal):
            own = policy_values(model, policy, self.gamma, limit).v
            wrong = _falls_short(own, self.v)
        return int(wrong[model.playable].sum())


def _falls_short(value: Any, optimal: Any) -> Any:
    return np.isfinite(optimal) & ~np.greater_equal(value, optimal - SAME_VALUE * np.abs(optimal))


def learned_rows(learner: ControlLearner, with_fallback: bool) -> pa.Table:
    space, rows = learner.source.listing()
    policy = learner.policy()[rows]
    if not with_fallback or (space.closed and not space.available.all()):  # no one row * is legal everywhere
        return policy_rows(policy, space)
    return policy_rows(policy * learner.tried[rows, None], space, space.uniform()[0])


def value_rows(learner: ControlLearner, scorer: Scorer | None) -> pa.Table:
    """Q with its counts. It has no error bars: the policy changed while it was averaged."""
    (space, rows), values = learner.source.listing(), learner.values
    count = values.records[:, COUNT].reshape(values.q.shape)[rows]
    exact, optimal = np.full((2, *values.q.shape), np.nan)
    listed = count > 0
    if scorer:
        process = scorer.process
        place, own = np.unique(scorer.rows(learner), return_index=True)  # where two share a row, the first stands
        place, own = place[place >= 0], own[place >= 0]
        exact[place] = policy_values(process.model, scorer.policy(learner), scorer.gamma, process.max_steps).q[own]
        if scorer.best is not None:
            optimal[place] = scorer.best[own]
        if scorer.labels is None:
            listed |= space.available & process.model.playable[:, None]
    state, action = np.nonzero(listed)
    cell = rows[state], action
    columns = {
        "estimator": pa.repeat(METHODS[learner.rule.method], len(state)),
        "count": count[listed].astype(np.int64),
        "value": nullable(learner.rule.sign * values.q[cell]),
        "stderr": pa.nulls(len(state), pa.float64()),
        "exact": nullable(learner.rule.sign * exact[cell]),
        "greedy": learner.policy()[cell] == 1,
        "optimal": pa.array(optimal[cell] == 1, mask=np.isnan(optimal[cell])),
    }
    return pa.table({**space.states.beside_figures(state), **space.actions.take(action), **columns})
