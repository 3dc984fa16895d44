"""The one shard function, which threads and Ray actors both call."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mcdist.core.cancelling import cancelled_by, check_cancelled
from mcdist.core.episodes import Episodes
from mcdist.io.locations import Location
from mcdist.kernels.scratch import Scratch
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.store.packing import Document
from mcdist.store.shards import Saver

Reduced = Any  # what a reducer makes of a shard: Arrow data, unless the job is not one of episodes


class Reducer:
    """Turns a shard's blocks into what the learner needs of them."""

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        raise NotImplementedError

    def summed_blocks(self, shard: Shard) -> Iterator[Episodes] | None:
        """The source's, if it has them and they hold all that is needed."""
        return None

    def add(self, block: Episodes) -> None:
        raise NotImplementedError

    def finish(self, notes: Document) -> Reduced:
        """Arrow data, which carries the `notes` along."""
        raise NotImplementedError


@dataclass(eq=False)
class Job:
    """All that a worker needs, sent to it once."""

    source: Source
    reducer: Callable[[Source], Reducer]
    saver: Saver | None = None
    shared: list[tuple[Location, str]] = field(default_factory=list)  # folders that every worker must see
    may_sum: bool = True  # take episodes that the source has summed, where those serve


class Worker:
    """Keeps its buffers from shard to shard, and no other state."""

    def __init__(self, job: Job, cancelled: threading.Event | None = None) -> None:
        self.job = job
        self.cancelled = cancelled or threading.Event()
        self.reducer = job.reducer(job.source)
        self.scratch = Scratch()

    def run(self, shard: Shard, snapshot: Snapshot | None = None) -> Reduced:
        with cancelled_by(self.cancelled):
            return self._run(shard, snapshot)

    def _run(self, shard: Shard, snapshot: Snapshot | None) -> Reduced:
        source, saver = self.job.source, self.job.saver
        if snapshot is not None:
            source.follow(snapshot)
        self.reducer.begin(shard, snapshot)
        summed = self.reducer.summed_blocks(shard) if self.job.may_sum else None
        # Where saving needs other blocks, it plays the shard again, so that it cannot change a bit of the result.
        in_one_pass = saver is not None and summed is None and source.recording is None
        if not in_one_pass:
            for block in summed or source.blocks(shard, self.scratch):
                check_cancelled()
                self.reducer.add(block)
        if saver is None:
            return self.reducer.finish(source.numbering.notes())
        recording = source.recording or source
        with saver.writing(shard.first, shard.count, self.scratch) as writer:
            for block in recording.blocks(shard, self.scratch):
                check_cancelled()
                if in_one_pass:
                    self.reducer.add(block)
                writer.add(block, recording.numbering.labels())
        return self.reducer.finish(source.numbering.notes() | {"saved": writer.entry})
