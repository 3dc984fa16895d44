"""Plain calls as an ordinary job, with one call to a shard. That is how the parts of a log are read."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.core.labels import Labels
from mcdist.core.space import Space
from mcdist.io.tables.folders import TableFile
from mcdist.kernels.scratch import Scratch
from mcdist.policies.base import ANY_STATE
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.run.executor import Executor, executor_kind
from mcdist.run.plan import Plan
from mcdist.run.ray.cluster import connect
from mcdist.run.worker import Job, Reducer
from mcdist.settings.groups import ExecutionSettings

T = TypeVar("T")


class _Calls(Source, Generic[T]):
    """Its positions are calls, not episodes."""

    def __init__(self, calls: Sequence[Callable[[], T]]) -> None:
        self.calls = calls
        self.space = Space(Labels({"state": [ANY_STATE]}), Labels({"action": [0]}), np.ones((1, 1), bool))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        return iter(())


class _CallReducer(Reducer):
    def __init__(self, source: Source) -> None:
        assert isinstance(source, _Calls)
        self.calls = source.calls

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.call = self.calls[shard.first]

    def finish(self, notes: object) -> object:
        return self.call()


def _answers(settings: ExecutionSettings, calls: Sequence[Callable[[], T]]) -> Generator[T, None, None]:
    source = _Calls(calls)
    plan = Plan(0, len(calls), least=1, most=1)
    with (
        contextlib.closing(Executor(settings, source, len(calls))) as executor,
        contextlib.closing(executor.map(Job(source, _CallReducer), plan)) as results,
    ):
        for _, answer in results:
            yield answer


def _are_here(files: list[TableFile]) -> bool:
    with contextlib.suppress(OSError):
        return all(file.location.stamp() == file.stamp for file in files)
    return False


@dataclass(frozen=True)
class CallWorkers:
    """The `Workers` of `ingest`."""

    settings: ExecutionSettings

    def call_here(self, calls: Sequence[Callable[[], T]]) -> Generator[T, None, None]:
        counts_actors = executor_kind(self.settings) == "ray"
        threads = None if counts_actors else self.settings.workers
        return _answers(replace(self.settings, executor="local", workers=threads), calls)

    def nodes_see(self, files: list[TableFile]) -> bool:
        if executor_kind(self.settings) != "ray":
            return False
        cluster = connect(self.settings.address)
        return not cluster.nested and all(cluster.ask_nodes(_are_here, files))

    def call_on_nodes(self, calls: Sequence[Callable[[], T]]) -> Generator[T, None, None]:
        return _answers(self.settings, calls)
