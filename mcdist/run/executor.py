"""Chooses between threads and Ray, and runs a plan's shards there."""

import os
from typing import Any

from mcdist.problems.source import Snapshot, Source
from mcdist.run.plan import Plan
from mcdist.run.ray.actors import Actors
from mcdist.run.ray.private import inside_task
from mcdist.run.threads import Results, Threads, cpu_count
from mcdist.run.worker import Job
from mcdist.settings.groups import ExecutionSettings

LONG_PYTHON_RUN = 2_000_000  # steps, from which Ray pays for its start
_idle: list[Actors] = []  # they outlive a run, so that a sweep keeps its actors and their compiled kernels


def _kind(settings: ExecutionSettings, source: Source, episodes: int) -> str:
    if settings.executor != "auto":
        return settings.executor
    if inside_task():  # such as a job of Hydra's Ray launcher
        return "local"
    if settings.address or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        return "ray"
    is_long_python = source.python and episodes * source.length >= LONG_PYTHON_RUN
    return "ray" if is_long_python and (settings.workers or cpu_count()) > 1 else "local"


class Executor:
    def __init__(self, settings: ExecutionSettings, source: Source, episodes: int) -> None:
        self.settings, self.kind = settings, _kind(settings, source, episodes)
        self.threads = Threads(1 if source.python or self.kind == "ray" else settings.workers or cpu_count())
        self.actors: Actors | None = None

    def _open_actors(self) -> Actors:
        from mcdist.run.ray.cluster import connect

        cluster = connect(self.settings.address)
        actors = _idle.pop() if _idle else None
        return (actors if actors and actors.cluster is cluster else Actors(cluster)).open(self.settings.workers)

    def map(
        self, job: Job, plan: Plan, position: int | None = None, snapshot: Snapshot | None = None, aside: bool = False
    ) -> Results:
        """Each shard's result, in plan order. One shard alone stays here, unless Ray was asked for the main pass."""
        shards = map(job.source.load, plan.shards(position))
        is_one_shard = next(plan.shards()).stop == plan.end
        if is_one_shard and (self.kind == "local" or aside or snapshot is not None):
            return ((shard, self.threads.run(job, shard, snapshot)) for shard in shards)
        if self.kind == "local":
            return self.threads.map(job, shards, snapshot)
        self.actors = self.actors or self._open_actors()
        return self.actors.map(job, shards, snapshot)

    def close(self) -> None:
        self.threads.close()
        if self.actors:
            self.actors.close()
            _idle[:] = [self.actors]

    def describe(self) -> dict[str, Any]:
        used = self.actors or self.threads
        workers, nodes = max(used.workers, 1), max(len(used.nodes), 1)
        return {"kind": self.kind, "workers": workers, "nodes": nodes, "retried": used.retried}
