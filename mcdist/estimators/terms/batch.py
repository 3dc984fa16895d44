"""A block of episodes as an estimator sees it: under one target."""

import functools
from collections.abc import Collection

import numpy as np

from mcdist.core.episodes import Episodes, look_up, step_numbers
from mcdist.core.metrics import Aggregate
from mcdist.estimators.terms import backward
from mcdist.estimators.terms.aggregates import aggregated
from mcdist.estimators.terms.backward import Steps
from mcdist.estimators.terms.block_visits import BlockVisits
from mcdist.estimators.terms.passes import Recurrence, terms_by_scope
from mcdist.estimators.terms.samples import Terms
from mcdist.estimators.terms.workspace import Workspace


class Batch:
    """Some whole episodes under one target, as an estimator's `terms` gets them. Each array is the caller's own copy.

    Two arrays have an entry for each episode: `gain` is its return, and `weight` is its importance weight.

    Six have an entry for each step: `episode`, `step`, `state`, `action`, `reward` and `ratio`. An episode's steps
    stand together and in order, and `episode` is its index in `gain` and `weight`. States and actions are numbered
    from 0. `ratio` is the target's probability of the action, divided by the behavior's.
    """

    def __init__(
        self,
        block: Episodes,
        target: int,
        work: Workspace,
        scopes: Collection[str] = (),
        visits: BlockVisits | None = None,
    ) -> None:
        """`scopes` are what the tallies will want terms by, so that one pass can serve them all."""
        self.block, self.target, self.work = block, target, work
        self.gamma = work.facts.gamma
        self.first_index = (block.first + block.copy) % work.run_length  # of episode 0, which decides the folds
        self.visits = visits or BlockVisits(block, work)
        self._ratio = block.outcomes.ratio(target if block.player is None else 0)
        self._scopes = scopes
        self._aggregates: dict[Aggregate, np.ndarray] = {}
        self._recurrence: Recurrence | None = None

    @property
    def weight(self) -> np.ndarray:
        """The product of target / behavior over each episode's steps."""
        return self.by_episode(Recurrence()).weights()

    @property
    def gain(self) -> np.ndarray:
        """Each episode's discounted return."""
        gains = np.empty(len(self.block.cut))
        backward.on_policy(Steps.of(self.block), self.gamma, gains, None)
        return gains

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return self.block.by_episode()

    def _by_step(self, by_outcome: np.ndarray) -> np.ndarray:
        return look_up(by_outcome, look_up(self.block.outcome, self._order))

    @property
    def episode(self) -> np.ndarray:
        return self.block.episode[self._order].astype(np.int64)

    @property
    def step(self) -> np.ndarray:
        return step_numbers(self.episode)

    @property
    def state(self) -> np.ndarray:
        return self._by_step(self.block.outcomes.state).astype(np.int64)

    @property
    def action(self) -> np.ndarray:
        return self._by_step(self.block.outcomes.pair).astype(np.int64) % self.block.outcomes.actions

    @property
    def reward(self) -> np.ndarray:
        return self._by_step(self.block.outcomes.reward)

    @property
    def ratio(self) -> np.ndarray:
        return self._by_step(self.outcome_ratios())

    @property
    def next_state(self) -> np.ndarray | None:
        """By step, where the data say so, with -1 for a state that is not known."""
        by_outcome = self.block.outcomes.next_state
        return None if by_outcome is None else self._by_step(by_outcome)

    def aggregate(self, aggregate: Aggregate) -> np.ndarray:
        """By episode, with NaN where no step gave the output. It is shared: do not write to it."""
        if aggregate not in self._aggregates:
            self._aggregates[aggregate] = aggregated(self.block, aggregate)
        return self._aggregates[aggregate]

    def parities(self) -> np.ndarray:
        """By episode, which of two folds it is in. A cluster's episodes are all in one."""
        cluster = self.block.cluster
        return (self.first_index + np.arange(len(self.block.cut)) if cluster is None else cluster.astype(np.int64)) & 1

    def weighted(self, x: np.ndarray, d: np.ndarray | None = None) -> Terms:
        """The terms of ΣWx / ΣWd, from numbers by episode. Without d, that is the weighted mean of x."""
        if self.on_policy:
            return Terms(x, d)
        _, weight, exponent, _ = self.by_episode(Recurrence())
        assert weight is not None
        return Terms(weight * x, weight if d is None else weight * d, exponent)

    @property
    def on_policy(self) -> bool:
        return self._ratio is None

    def outcome_ratios(self) -> np.ndarray:
        return np.ones(len(self.block.outcomes.reward)) if self._ratio is None else self._ratio

    def reference(self, estimator: str) -> np.ndarray:
        """X and D for the same episodes, under the policy that this target is compared with."""
        return self.work.references[estimator].get(self.block.first, len(self.block.cut))

    def by_episode(self, recurrence: Recurrence) -> Terms:
        return self.by_visit(recurrence, "start")

    def by_visit(self, recurrence: Recurrence, scope: str) -> Terms:
        """Terms from each step on, in the block's order. Those of `actions` leave out the step's own ratio."""
        # Only the latest recurrence is remembered, as all use the same buffers.
        if self._recurrence is None or not recurrence.is_same(self._recurrence):
            self._terms = terms_by_scope(self.block, self._ratio, recurrence, self._scopes, self.work)
            self._recurrence = recurrence
        return self._terms[scope]
