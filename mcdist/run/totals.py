"""All the tallies of a request: filled on a worker, and merged by the learner."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.terms.aggregates import after_warmup
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.block_visits import BlockVisits
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.estimators.terms.workspace import Workspace
from mcdist.run.shard_result import Counts, ShardResult
from mcdist.store.packing import Document


@dataclass(frozen=True)
class Request:
    """What to tally from each block."""

    facts: EpisodeFacts
    slots: Sequence[Slot]  # checkpoints hold the tallies in this order
    reference: int | None = None  # the target that differences are taken from, if any are
    extremes: bool = False  # keep the lowest and highest return
    warmup: int = 0  # steps at the start of each episode that are not counted
    of_segment: "Request | None" = None  # what to tally for each segment too
    diagnostics: "Request | None" = None  # what to keep of a log beside the tallies, to test it by

    @functools.cached_property
    def visit_scopes(self) -> set[str]:
        """What terms from each step on are wanted for."""
        return {slot.sampled_by for slot in self.slots} - {"start"}

    @functools.cached_property
    def references(self) -> dict[str, Estimator]:
        """By name, the estimators whose terms under the reference some tally reads."""
        return {slot.reference.name: slot.reference for slot in self.slots if slot.reference}

    @functools.cached_property
    def reads_steps(self) -> bool:
        """False if each episode's weights and return are enough."""
        estimators = [*(slot.estimator for slot in self.slots), *self.references.values()]
        return bool(self.visit_scopes) or any(estimator.reads_steps for estimator in estimators)

    @functools.cached_property
    def by_target(self) -> dict[int, list[Slot]]:
        """Each target's slots. Those of one estimator follow each other, so that they share its backward pass."""
        by_target: dict[int, list[Slot]] = {}
        for slot in sorted(self.slots, key=lambda slot: (slot.estimator.reads_steps, slot.name)):
            by_target.setdefault(slot.target, []).append(slot)
        return by_target

    @functools.cached_property
    def folds(self) -> int:
        return math.lcm(*(slot.estimator.folds for slot in self.slots))


class Totals:
    """A tally for each slot, and under `by` the same for each segment."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.counts = Counts()
        self.tallies = {slot: slot.tally(request.facts) for slot in request.slots}
        self.segments: dict[int, Totals] = {}
        self.diagnostics: Totals | None = Totals(request.diagnostics) if request.diagnostics else None

    def __getitem__(self, slot: Slot) -> np.ndarray:
        return self.tallies[slot].summary()

    def begin(self, ends: np.ndarray) -> None:
        self.counts = Counts()
        self.segments = {}
        self._shard_end = ends[-1:]  # a segment has just one stretch
        for tally in self.tallies.values():
            tally.begin(ends)
        if self.diagnostics:
            self.diagnostics.begin(ends)

    def add(self, block: Episodes, work: Workspace) -> None:
        for part in after_warmup(block, self.request.warmup).dealt(self.request.folds):
            self._add(part, work)
        if self.diagnostics:
            self.diagnostics.add(block, work)

    def _add(self, block: Episodes, work: Workspace) -> None:
        request = self.request
        visits = BlockVisits(block, work)
        if request.reference is not None and block.player in (None, request.reference):
            batch = Batch(block, request.reference, work, visits=visits)
            for name, estimator in request.references.items():
                work.references[name].put(block.first, estimator.by_episode(batch))
        targets = request.by_target if block.player is None else [block.player]
        for target in targets:
            batch = Batch(block, target, work, request.visit_scopes, visits)
            for slot in request.by_target[target]:
                self.tallies[slot].add(batch)
        counts = Counts.of(block)
        if request.extremes:
            gains = batch.gain if block.count is None else batch.gain[block.count > 0]
            counts.lowest = float(gains.min(initial=np.inf))
            counts.highest = float(gains.max(initial=-np.inf))
        self.counts.add(counts)
        if request.of_segment is not None:
            self._add_to_segments(block, work)

    def _add_to_segments(self, block: Episodes, work: Workspace) -> None:
        for number, episodes in block.by_segment():
            if number not in self.segments:
                self._segment(number).begin(self._shard_end)
            self.segments[number]._add(episodes, work)

    def _segment(self, number: int) -> "Totals":
        assert self.request.of_segment is not None
        if number not in self.segments:
            self.segments[number] = Totals(self.request.of_segment)
        return self.segments[number]

    def drain(self, notes: Document) -> ShardResult:
        segments = {number: segment.drain({}) for number, segment in self.segments.items()}
        parts = [tally.drain() for tally in self.tallies.values()]
        diagnostics = self.diagnostics.drain({}) if self.diagnostics else None
        return ShardResult(self.counts, parts, notes, segments, diagnostics)

    def merge(self, result: ShardResult, numberings: Sequence[np.ndarray | None] = (None,)) -> None:
        """`numberings` has, by player, the learner's number for each of the worker's states, if they differ."""
        self.counts.add(result.counts)
        for (slot, tally), part in zip(self.tallies.items(), result.parts, strict=True):
            if (numbers := numberings[slot.target % len(numberings)]) is not None:
                tally.renumber(part, numbers, self.request.facts.actions)
            tally.merge(part)
        for number, segment in result.segments.items():
            self._segment(number).merge(segment, numberings)
        if self.diagnostics and result.diagnostics:
            self.diagnostics.merge(result.diagnostics)

    def state(self) -> Document:
        records = [tally.records for tally in self.tallies.values()]
        segments = [[number, segment.state()] for number, segment in self.segments.items()]
        state = {"counts": dict(vars(self.counts)), "records": records, "segments": segments}
        return state | {"diagnostics": self.diagnostics and self.diagnostics.state()}

    def restore(self, state: Document) -> "Totals":
        self.counts = Counts(**state["counts"])
        for tally, records in zip(self.tallies.values(), state["records"], strict=False):  # format 1 may end in a spare
            tally.restore(records)
        for number, segment in state.get("segments", ()):
            self._segment(number).restore(segment)
        if self.diagnostics and state.get("diagnostics"):  # without them, the rest of the log is tested
            self.diagnostics.restore(state["diagnostics"])
        return self
