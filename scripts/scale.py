"""Measures the learner's costs on a real Ray, then simulates large clusters. Prints Markdown.

The simulation runs the real plan and the real scheduler on a virtual clock. Only Ray and the workers
are stand-ins, which charge the measured costs. It knows nothing of networks.
"""

import heapq
import itertools
import queue
import time
from concurrent.futures import Future

import numpy as np
from problems import random_model

import mcdist
from mcdist.engine.actors import Actors
from mcdist.engine.cluster import Cluster
from mcdist.engine.job import Job
from mcdist.engine.plan import Plan
from mcdist.sources.base import Source


class Simulated:
    """A cluster, and the queue of its events."""

    private = True

    def __init__(self, workers, pace, per_call):
        self.workers, self.pace, self.per_call = workers, pace, per_call
        self.offset, self.due, self.order, self.ready = 0.0, [], itertools.count(), []
        self.rng = np.random.default_rng(0)

    def clock(self):
        return self.offset + time.thread_time()  # the scheduler's own time is real

    def later(self, when, value):
        heapq.heappush(self.due, (when, next(self.order), future := Future(), value))
        return future

    def put(self, event):
        self.ready.append(event)

    def get(self, timeout):
        if not self.due or self.due[0][0] > self.clock() + timeout:
            self.offset += timeout
            raise queue.Empty
        when, _, future, value = heapq.heappop(self.due)
        self.offset += max(when - self.clock(), 0)
        future.set_result(value)
        return self.ready.pop()

    def run(self, actor, shards, snapshot):
        self.offset += self.per_call
        seconds = self.pace * sum(shard.count for shard in shards) * self.rng.uniform(0.9, 1.1)
        actor["busy"] = max(actor["busy"], self.clock()) + seconds
        return self.later(actor["busy"], (seconds, [None] * len(shards)))

    def hello(self, actor):
        self.offset += self.per_call
        return self.later(self.clock(), "node")

    def load(self, actor, job):
        self.offset += self.per_call
        return self.later(self.clock(), None)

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


def efficiency(workers, plan, pace, per_call, per_shard):
    """The share of the workers' time that is put to use, over 200 shards each."""
    cluster = Simulated(workers, pace, per_call)
    actors = Actors(cluster, cluster.clock)
    actors.events, began, episodes = cluster, cluster.clock(), 0
    shards = itertools.islice(plan.shards(64 * plan.most), 200 * workers)
    for shard, _ in actors.map(Job(None, None), shards, None):
        cluster.offset += per_shard
        episodes += shard.count
    return episodes * pace / workers / (cluster.clock() - began)


def learner_cost(env, **settings):
    """The driver's CPU seconds, and the calls and shards that it took them for."""
    calls, run = [], Cluster.run
    Cluster.run = lambda *args: calls.append(time.process_time()) or run(*args)
    try:
        result = mcdist.evaluate(env, **settings, executor="ray", workers=2, use_model=False)
    finally:
        Cluster.run = run
    return time.process_time() - calls[0], len(calls), result.executor["shards"]


def main():
    small = {"behavior": "uniform", "start": (13, 2, True)}
    mcdist.evaluate(mcdist.envs.blackjack(), **small, executor="ray")
    trials = [
        learner_cost(mcdist.envs.blackjack(), **small, episodes=n * size, shard_size=size)
        for n, size in ((300, 6e6), (20_000, 1e4))
    ]
    per_call, per_small_shard = np.linalg.solve([t[1:] for t in trials], [t[0] for t in trials])
    print(f"A call costs the learner {1e3 * per_call:.2f} ms.\n")
    print("| Tally | A worker's shard | The learner's cost per shard | 10 workers | 100 | 1,000 |\n" + "|---" * 6 + "|")
    large = {"values": "states", "estimators": ["weighted"]}
    for name, env, settings in (
        ("Example 5.4", mcdist.envs.blackjack(), small),
        ("1e6 states", random_model(10**6), large),
    ):
        first, source = mcdist.evaluate(env, **settings, use_model=False, episodes=1e4), Source()
        source.length = first.steps / first.episodes
        plan = Plan.of(source, 0, 10**14, None, cells=env.space.available.size * (settings is large))
        seconds = mcdist.evaluate(env, **settings, use_model=False, episodes=plan.most, shard_size=plan.most).seconds
        per_shard = per_small_shard
        if settings is large:
            per_shard = learner_cost(env, **settings, episodes=6 * plan.most, shard_size=plan.most)[0] / 6
        shares = [efficiency(n, plan, seconds / plan.most, per_call, per_shard) for n in (10, 100, 1000)]
        print(
            f"| {name} | {seconds:.2f} s | {1e3 * per_shard:.3g} ms | " + " | ".join(f"{x:.0%}" for x in shares) + " |"
        )


if __name__ == "__main__":
    main()
