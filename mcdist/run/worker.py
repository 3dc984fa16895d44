"""The one shard function, which threads and Ray actors both call."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.estimators.batch import Tally
from mcdist.estimators.estimators import Request
from mcdist.estimators.tally import Tallier
from mcdist.io.locations import Location
from mcdist.kernels.lanes import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.problems.table import fused
from mcdist.store.shards import Saver


class Cancelled(Exception):
    """The shard is no longer wanted."""


class Reducer(Protocol):
    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None: ...
    def add(self, block: Episodes) -> None: ...
    def finish(self) -> Tally: ...


@dataclass(eq=False)
class Job:
    """All that a worker needs, sent to it once."""

    source: Source
    reducer: Callable[[Source], Reducer]
    saver: Saver | None = None
    shared: list[tuple[Location, str]] = field(default_factory=list)  # folders that every worker must see


@dataclass
class Segments:
    """Tallies a request, with start values kept apart at `marks` within each run."""

    request: Request
    marks: np.ndarray

    def ends(self, shard: Shard, run_length: int) -> np.ndarray:
        runs = np.arange(shard.first // run_length, (shard.stop - 1) // run_length + 1)
        ends = (runs[:, None] * run_length + self.marks).ravel()
        return np.append(ends[(ends > shard.first) & (ends < shard.stop)], shard.stop)

    def __call__(self, source: Source) -> Reducer:
        return SegmentReducer(self, source)


class SegmentReducer:
    def __init__(self, segments: Segments, source: Source) -> None:
        self.segments, self.source = segments, source
        self.tallier = Tallier(segments.request, source.policy, source.run_length)

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.tallier.begin(self.segments.ends(shard, self.source.run_length))

    def add(self, block: Episodes) -> None:
        self.tallier.add(block)

    def finish(self) -> Tally:
        return self.tallier.finish()


class Worker:
    """Keeps its buffers from shard to shard, and no other state."""

    def __init__(self, job: Job, cancelled: threading.Event | None = None) -> None:
        self.job, self.cancelled = job, cancelled or threading.Event()
        self.reducer, self.scratch = job.reducer(job.source), Scratch()

    def _check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def run(self, shard: Shard, snapshot: Snapshot | None = None) -> Any:
        """The shard's tally, as an Arrow record batch."""
        source, saver = self.job.source, self.job.saver
        if snapshot is not None:
            source.follow(snapshot)
        self.reducer.begin(shard, snapshot)
        tallier = self.reducer.tallier if isinstance(self.reducer, SegmentReducer) else None
        tallied = tallier is not None and fused.tally(source, tallier, shard, self._check)
        if (
            tallier is not None
            and not tallied
            and all(
                (s.scope, s.visits) == ("start", "first") and s.estimator in ("ordinary", "weighted")
                for s in tallier.request.slots
            )
            and not (saver and source.python)
        ):
            for block in source.summed_blocks(shard, self.scratch, tallier.request.gamma):
                self._check()
                self.reducer.add(block)
            tallied = True
        with saver.writing(shard.first, shard.count, self.scratch) if saver else contextlib.nullcontext() as writer:
            # Saving samples a tallied shard again, so that it cannot change a bit of the tally.
            for block in source.blocks(shard, self.scratch) if writer or not tallied else ():
                self._check()
                if not tallied:
                    self.reducer.add(block)
                if writer:
                    writer.add(block, source.state_labels())
        notes = source.news()
        tally = self.reducer.finish()
        tally.notes |= notes | ({"saved": writer.entry} if writer else {})
        return tally.to_arrow()
