"""Runs shards on this machine's threads. Kernels release the GIL."""

import collections
import itertools
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

import loky

from mcdist.problems.source import Shard, Snapshot
from mcdist.run.worker import Job, Reduced, Worker

Results = Generator[tuple[Shard, Reduced], None, None]


def cpu_count() -> int:
    """Those that this process may use, under its affinity and its container's quota."""
    return int(loky.cpu_count())


class Threads:
    retried = 0

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.nodes = {"local"}
        self._pool = ThreadPoolExecutor(workers, "mcdist")
        self._own = threading.local()  # each thread's worker
        self._cancelled = threading.Event()

    def run(self, job: Job, shard: Shard, snapshot: Snapshot | None) -> Reduced:
        """One shard, on the calling thread."""
        worker = getattr(self._own, "worker", None)
        if worker is None or worker.job is not job:
            worker = self._own.worker = Worker(job, self._cancelled)
        return worker.run(shard, snapshot)

    def map(self, job: Job, shards: Iterator[Shard], snapshot: Snapshot | None) -> Results:
        """Results in the order of the plan, with few shards in flight."""
        if self.workers == 1:
            yield from ((shard, self.run(job, shard, snapshot)) for shard in shards)
            return
        flying: collections.deque[tuple[Shard, Future[Reduced]]] = collections.deque()
        try:
            while True:
                for shard in itertools.islice(shards, 2 * self.workers + 1 - len(flying)):
                    flying.append((shard, self._pool.submit(self.run, job, shard, snapshot)))
                if not flying:
                    return
                wait([flying[0][1]])  # in place, so that an interrupt still waits for it below
                yield flying[0][0], flying.popleft()[1].result()
        finally:
            self._cancelled.set()
            wait([future for _, future in flying])
            self._cancelled.clear()

    def close(self) -> None:
        self._pool.shutdown()
        self._own.worker = None  # with its buffers
