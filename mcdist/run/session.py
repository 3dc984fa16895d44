"""The learner's side of a run: its progress, its checkpoints and its signals."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from mcdist.errors import McdistError, UserCodeError
from mcdist.problems.source import Shard, Snapshot
from mcdist.run.executor import Executor
from mcdist.run.first_shards import FirstShards
from mcdist.run.plan import Plan
from mcdist.run.progress import Progress
from mcdist.run.shard_result import ShardResult
from mcdist.run.worker import Job
from mcdist.store.folder import RunFolder
from mcdist.store.manifest import SaveFolder
from mcdist.store.packing import Document
from mcdist.store.shards import Entry

CHECKPOINT_SECONDS = 1.0

State = TypeVar("State")


class Learner(Protocol[State]):
    def state(self) -> State:
        """All that it needs to go on from the last shard that it merged: plain data and arrays."""

    def restore(self, state: State) -> None: ...


class Session:
    """Hands the learner each shard's result, and saves its state now and then, and when the run is stopped."""

    def __init__(
        self,
        executor: Executor,
        progress: Progress,
        folder: RunFolder | None,
        saving: SaveFolder | None,
        checkpoint: Document,
        runs_user_code: bool,
    ) -> None:
        self.executor, self.progress, self.folder, self.saving = executor, progress, folder, saving
        self.state: Callable[[], object] | None = None
        self.restored = checkpoint.get("learner")
        self.entries: list[Entry] = checkpoint.get("entries", [])  # of saved shards
        self.shards = self.resumed = checkpoint.get("shards", 0)
        noted = checkpoint.get("first_shards", []) if runs_user_code else []
        self.first_shards = FirstShards(noted, wants_more=runs_user_code and folder is not None and not checkpoint)
        self._due = time.monotonic() + CHECKPOINT_SECONDS
        self._busy = False  # the learner's state is not whole
        self._stopped = 0  # how many signals have come

    def follow(
        self, learner: Learner[State], job: Job, snapshot: Snapshot | None = None, first_round: Plan | None = None
    ) -> None:
        """Checkpoint this learner from now on, after restoring it if the run resumes. `job` gave the first shards.

        Where each shard runs only some of the user's code, all of a `first_round` is replayed on resuming.
        """
        self.first_shards.first_round = first_round
        if self.restored is not None:
            if not self.first_shards.come_out_alike(job, snapshot):
                raise McdistError(
                    f"The run in {self.folder and self.folder.place} cannot continue: its first episodes now come out "
                    "differently. Your code or its data have changed, or it draws without the run's seed. "
                    "Choose another out, or set overwrite=true."
                )
            learner.restore(self.restored)
        self.state = learner.state

    def results(
        self, job: Job, plan: Plan, position: int | None = None, snapshot: Snapshot | None = None
    ) -> Iterator[tuple[Shard, ShardResult]]:
        """Each shard's result, in plan order. While the caller holds one, a signal waits."""
        with contextlib.closing(self.executor.map(job, plan, position, snapshot)) as batches:
            for shard, batch in batches:
                with self.merging(shard.count):
                    result = ShardResult.from_arrow(batch)
                    self.shards += 1
                    self.first_shards.note(shard, result, snapshot)
                    if self.saving and "saved" in result.notes:
                        self.saving.check_entry(result.notes["saved"])
                        self.entries.append(result.notes["saved"])
                    yield shard, result
                    result.parts.clear()  # they may be large, and would stay until the next ones came
                    del batch

    def aside(self, job: Job, plan: Plan) -> Iterator[ShardResult]:
        """The results of a side pass, which is short enough to be done again on resuming."""
        with contextlib.closing(self.executor.map(job, plan, aside=True)) as batches:
            for _, batch in batches:
                yield ShardResult.from_arrow(batch)

    @contextlib.contextmanager
    def merging(self, episodes: int) -> Iterator[None]:
        """The learner's state is whole before and after this, but not during it."""
        self._busy = True
        try:
            yield
        except GeneratorExit:  # the caller has what it needs, or has failed: its state is no longer ours to save
            self._busy = False
            self.state = None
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
            own = {"entries": self.entries, "shards": self.shards, "first_shards": self.first_shards.noted}
            self.folder.save_checkpoint({"learner": self.state(), "done": self.progress.done, **own})
            self._due = time.monotonic() + max(CHECKPOINT_SECONDS, 10 * (time.monotonic() - began))

    def _on_signal(self, number: int, _frame: object) -> None:
        self._stopped += 1
        if not self._busy or self._stopped > 2:
            raise KeyboardInterrupt

    def __enter__(self) -> "Session":
        is_main = threading.current_thread() is threading.main_thread()
        heard = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        self._handlers = {number: signal.signal(number, self._on_signal) for number in heard}
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind and issubclass(kind, KeyboardInterrupt | OSError | UserCodeError) and not self._busy:
                self._busy = True
                with contextlib.suppress(OSError):  # on a full disk, the last checkpoint stands
                    self._checkpoint()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)
            self.progress.close()
            self.executor.close()

    def describe(self) -> Document:
        return {**self.executor.describe(), "shards": self.shards, "resumed": self.resumed}
