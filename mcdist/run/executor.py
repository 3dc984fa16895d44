"""Chooses between threads and Ray, and runs a plan's shards there."""

import contextlib
import os
import time
from collections.abc import Generator

from numba.core.event import install_timer

from mcdist.errors import McdistError
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.run.plan import Plan
from mcdist.run.ray.actors import Actors
from mcdist.run.ray.cluster import connect
from mcdist.run.ray.private import inside_task
from mcdist.run.threads import Results, Threads, cpu_count
from mcdist.run.worker import Job, Reduced
from mcdist.settings.groups import ExecutionSettings
from mcdist.store.packing import Document

RAY_SECONDS, WARM_RAY_SECONDS = 8.0, 1.0  # to start Ray and its actors, and to send a job to those that are waiting
ACTOR_SPEED = 0.85  # beside one process that has the machine to itself
TRIAL_SECONDS = 1.0  # of work, before its pace is believed
_idle: list[Actors] = []  # they outlive a run, so that a sweep keeps its actors and their compiled kernels


def executor_kind(settings: ExecutionSettings) -> str:
    if settings.executor != "auto":
        return settings.executor
    if inside_task():  # such as a job of Hydra's Ray launcher
        return "local"
    named = os.environ.get("RAY_ADDRESS", "")  # a Ray job has it set; a URI there is for submitting jobs
    return "ray" if settings.address or (named and "://" not in named) else "local"


class Forecast:
    """Says, from the shards so far, whether Ray would finish the rest sooner. It never changes what a shard is."""

    def __init__(self, episodes: int, actors: int) -> None:
        self.episodes, self.actors = episodes, actors
        self.seconds, self.done = 0.0, 0

    def add(self, seconds: float, episodes: int = 0) -> None:
        self.seconds += seconds
        self.done += episodes

    def ray_pays(self, position: int, may_stop: bool, start_seconds: float) -> bool:
        if self.seconds < TRIAL_SECONDS:
            return False
        left = (self.episodes - max(position, self.done)) * self.seconds / self.done
        if may_stop:  # such a run is taken to be half done
            left = min(left, self.seconds)
        return start_seconds + left / (ACTOR_SPEED * self.actors) < left


class Executor:
    """Runs the shards of one run's jobs."""

    def __init__(self, settings: ExecutionSettings, source: Source, episodes: int) -> None:
        self.settings, self.source = settings, source
        self.kind = executor_kind(settings)
        self.threads = Threads(1 if source.python or self.kind == "ray" else settings.workers or cpu_count())
        self.actors: Actors | None = None
        # Python does not run on threads, so such a run may move to Ray once its pace is known.
        may_move = source.python and settings.executor == "auto" and not inside_task()
        self.forecast = Forecast(episodes, min(settings.workers or cpu_count(), cpu_count())) if may_move else None

    def _open_actors(self) -> Actors:
        cluster = connect(self.settings.address)
        actors = _idle.pop() if _idle else None
        if actors is None or actors.cluster is not cluster:
            actors = Actors(cluster)
        return actors.open(self.settings.workers)

    def map(
        self, job: Job, plan: Plan, position: int | None = None, snapshot: Snapshot | None = None, aside: bool = False
    ) -> Results:
        """Each shard's result, in plan order. One shard alone stays here, unless Ray was asked for the main pass."""
        shards = map(job.source.load, plan.shards(position))
        is_one_shard = next(plan.shards()).stop == plan.end
        if is_one_shard and (self.kind == "local" or aside or snapshot is not None):
            return ((shard, self.threads.run(job, shard, snapshot)) for shard in shards)
        if self.kind == "local" and self.forecast and not aside:
            return self._here_until_ray_pays(self.forecast, job, plan, position, snapshot)
        if self.kind == "local":
            return self.threads.map(job, shards, snapshot)
        self.actors = self.actors or self._open_actors()
        return self.actors.map(job, shards, snapshot)

    def _here_until_ray_pays(
        self, forecast: Forecast, job: Job, plan: Plan, position: int | None, snapshot: Snapshot | None
    ) -> Results:
        for shard in plan.shards(position):
            start_seconds = WARM_RAY_SECONDS if _idle and _idle[0].members else RAY_SECONDS
            if self.forecast and shard.stop < plan.end and forecast.ray_pays(shard.first, plan.may_stop, start_seconds):
                self.kind = "ray"
                self.forecast = None  # so that Ray is tried only once
                if (yield from self._try_ray(job, plan, shard.first, snapshot)):
                    return
            began = time.perf_counter()
            with install_timer("numba:compiler_lock", lambda compiling: forecast.add(-compiling)):
                result = self.threads.run(job, job.source.load(shard), snapshot)
            forecast.add(time.perf_counter() - began, shard.count)
            yield shard, result

    def _try_ray(
        self, job: Job, plan: Plan, position: int, snapshot: Snapshot | None
    ) -> Generator[tuple[Shard, Reduced], None, bool]:
        """Nobody asked for Ray, so the job stays here if it cannot travel or Ray cannot start. Says if it went."""
        try:
            results = self.map(job, plan, position, snapshot)
            first = next(results)
        except McdistError:
            self._close_actors()
            self.kind = "local"
            self.actors = None
            return False
        with contextlib.closing(results):
            yield first
            yield from results
        return True

    def close(self) -> None:
        self.threads.close()
        self._close_actors()
        self.source.close()

    def _close_actors(self) -> None:
        if self.actors:
            self.actors.close()
            _idle[:] = [self.actors]

    def describe(self) -> Document:
        used = self.actors or self.threads
        workers = max(used.workers, 1)
        nodes = max(len(used.nodes), 1)
        return {"kind": self.kind, "workers": workers, "nodes": nodes, "retried": used.retried}
