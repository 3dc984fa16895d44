"""A block of episodes as an estimator sees it: under one target."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.episodes import Episodes, SummedOutcomes, counting, look_up
from mcdist.core.metrics import Aggregate
from mcdist.estimators.terms import backward
from mcdist.estimators.terms.aggregates import aggregated
from mcdist.estimators.terms.backward import Steps, Variate
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.estimators.terms.samples import Samples, Terms, samples
from mcdist.estimators.terms.visits import Visits, add_samples, find_steps, find_visits, take_samples, visit_buffers
from mcdist.kernels.lanes import Scratch


class Recurrence(NamedTuple):
    """A setting of the backward pass in `backward.py`. Estimators with the same one share a pass."""

    leak: float | None = None
    variate: Variate | None = None
    ratio: np.ndarray | None = None  # in place of the target's own


class Reference:
    """X and D of the policy that others are compared with, kept until those have had the same episodes."""

    def __init__(self) -> None:
        self._first, self._pieces, self._whole = 0, list[np.ndarray](), np.zeros((2, 0))

    def put(self, first: int, terms: Terms) -> None:
        if not self._pieces or first != self._first + sum(piece.shape[1] for piece in self._pieces):
            self._first, self._pieces = first, []
        self._pieces.append(np.stack(terms.plain()))

    def get(self, first: int, count: int) -> np.ndarray:
        if self._pieces:
            self._whole, self._pieces = np.concatenate(self._pieces, axis=1), []
        return self._whole[:, first - self._first :][:, :count]


@dataclass
class Workspace:
    """What stays the same from block to block on one worker."""

    facts: EpisodeFacts
    run_length: int
    policy: Callable[[int], np.ndarray]  # a target's table
    scratch: Scratch = field(default_factory=Scratch)
    references: dict[str, Reference] = field(default_factory=lambda: defaultdict(Reference))  # by estimator
    kept: dict[Any, Any] = field(default_factory=dict)  # whatever an estimator wants to keep between blocks
    needs_guard: bool = False  # whether weights have been seen to leave the window. It changes no result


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
        found: dict[str, Visits] | None = None,
    ) -> None:
        """`scopes` are what the tallies will want terms by, so that one pass can serve them all."""
        self.block, self.target, self.work, self.gamma = block, target, work, work.facts.gamma
        self._ratio = block.outcomes.ratio(target if block.player is None else 0)
        self.first_index = (block.first + block.copy) % work.run_length  # of episode 0, which decides the folds
        self.steps = Steps(block.episode, block.outcome, block.outcomes.reward)
        self._scopes, self._found = scopes, {} if found is None else found
        self._aggregates: dict[Aggregate, np.ndarray] = {}
        self._recurrence: Recurrence | None = None
        self._in_buffers: tuple[Terms, str] | None = None  # the latest arguments of `first_visits`

    @property
    def weight(self) -> np.ndarray:
        """The product of target / behavior over each episode's steps."""
        return self.by_episode(Recurrence()).weights()

    @property
    def gain(self) -> np.ndarray:
        """Each episode's discounted return."""
        gains = np.empty(len(self.block.cut))
        backward.on_policy(self.steps, self.gamma, gains, None)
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
        episode = self.episode
        return np.arange(len(episode)) - np.searchsorted(episode, episode)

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
        return np.ones(len(self.steps.reward)) if self._ratio is None else self._ratio

    def reference(self, estimator: str) -> np.ndarray:
        """X and D for the same episodes, under the policy that this target is compared with."""
        return self.work.references[estimator].get(self.block.first, len(self.block.cut))

    def by_episode(self, recurrence: Recurrence) -> Terms:
        return self.by_visit(recurrence, "start")

    def by_visit(self, recurrence: Recurrence, scope: str) -> Terms:
        """Terms from each step on, in the block's order. Those of `actions` leave out the step's own ratio."""
        # Only the latest recurrence is remembered, as all use the same buffers.
        if self._recurrence is None or not _same(recurrence, self._recurrence):
            self._recurrence, self._terms = recurrence, self._backward(recurrence)
        return self._terms[scope]

    @functools.cached_property
    def counted(self) -> np.ndarray | None:
        """The places in the block of the steps that count as visits, unless all do."""
        if self.work.facts.counted_steps is None or self.block.longest <= self.work.facts.counted_steps:
            return None
        return np.sort(self._order[self.step < self.work.facts.counted_steps])

    @functools.cached_property
    def visited(self) -> Episodes:
        """The block, with only the steps that count as visits, and only the cuts that spoil their returns."""
        block, counted = self.block, self.counted
        if counted is None:
            return block
        return replace(
            block, episode=block.episode[counted], outcome=block.outcome[counted], cut=np.zeros_like(block.cut)
        )

    def terms_of_visits(self, terms: Terms) -> Terms:
        """Of terms by step, those of the steps of `visited`."""
        return terms if self.counted is None else terms.take(self.counted)

    def _backward(self, recurrence: Recurrence) -> dict[str, Terms]:
        block, scratch, (leak, variate, ratio) = self.block, self.work.scratch, recurrence
        if isinstance(block.outcomes, SummedOutcomes):
            if self._ratio is None:
                return {"start": Terms(block.outcomes.reward)}
            if block.outcomes.product is not None:
                return {"start": Terms(block.outcomes.product, self._ratio, block.outcomes.exponent)}
        start = samples(scratch, "start", len(block.cut))
        if ratio is None and variate is None and self._ratio is None:
            gains = scratch("gains", len(block.episode)) if self._scopes else None
            backward.on_policy(self.steps, self.gamma, start.x, gains)
            by_step = {} if gains is None else dict.fromkeys(self._scopes, Terms(gains))
            return {"start": Terms(start.x), **by_step}
        log_ratio_bound = block.outcomes.log_ratio_bound if ratio is None else np.inf
        may_overflow = block.longest * log_ratio_bound >= backward.WINDOW
        ratio = self.outcome_ratios() if ratio is None else ratio
        filled = {"start": start} | {scope: samples(scratch, scope, len(block.episode)) for scope in self._scopes}

        def run(guard: np.ndarray | None) -> bool:
            visits = filled.get("states"), filled.get("actions")
            return backward.off_policy(self.steps, ratio, self.gamma, leak, variate, start.x, start.d, guard, *visits)

        if may_overflow and leak is None and self._scopes and not self.work.needs_guard:
            # The guard is slow, and seldom needed. This pass keeps every weight, so it can be checked afterwards.
            run(None)
            weights = [filled["states"].d] if "states" in filled else [filled["actions"].d, start.d]
            self.work.needs_guard = any(map(backward.any_out_of_window, weights))
            scaled = self.work.needs_guard and run(start.exponent)
        else:
            scaled = run(start.exponent if may_overflow else None)
        return {scope: Terms(x, d, exponent if scaled else None) for scope, (x, d, exponent) in filled.items()}

    def cells(self, scope: str) -> tuple[np.ndarray, int]:
        """Each outcome's cell, and how many there are."""
        outcomes = self.block.outcomes
        return (outcomes.state, outcomes.states) if scope == "states" else outcomes.pair_cells()

    def visits(self, scope: str) -> Visits:
        if scope not in self._found:
            block, (cell_of, cells) = self.visited, self.cells(scope)
            room = visit_buffers(self.work.scratch, scope, len(block.episode), len(block.cut), cells)
            runs, found = find_visits(block.episode, block.outcome, cell_of, room)
            self._found[scope] = room._replace(
                first_step=room.first_step[:found],
                repeat_step=room.repeat_step[: len(block.episode) - found],
                cells=room.cells[:runs],
                ends=room.ends[:runs],
            )
        return self._found[scope]

    def first_visits(self, terms: Terms, scope: str) -> Terms:
        """Of terms by step, those of each visit's first step."""
        steps = self.visits(scope).first_step
        out = samples(self.work.scratch, "visit", len(steps))
        take_samples(steps, terms.x, terms.d, terms.exponent, out)
        self._in_buffers = terms, scope
        return Terms(
            out.x, None if terms.d is None else out.d, None if terms.exponent is None else out.exponent, terms.shared
        )

    def whole_visits(self, terms: Terms, scope: str) -> Terms:
        """Of terms by step, the sums over each visit. They overwrite `first_visits`, and start from those."""
        if self._in_buffers is None or self._in_buffers[0] is not terms or self._in_buffers[1] != scope:
            self.first_visits(terms, scope)
        self._in_buffers, visits = None, self.visits(scope)
        out = samples(self.work.scratch, "visit", len(visits.first_step))
        if terms.d is None:
            out.d[:] = 1.0
        if terms.exponent is not None:  # a sum of 0 has no scale
            out.exponent[(out.x if terms.d is None else out.d) == 0] = 0
        return _added(terms, visits.repeat_step, visits.repeat_visit, out)

    def visits_to_start(self, terms: Terms) -> Terms:
        """Of terms by step, each episode's sum over its steps in the start state."""
        steps, out = self.steps_at_start(), samples(self.work.scratch, "at start", len(self.block.cut))
        out.x[:], out.d[:], out.exponent[:] = 0.0, 0.0, 0
        return _added(terms, steps, look_up(self.visited.episode, steps), out)

    def first_steps(self, scope: str) -> np.ndarray:
        """The steps of `visited` that are their episode's first in a cell, in no order."""
        return self.visits(scope).first_step if self.work.facts.recurs else counting(len(self.visited.episode))

    def steps_at_start(self) -> np.ndarray:
        """The steps of `visited` that are taken in the start state."""
        outcome, start = self.visited.outcome, self.work.facts.start_state
        assert start is not None
        steps = self.work.scratch("at start", len(outcome), np.uint32)
        return steps[: find_steps(outcome, self.block.outcomes.state.astype(np.uint32, copy=False), start, steps)]


def _added(terms: Terms, steps: np.ndarray, numbers: np.ndarray, out: Samples) -> Terms:
    add_samples(steps, numbers, terms.x, terms.d, terms.exponent, out)
    return Terms(out.x, out.d, None if terms.exponent is None else out.exponent, terms.shared)


def _same(one: Recurrence, other: Recurrence) -> bool:
    return one.leak == other.leak and one.variate is other.variate and one.ratio is other.ratio
