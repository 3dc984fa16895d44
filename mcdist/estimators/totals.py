"""All the tallies of a request: filled on a worker, sent as one Arrow batch, and merged by the learner."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import Episodes
from mcdist.estimators import groups
from mcdist.estimators.base import Slot
from mcdist.estimators.batch import Batch, Workspace
from mcdist.estimators.request import Request
from mcdist.estimators.tally import Part, Tally
from mcdist.estimators.visits import Visits


@dataclass
class Counts:
    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    revisits: int = 0  # in control: steps at a pair that their episode had already been to
    lowest: float = np.inf  # of the returns, if asked for
    highest: float = -np.inf

    @classmethod
    def of(cls, block: Episodes, repeats: np.ndarray | None) -> "Counts":
        if repeats is not None:
            return cls(int(repeats.sum()), int(repeats[block.episode].sum()), int(repeats[block.cut != 0].sum()))
        # Where targets play apart, each episode comes once for each, and counts once.
        episodes = len(block.cut) if block.player in (None, 0) else 0
        return cls(episodes, block.steps, int(np.count_nonzero(block.cut)))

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

    def to_arrow(self) -> pa.RecordBatch:
        """One row, with a list of keys and a list of numbers for each tally. Nothing is copied."""
        parts = [part for result in (self, *self.segments.values()) for part in result.parts]
        lists = [_as_list(array) for part in parts for array in part]
        names = [str(place) for place in range(len(lists))]
        return pa.record_batch(lists, names, metadata={"header": json.dumps(self._header())})

    def _header(self) -> dict[str, Any]:
        widths = [part.records.shape[1] for part in self.parts]
        segments = [[number, segment._header()] for number, segment in self.segments.items()]
        return {"counts": vars(self.counts), "widths": widths, "notes": self.notes, "segments": segments}

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> "ShardResult":
        return cls._read(json.loads(batch.schema.metadata[b"header"]), iter(batch.columns))

    @classmethod
    def _read(cls, header: dict[str, Any], lists: Iterator[Any]) -> "ShardResult":
        parts = []
        for width in header["widths"]:
            keys, numbers = _from_list(next(lists), np.int64), _from_list(next(lists), float)
            parts.append(Part(keys, numbers.reshape(-1, width)))
        segments = {number: cls._read(own, lists) for number, own in header["segments"]}
        return cls(Counts(**header["counts"]), parts, header["notes"], segments)


def _as_list(array: np.ndarray) -> Any:
    return pa.LargeListArray.from_arrays(np.array([0, array.size]), array.ravel())


def _from_list(column: Any, dtype: Any) -> np.ndarray:
    """The learner merges in place. From a thread that needs no copy, and from Ray it does."""
    values = column.values
    return np.require(np.frombuffer(values.buffers()[1], dtype, len(values)), requirements=["W", "A"])


class Totals:
    """A tally for each slot, and under `by` the same for each segment."""

    def __init__(self, request: Request) -> None:
        self.request, self.counts = request, Counts()
        self.tallies = {slot: slot.estimator.tally(slot) for slot in request.slots}
        self.segments: dict[int, Totals] = {}
        references = filter(None, (slot.estimator.reference for slot in request.slots))
        self._references = {estimator.name: estimator for estimator in references}
        self._by_target: dict[int, list[Tally]] = {}
        # Tallies of one estimator follow each other, so that they share its backward pass.
        for slot in sorted(request.slots, key=lambda slot: (slot.estimator.reads_steps, slot.name)):
            self._by_target.setdefault(slot.target, []).append(self.tallies[slot])

    def __getitem__(self, slot: Slot) -> np.ndarray:
        return self.tallies[slot].summary(self.request.gamma)

    def begin(self, ends: np.ndarray) -> None:
        self.counts, self.segments, self._stop = Counts(), {}, ends[-1:]
        for tally in self.tallies.values():
            tally.begin(ends)

    def add(self, block: Episodes, work: Workspace) -> None:
        request, found = self.request, dict[str, Visits]()
        if request.reference is not None and block.player in (None, request.reference):
            batch = Batch(block, request.reference, work)
            for name, estimator in self._references.items():
                work.references[name].put(block.first, estimator.by_episode(batch))
        for target in self._by_target if block.player is None else [block.player]:
            batch = Batch(block, target, work, request.visit_scopes, found)
            for tally in self._by_target[target]:
                tally.add(batch)
        counts = Counts.of(block, batch.repeats)
        if request.extremes:
            gains = batch.gain
            counts.lowest, counts.highest = float(gains.min()), float(gains.max())
        self.counts.add(counts)
        for number, episodes in groups.segments(block) if "by" in request.columns else ():
            if number not in self.segments:
                self._segment(number).begin(self._stop)
            self.segments[number].add(episodes, work)

    def _segment(self, number: int) -> "Totals":
        if number not in self.segments:
            self.segments[number] = Totals(self.request.of_segment)
        return self.segments[number]

    def drain(self, notes: dict[str, Any]) -> ShardResult:
        segments = {number: segment.drain({}) for number, segment in self.segments.items()}
        return ShardResult(self.counts, [tally.drain() for tally in self.tallies.values()], notes, segments)

    def merge(self, result: ShardResult, numberings: Sequence[np.ndarray | None] = (None,)) -> None:
        """`numberings` has, by player, the learner's number for each of the worker's states, if they differ."""
        self.counts.add(result.counts)
        for (slot, tally), part in zip(self.tallies.items(), result.parts, strict=True):
            if (numbers := numberings[slot.target % len(numberings)]) is not None:
                tally.renumber(part, numbers, self.request.actions)
            tally.merge(part)
        for number, segment in result.segments.items():
            self._segment(number).merge(segment, numberings)

    def state(self) -> dict[str, Any]:
        records = [tally.records for tally in self.tallies.values()]
        segments = [[number, segment.state()] for number, segment in self.segments.items()]
        return {"counts": dict(vars(self.counts)), "records": records, "segments": segments}

    def restore(self, state: dict[str, Any]) -> "Totals":
        self.counts = Counts(**state["counts"])
        for tally, records in zip(self.tallies.values(), state["records"], strict=False):  # format 1 may end in a spare
            tally.restore(records)
        for number, segment in state.get("segments", ()):
            self._segment(number).restore(segment)
        return self
