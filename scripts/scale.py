"""Measures the learner's costs on a real Ray, then simulates large clusters. Prints Markdown.

    python scripts/scale.py [part of a row's name]

The simulation runs the real plan and the real scheduler on a virtual clock. Only Ray and the workers
are stand-ins, which charge the measured costs. It knows nothing of networks.
"""

import heapq
import itertools
import queue
import sys
import time
from concurrent.futures import Future
from typing import NamedTuple
from unittest import mock

import numpy as np
from problems import random_model, tilted

import mcdist
from mcdist.problems.source import Source
from mcdist.run.plan import Plan
from mcdist.run.progress import Progress
from mcdist.run.ray.actors import Actors
from mcdist.run.ray.cluster import Cluster
from mcdist.run.worker import Job, Worker


class Costs(NamedTuple):
    """Seconds, and the size of a shard's tally."""

    episode: float  # to a worker
    call: float  # to the learner
    shard: float  # to the learner
    nbytes: int


class Simulated:
    """A cluster, and the queue of its events."""

    private = True

    def __init__(self, workers, costs):
        self.workers, self.costs, self.sent = workers, costs, 0
        self.now, self.due, self.order, self.ready = 0.0, [], itertools.count(), queue.SimpleQueue()
        self.rng, self.put, self.empty = np.random.default_rng(0), self.ready.put, self.ready.empty

    def spend(self, seconds):
        self.now += seconds
        while self.due and self.due[0][0] <= self.now:
            _, _, future, value = heapq.heappop(self.due)
            future.set_result(value)

    def call(self, ready, value):
        self.spend(self.costs.call)
        heapq.heappush(self.due, (ready, next(self.order), future := Future(), value))
        return future

    def get(self, timeout):
        if self.ready.empty():
            self.spend(min(timeout, max(self.due[0][0] - self.now, 0) + 1e-9) if self.due else timeout)
        return self.ready.get_nowait()

    def run(self, actor, shards, snapshot):
        seconds = self.costs.episode * sum(shard.count for shard in shards) * self.rng.uniform(0.9, 1.1)
        actor["busy"], self.sent = max(actor["busy"], self.now) + seconds, self.sent + len(shards)
        return self.call(actor["busy"], (seconds, [self.costs] * len(shards)))

    def hello(self, actor):
        return self.call(self.now, "node")

    def load(self, actor, job):
        return self.call(self.now, None)

    def spawn(self):
        return {"busy": 0.0}

    def cpus(self):
        return self.workers

    def share(self, value):
        return value

    def check_folders(self, folders):
        pass

    def kill(self, actor):
        raise AssertionError("a healthy actor was replaced")


def simulate(workers, plan, costs, seconds):
    """The share of the workers' time put to use in the second half of a run, and the most bytes in flight."""
    cluster = Simulated(workers, costs)
    actors = Actors(cluster, lambda: cluster.now)
    actors.events, episodes, flying = cluster, 0, 0
    for merged, (shard, _) in enumerate(actors.map(Job(Source(), None), plan.shards(), None)):
        cluster.spend(costs.shard)
        if cluster.now > seconds:
            break
        episodes, flying = episodes + shard.count * (cluster.now > seconds / 2), max(flying, cluster.sent - merged)
    return episodes * costs.episode / workers / (seconds / 2), flying * costs.nbytes


def learner_cost(env, **settings):
    """The driver's CPU seconds, and the calls and shards that it took them for.

    The first quarter of the run is left out, since there the driver touches its memory for the first time.
    """
    calls, merges = [], []
    run, add = Cluster.run, Progress.add

    def counted_call(*args):
        calls.append(None)
        return run(*args)

    def timed_merge(progress, episodes):
        add(progress, episodes)
        if episodes:
            merges.append((time.process_time(), len(calls), len(merges)))

    with mock.patch.object(Cluster, "run", counted_call), mock.patch.object(Progress, "add", timed_merge):
        mcdist.evaluate(env, **settings, executor="ray", workers=2)
    return np.subtract(merges[-1], merges[len(merges) // 4])


def worker_cost(env, size, **settings):
    """The seconds that a warm worker takes for one shard, and the bytes of its tally."""
    found, run = [], Worker.run

    def timed(*args):
        began, tally = time.process_time(), run(*args)
        found.append((time.process_time() - began, tally.nbytes))
        return tally

    Worker.run = timed
    try:
        mcdist.evaluate(env, **settings, episodes=2 * size, shard_size=size, workers=1)
    finally:
        Worker.run = run
    return found[-1]


def measured(env, per_call, **settings):
    """The plan of an endless run, and its costs."""
    first, source = mcdist.evaluate(env, **settings, episodes=1e4), Source()
    source.length = first.steps / first.episodes
    plan = Plan.of(source, 0, 1 << 60, None, cells=env.space.available.size * ("values" in settings))
    seconds, nbytes = worker_cost(env, plan.most, **settings)
    # The shortest shards of a plan touch as many cells as the longest.
    size, count = (plan.least, 16) if "values" in settings else (10_000, 20_000)
    spent, calls, shards = learner_cost(env, **settings, episodes=count * size, shard_size=size)
    return plan, Costs(seconds / plan.most, per_call, (spent - calls * per_call) / shards, nbytes)


def main(wanted=""):
    blackjack, small = mcdist.envs.blackjack(), {"behavior": "uniform", "start": (13, 2, True)}
    million, large = random_model(10**6), {"values": "states", "use_model": False}
    mcdist.evaluate(blackjack, **small, executor="ray")
    trials = [learner_cost(blackjack, **small, episodes=n * k, shard_size=k) for n, k in ((300, 6e6), (20_000, 1e4))]
    per_call, _ = np.linalg.solve([t[1:] for t in trials], [t[0] for t in trials])
    print(f"A call costs the learner {1e3 * per_call:.2f} ms.\n")
    print("| Tally | Its size | A shard takes a worker | and the learner | 10 workers | 100 | 1,000 |")
    print("|---" * 7 + "|")
    for name, env, settings in (
        ("example 5.4", blackjack, small),
        ("a million states, on-policy", million, large),
        ("a million states, off-policy", million, large | {"target": tilted(million, 0.1), "behavior": "uniform"}),
    ):
        if wanted in name:
            plan, costs = measured(env, per_call, **settings)
            seconds = max(360, 60 * costs.episode * plan.most)
            shares = " | ".join(f"{min(simulate(n, plan, costs, seconds)[0], 1):.0%}" for n in (10, 100, 1000))
            times = f"{costs.episode * plan.most:.2f} s | {1e3 * costs.shard:.3g} ms"
            print(f"| {name} | {costs.nbytes:,} bytes | {times} | {shares} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
