"""All the tallies of a request: filled on a worker, sent as one Arrow batch, and merged by the learner."""

import functools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import Episodes
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.tallies.base import Part, Tally
from mcdist.estimators.terms.aggregates import after_warmup
from mcdist.estimators.terms.batch import Batch, EpisodeFacts, Workspace
from mcdist.estimators.terms.visits import Visits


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
    def folds(self) -> int:
        return math.lcm(*(slot.estimator.folds for slot in self.slots))


@dataclass
class Counts:
    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    revisits: int = 0  # in control: steps at a pair that their episode had already been to
    lowest: float = np.inf  # of the returns, if asked for
    highest: float = -np.inf

    @classmethod
    def of(cls, block: Episodes) -> "Counts":
        if (count := block.count) is not None:
            return cls(
                int(count.sum()),
                int(count[block.episode].sum() + block.warmup * count.sum()),
                int(count[block.cut != 0].sum()),
            )
        # Where targets play apart, each episode comes once for each, and counts once.
        episodes = len(block.cut) if block.player in (None, 0) else 0
        return cls(episodes, block.steps + block.warmup * len(block.cut), int(np.count_nonzero(block.cut)))

    def add(self, other: "Counts") -> None:
        self.episodes += other.episodes
        self.steps += other.steps
        self.truncated += other.truncated
        self.revisits += other.revisits
        self.lowest, self.highest = min(self.lowest, other.lowest), max(self.highest, other.highest)


@dataclass
class ShardResult:
    """What one shard returns."""

    counts: Counts
    parts: list[Part]
    notes: dict[str, Any] = field(default_factory=dict)  # the file saved, and states newly met
    segments: dict[int, "ShardResult"] = field(default_factory=dict)
    diagnostics: "ShardResult | None" = None

    def to_arrow(self) -> pa.RecordBatch:
        """One row, with a list of keys and a list of numbers for each tally. Nothing is copied."""
        results = filter(None, (self, self.diagnostics))
        parts = [part for result in results for part in result.parts]
        of_segments = [part for segment in self.segments.values() for part in segment.parts]
        if of_segments:  # which are many and small, so they share one pair of lists
            keys = np.concatenate([part.keys for part in of_segments])
            parts.append(Part(keys, np.concatenate([part.records.ravel() for part in of_segments])))
        lists = [_as_list(array) for part in parts for array in part]
        names = [str(place) for place in range(len(lists))]
        return pa.record_batch(lists, names, metadata={"header": json.dumps(self._header())})

    def _header(self) -> dict[str, Any]:
        widths = [part.records.shape[1] for part in self.parts]
        segments = [
            [number, vars(segment.counts), [[len(part.keys), *part.records.shape] for part in segment.parts]]
            for number, segment in self.segments.items()
        ]
        header = {"counts": vars(self.counts), "widths": widths, "notes": self.notes, "segments": segments}
        return header | {"diagnostics": self.diagnostics and self.diagnostics._header()}

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> "ShardResult":
        return cls._read(json.loads(batch.schema.metadata[b"header"]), iter(batch.columns))

    @classmethod
    def _read(cls, header: dict[str, Any], lists: Iterator[pa.Array]) -> "ShardResult":
        parts = []
        for width in header["widths"]:
            keys, numbers = _from_list(next(lists), np.int64), _from_list(next(lists), float)
            parts.append(Part(keys, numbers.reshape(-1, width)))
        diagnostics = header["diagnostics"] and cls._read(header["diagnostics"], lists)
        result = cls(Counts(**header["counts"]), parts, header["notes"], diagnostics=diagnostics)
        if header["segments"]:
            keys, numbers = _from_list(next(lists), np.int64), _from_list(next(lists), float)
            for number, counts, shapes in header["segments"]:
                result.segments[number] = segment = cls(Counts(**counts), [])
                for length, rows, width in shapes:
                    segment.parts.append(Part(keys[:length], numbers[: rows * width].reshape(rows, width)))
                    keys, numbers = keys[length:], numbers[rows * width :]
        return result


def _as_list(array: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.array([0, array.size]), array.ravel())


def _from_list(column: pa.Array, dtype: type) -> np.ndarray:
    """The learner merges in place. From a thread that needs no copy, and from Ray it does."""
    values = column.values
    return np.require(np.frombuffer(values.buffers()[1], dtype, len(values)), requirements=["W", "A"])


class Totals:
    """A tally for each slot, and under `by` the same for each segment."""

    def __init__(self, request: Request) -> None:
        self.request, self.counts = request, Counts()
        self.tallies = {slot: slot.tally(request.facts) for slot in request.slots}
        self.segments: dict[int, Totals] = {}
        self.diagnostics: Totals | None = Totals(request.diagnostics) if request.diagnostics else None
        self._by_target: dict[int, list[Tally]] = {}
        # Tallies of one estimator follow each other, so that they share its backward pass.
        for slot in sorted(request.slots, key=lambda slot: (slot.estimator.reads_steps, slot.name)):
            self._by_target.setdefault(slot.target, []).append(self.tallies[slot])

    def __getitem__(self, slot: Slot) -> np.ndarray:
        return self.tallies[slot].summary()

    def begin(self, ends: np.ndarray) -> None:
        self.counts, self.segments, self._stop = Counts(), {}, ends[-1:]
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
        request, found = self.request, dict[str, Visits]()
        if request.reference is not None and block.player in (None, request.reference):
            batch = Batch(block, request.reference, work)
            for name, estimator in request.references.items():
                work.references[name].put(block.first, estimator.by_episode(batch))
        for target in self._by_target if block.player is None else [block.player]:
            batch = Batch(block, target, work, request.visit_scopes, found)
            for tally in self._by_target[target]:
                tally.add(batch)
        counts = Counts.of(block)
        if request.extremes:
            gains = batch.gain if block.count is None else batch.gain[block.count > 0]
            counts.lowest, counts.highest = float(gains.min(initial=np.inf)), float(gains.max(initial=-np.inf))
        self.counts.add(counts)
        if request.of_segment is None:
            return
        for number, episodes in block.by_segment():
            if number not in self.segments:
                self._segment(number).begin(self._stop)
            self.segments[number]._add(episodes, work)

    def _segment(self, number: int) -> "Totals":
        assert self.request.of_segment is not None
        if number not in self.segments:
            self.segments[number] = Totals(self.request.of_segment)
        return self.segments[number]

    def drain(self, notes: dict[str, Any]) -> ShardResult:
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

    def state(self) -> dict[str, Any]:
        records = [tally.records for tally in self.tallies.values()]
        segments = [[number, segment.state()] for number, segment in self.segments.items()]
        state = {"counts": dict(vars(self.counts)), "records": records, "segments": segments}
        return state | {"diagnostics": self.diagnostics and self.diagnostics.state()}

    def restore(self, state: dict[str, Any]) -> "Totals":
        self.counts = Counts(**state["counts"])
        for tally, records in zip(self.tallies.values(), state["records"], strict=False):  # format 1 may end in a spare
            tally.restore(records)
        for number, segment in state.get("segments", ()):
            self._segment(number).restore(segment)
        if self.diagnostics and state.get("diagnostics"):  # without them, the rest of the log is tested
            self.diagnostics.restore(state["diagnostics"])
        return self
