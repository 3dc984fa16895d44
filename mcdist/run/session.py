"""One run from start to finish: its executor, its progress, its checkpoints and its signals."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from mcdist.estimators.batch import Tally
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.run.plan import Plan
from mcdist.run.progress import Progress
from mcdist.run.ray.actors import Actors
from mcdist.run.ray.private import inside_task
from mcdist.run.threads import Threads, cpu_count
from mcdist.run.worker import Job
from mcdist.settings import Settings
from mcdist.store.folder import RunFolder

CHECKPOINT_SECONDS = 1.0
LONG_PYTHON_RUN = 2_000_000  # steps, from which Ray pays for its start
_actors: Actors | None = None


def executor_kind(settings: Settings, source: Source, episodes: int) -> str:
    if settings.executor != "auto":
        return settings.executor
    if inside_task():  # such as a job of Hydra's Ray launcher
        return "local"
    long_python = (
        source.python and episodes * source.length >= LONG_PYTHON_RUN and (settings.workers or cpu_count()) > 1
    )
    return "ray" if settings.address or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ or long_python else "local"


def _open_actors(settings: Settings) -> Actors:
    from mcdist.run.ray.cluster import connect

    global _actors
    cluster = connect(settings.address)
    if _actors is None or _actors.cluster is not cluster:
        _actors = Actors(cluster)
    return _actors.open(settings.workers)


class Session:
    """`state` gives all that the learner needs to go on from the last shard that it merged."""

    def __init__(self, settings: Settings, source: Source, episodes: int, folder: RunFolder | None, saved: Any) -> None:
        self.settings, self.folder = settings, folder
        self.kind = executor_kind(settings, source, episodes)
        self.threads = Threads(1 if source.python or self.kind == "ray" else settings.workers or cpu_count())
        self.actors: Actors | None = None
        self.state: Callable[[], Any] | None = None
        self.restored = saved["learner"] if saved else None
        self.entries: list[dict[str, Any]] = saved["entries"] if saved else []  # of saved shards
        self.shards = self.resumed = saved["shards"] if saved else 0
        self._due, self._busy, self._stopped = time.monotonic() + CHECKPOINT_SECONDS, False, 0
        self.progress = Progress(episodes, saved["done"] if saved else 0, settings.progress)

    def tallies(
        self, job: Job, plan: Plan, position: int | None = None, snapshot: Snapshot | None = None, counted: bool = True
    ) -> Iterator[tuple[Shard, Tally]]:
        """Each shard's tally, in plan order. While the caller holds one, a signal waits."""
        shards = map(job.source.load, plan.shards(position))
        small = next(plan.shards()).stop == plan.end
        if small and (snapshot is not None or self.kind == "local" or not counted):
            results: Any = ((shard, self.threads.run(job, shard, snapshot)) for shard in shards)
        elif self.kind == "ray":
            self.actors = self.actors or _open_actors(self.settings)
            results = self.actors.map(job, shards, snapshot)
        else:
            results = self.threads.map(job, shards, snapshot)
        with contextlib.closing(results):
            for shard, batch in results:
                with self.merging(shard.count if counted else 0):
                    tally = Tally.from_arrow(batch)
                    self.shards += counted
                    if "saved" in tally.notes:
                        self.entries.append(tally.notes["saved"])
                    yield shard, tally

    @contextlib.contextmanager
    def merging(self, episodes: int) -> Iterator[None]:
        """The learner's state is whole before and after this, but not during it."""
        self._busy = True
        try:
            yield
        except GeneratorExit:  # the caller has what it needs, or has failed: its state is no longer ours to save
            self._busy, self.state = False, None
            raise
        except BaseException:
            self.state = None
            raise
        self._busy = False
        self.progress.add(episodes)
        if self._stopped:
            raise KeyboardInterrupt
        if self.folder and time.monotonic() > self._due:
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self.folder and self.state:
            began = time.monotonic()
            self.folder.save_checkpoint(
                {"learner": self.state(), "entries": self.entries, "shards": self.shards, "done": self.progress.done}
            )
            self._due = time.monotonic() + max(CHECKPOINT_SECONDS, 10 * (time.monotonic() - began))

    def _on_signal(self, number: int, _frame: Any) -> None:
        self._stopped += 1
        if not self._busy or self._stopped > 2:
            raise KeyboardInterrupt

    def __enter__(self) -> "Session":
        main = threading.current_thread() is threading.main_thread()
        self._handlers = {n: signal.signal(n, self._on_signal) for n in (signal.SIGINT, signal.SIGTERM) if main}
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        try:
            if kind and issubclass(kind, KeyboardInterrupt | OSError) and not self._busy:
                self._busy = True
                with contextlib.suppress(OSError):  # on a full disk, the last checkpoint stands
                    self._checkpoint()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)
            self.progress.close()
            self.threads.close()
            if self.actors:
                self.actors.close()

    def describe(self) -> dict[str, Any]:
        used: Any = self.actors or self.threads
        return {
            "kind": self.kind,
            "workers": max(used.workers, 1),
            "nodes": max(len(used.nodes), 1),
            "shards": self.shards,
            "retried": used.retried,
            "resumed": self.resumed,
        }
