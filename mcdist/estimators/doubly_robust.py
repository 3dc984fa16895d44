"""Doubly robust: per-decision importance sampling, plus the control variate V(s) - rho Q(s, a) at each step.

Q is a table of action values, cross-fitted: even episodes or clusters use the odd ones' table, and the reverse.
On a log with features it is a regression instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.episodes import Outcomes, counting
from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.batch import Batch, Recurrence
from mcdist.estimators.cells import add_cells
from mcdist.estimators.fitted_q import fit_q
from mcdist.estimators.importance import Backward, Weighted
from mcdist.estimators.moments import CENTRE, COUNT, D, Z
from mcdist.estimators.request import Request
from mcdist.estimators.returns import Variate
from mcdist.estimators.sample import NOT_WITH_COUNTS, FirstPass, rows_of
from mcdist.estimators.tally import CellMoments, Tally
from mcdist.policies.base import RowPolicy
from mcdist.policies.models import recognise_model, units
from mcdist.settings.groups import EstimateSettings

FIT_EPISODES = 100_000  # the table is fitted on at most this many, the first of the run


class DoublyRobust(Backward):
    name = "doubly_robust"
    reads_states, by_segment = True, False

    def __init__(self, q_hat: Sequence[np.ndarray] = (), regressor: Any = "fitted", is_robust: bool = True) -> None:
        self.q_hat = q_hat  # by target: [parity that it serves, state, action]. The last serves any further target.
        self.regressor, self.is_robust = regressor, is_robust

    def configured(self, settings: EstimateSettings, exact_q: Callable[[], list[np.ndarray]]) -> Estimator:
        if settings.q_hat not in ("exact", "zero"):
            return DoublyRobust(regressor=settings.q_hat)
        tables = exact_q() if settings.q_hat == "exact" else [np.zeros((1, 1))]
        return DoublyRobust([np.nan_to_num(np.stack([q, q])) for q in tables], is_robust=settings.q_hat == "exact")

    def fitted(self, request: Request, first_pass: FirstPass) -> Estimator:
        if "features" in request.columns and not self.q_hat:
            regressor = recognise_model("q_hat", self.regressor, "fitted", "predict")
            return RobustByRow(fit_q(regressor, request, first_pass), request.row_policies, True)
        tables = self.q_hat or _fitted_tables(request, first_pass)
        if request.columns:
            return RobustByRow([functools.partial(_look_up, q) for q in tables], request.row_policies, self.is_robust)
        return DoublyRobust(tables, is_robust=self.is_robust)

    def simplest(self, on_policy: bool, gamma: float) -> Estimator:
        return self

    def recurrence(self, batch: Batch) -> Recurrence:
        """A table's blocks all have the same outcomes, and so do a block's segments, so V and Q are found once."""
        outcomes, kept = batch.block.outcomes, batch.work.kept.get((self.name, batch.target))
        if kept is None or kept[:2] != (self, outcomes):
            kept = batch.work.kept[self.name, batch.target] = self, outcomes, self.variates(batch)
        return Recurrence(1.0, kept[2][batch.first_index & 1])

    def variates(self, batch: Batch) -> tuple[Variate, Variate]:
        q_hat = self.q_hat[min(batch.target, len(self.q_hat) - 1)]
        return _variates(q_hat, batch.work.policy(batch.target), batch.block.outcomes)


class RobustByRow(DoublyRobust):
    """On a log where Q, the target or the folds depend on further columns."""

    name = DoublyRobust.name

    def __init__(self, q: Sequence[Callable[[LogRows], np.ndarray]], targets: Sequence[RowPolicy], is_robust: bool):
        self.q, self.targets, self.is_robust = q, targets, is_robust

    def variates(self, batch: Batch) -> tuple[Variate, Variate]:
        rows, outcomes = rows_of(batch.block), batch.block.outcomes
        model, kept = self.q[min(batch.target, len(self.q) - 1)], batch.work.kept.get("Q")
        if kept is None or kept[:2] != (model, outcomes):  # targets may share a model
            kept = batch.work.kept["Q"] = model, outcomes, model(rows)
        chances = self.targets[batch.target].distribution(rows, outcomes.actions)
        q = np.broadcast_to(kept[2], chances.shape)
        v, taken = (chances * q).sum(axis=1), q[np.arange(len(q)), rows.action]
        variate = Variate(np.stack([v, v]), np.stack([taken, taken]))  # a row's fold is already heeded
        return variate, variate


def _look_up(q_hat: np.ndarray, rows: LogRows) -> np.ndarray:
    return q_hat[units(rows) & 1, np.minimum(rows.state, q_hat.shape[1] - 1)]


def _fitted_tables(request: Request, first_pass: FirstPass) -> list[np.ndarray]:
    if "count" in request.columns:
        raise McdistError(NOT_WITH_COUNTS)
    on_policy = request.on_policy[: len(request.on_policy) - request.compared]
    fitting = _Fitting(
        (), on_policy, request.gamma, request.actions, request.recurs, None, request.counted_steps, "actions"
    )
    totals = first_pass(fitting, FIT_EPISODES)
    return [_table(totals[slot], request.actions) for slot in totals.tallies]


class _Folded(Weighted):
    name = "weighted, by parity"

    def tally(self, slot: Slot) -> Tally:
        return _FoldedMoments(slot)


class _Fitting(Request):
    @functools.cached_property
    def slots(self) -> list[Slot]:
        return [Slot(target, "actions", _Folded()) for target in range(len(self.on_policy))]


class _FoldedMoments(CellMoments):
    """A cell is 2 * pair + the parity of the episode."""

    def add(self, batch: Batch) -> None:
        pair_of, pairs = batch.cells("actions")
        steps, block = batch.first_steps("actions"), batch.visited
        terms, outcome, episode = self.visit_terms(batch).take(steps), block.outcome[steps], block.episode[steps]
        parity = (episode + np.uint32(batch.first_index & 1)) & np.uint32(1)
        if "cluster" in batch.block.outcomes.columns:
            parity = batch.block.outcomes.columns["cluster"][outcome].astype(np.uint32) & np.uint32(1)
        cell = 2 * pair_of.take(outcome) + parity
        add_cells(self.room(2 * pairs, terms), cell, counting(len(cell)), *terms)

    def keys_per_state(self, actions: int) -> int:
        return 2 * actions


def _table(records: np.ndarray, actions: int) -> np.ndarray:
    """[parity served, state, action], from weighted estimates keyed by 2 * pair + parity.

    A pair without weight gets its state's mean, and a state without any the overall mean. One more
    row of that is for all later states.
    """
    states = int(np.flatnonzero(records[:, COUNT]).max()) // (2 * actions) + 1
    size = 2 * (states + 1) * actions
    records = np.pad(records[:size], ((0, max(size - len(records), 0)), (0, 0)))
    folds = records.reshape(states + 1, actions, 2, -1).transpose(2, 0, 1, 3)[::-1]
    known = folds[..., D] > 0
    with np.errstate(all="ignore"):
        q = np.where(known, folds[..., CENTRE] + folds[..., Z] / folds[..., D], 0)
        overall = np.nan_to_num(q.sum(axis=(1, 2), keepdims=True) / known.sum(axis=(1, 2), keepdims=True))
        by_state = q.sum(axis=2, keepdims=True) / known.sum(axis=2, keepdims=True)
    return np.where(known, q, np.where(np.isnan(by_state), overall, by_state))


def _variates(q_hat: np.ndarray, policy: np.ndarray, outcomes: Outcomes) -> tuple[Variate, Variate]:
    """V and Q by outcome, for blocks that start at an even and at an odd episode."""
    rows = np.minimum(np.arange(len(policy)), q_hat.shape[1] - 1)
    q_hat = np.broadcast_to(q_hat[:, rows], (2, *policy.shape))
    v = (q_hat * policy).sum(axis=2).take(outcomes.state, axis=1)
    q = q_hat.reshape(2, -1).take(outcomes.pair, axis=1)
    return Variate(v, q, 0), Variate(v, q, 1)
