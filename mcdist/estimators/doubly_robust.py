"""Doubly robust: per-decision importance sampling, plus the control variate V(s) - rho Q(s, a) at each step.

Q is a table of action values (`q_table.py`). On a log with features it is a regression instead (`fitted_q.py`).
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mcdist.core.arrays import in_slices
from mcdist.core.columns import LogRows
from mcdist.estimators.base import Estimator, Fitting
from mcdist.estimators.fitted_q import FittedQ, fit_q
from mcdist.estimators.importance import Backward
from mcdist.estimators.q_table import QTable, fit_tables
from mcdist.estimators.terms.backward import Variate
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.passes import Recurrence
from mcdist.estimators.training_rows import rows_of
from mcdist.policies.crossfit import recognise_model, units
from mcdist.policies.rows import RowPolicy
from mcdist.settings.groups import EstimateSettings

PIECE = 1 << 20  # rows times actions


class DoublyRobust(Backward):
    name = "doubly_robust"
    reads_states = True
    by_stretch = False
    folds = 2

    def __init__(self, q_hat: Sequence[QTable] = (), regressor: object = "fitted", is_robust: bool = True) -> None:
        self.q_hat = q_hat  # by target; the last serves any further ones
        self.regressor = regressor
        self.is_robust = is_robust

    def configured(self, settings: EstimateSettings, exact_q: Callable[[], list[np.ndarray]]) -> Estimator:
        if settings.q_hat not in ("exact", "zero"):
            return DoublyRobust(regressor=settings.q_hat)
        if settings.q_hat == "zero":
            return DoublyRobust([QTable.known(np.zeros((1, 1)))], is_robust=False)
        return DoublyRobust([QTable.known(q) for q in exact_q()])

    def fitted(self, fitting: Fitting) -> Estimator:
        if fitting.features and not self.q_hat:
            regressor = recognise_model("q_hat", self.regressor, "fitted", "predict")
            return RobustByRow(fit_q(regressor, fitting), fitting.row_policies, is_robust=True)
        tables = self.q_hat or fit_tables(fitting)
        if any(target.computed for target in fitting.row_policies):
            return RobustByRow(tables, fitting.row_policies, self.is_robust)
        return DoublyRobust(tables, is_robust=self.is_robust)

    def simplest(self, on_policy: bool, gamma: float) -> Estimator:
        return self

    def recurrence(self, batch: Batch) -> Recurrence:
        """A table's blocks all have the same outcomes, and so do a block's segments, so V and Q are found once."""
        place = self.name, batch.target
        made_for = self, batch.block.outcomes, batch.block.copy
        kept_for, variates = batch.work.kept.get(place, (None, None))
        if kept_for != made_for:
            variates = self.variates(batch)
            batch.work.kept[place] = made_for, variates
        return Recurrence(1.0, variates[batch.first_index & 1])

    def variates(self, batch: Batch) -> tuple[Variate, Variate]:
        """For blocks that start at an even and at an odd episode."""
        q_hat = self.q_hat[min(batch.target, len(self.q_hat) - 1)]
        policy = batch.work.policy(batch.target)
        outcomes = batch.block.outcomes
        by_state = np.zeros((2, outcomes.states))
        for states in in_slices(np.flatnonzero(np.bincount(outcomes.state)), outcomes.actions):
            chances = policy[states]
            by_state[:, states] = [(chances * q_hat.rows(parity, states)).sum(axis=1) for parity in (0, 1)]
        cell_of, _ = batch.block.outcomes.cells("actions")
        v = by_state.take(outcomes.state, axis=1)
        q = q_hat.by_cell.take(cell_of, axis=1, mode="clip")
        if batch.block.cluster is not None or batch.block.segment is not None:  # which have their own order
            parity = units(rows_of(batch.block)) & 1
            return _by_row(np.choose(parity, v), np.choose(parity, q))
        return Variate(v, q, 0), Variate(v, q, 1)


class RobustByRow(DoublyRobust):
    """Doubly robust on a log where Q or the target depends on features or other columns."""

    name = DoublyRobust.name

    def __init__(self, q: Sequence[QTable | FittedQ], targets: Sequence[RowPolicy], is_robust: bool) -> None:
        super().__init__(is_robust=is_robust)
        self.q = q  # by target; the last serves any further ones
        self.targets = targets

    def variates(self, batch: Batch) -> tuple[Variate, Variate]:
        pieces = _in_pieces(rows_of(batch.block), batch.block.outcomes.actions)
        v, q = np.hstack([self._values(rows, batch) for rows in pieces])
        return _by_row(v, q)

    def _values(self, rows: LogRows, batch: Batch) -> list[np.ndarray]:
        """V, and Q of the action taken. Q is needed only for the target's actions, since the others' ratio is 0."""
        outcomes = batch.block.outcomes
        model = self.q[min(batch.target, len(self.q) - 1)]
        made_for = model, outcomes, rows.first
        chances = self.targets[batch.target].distribution(rows, outcomes.actions)
        kept_for, q, is_known = batch.work.kept.get("Q", (None, None, None))
        if kept_for != made_for:  # targets may share a model
            q, is_known = np.zeros(chances.shape), np.zeros(chances.shape, bool)
        wanted = (chances > 0) & ~is_known
        if wanted.any():
            q = q + model.at(rows, wanted)
        batch.work.kept["Q"] = made_for, q, is_known | wanted
        return [np.einsum("ij,ij->i", chances, q), q[np.arange(len(q)), rows.action]]


def _in_pieces(rows: LogRows, actions: int) -> Iterator[LogRows]:
    """Whole episodes, few enough to hold a number for each row and action."""
    ends = np.append(0, rows.lengths.cumsum())
    firsts = np.unique(ends[:-1] * actions // PIECE, return_index=True)[1]
    for first, stop in itertools.pairwise([*firsts.tolist(), len(rows.lengths)]):
        yield rows.part(first, stop)


def _by_row(v: np.ndarray, q: np.ndarray) -> tuple[Variate, Variate]:
    """The same variate for both parities, where each row's values already come from its own fold."""
    variate = Variate(np.stack([v, v]), np.stack([q, q]))
    return variate, variate
