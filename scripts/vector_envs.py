"""A small neural policy on vector envs: mcdist beside a bare loop, which keeps no returns.

python scripts/vector_envs.py         the rates in one process
python scripts/vector_envs.py actors  two Ray actors beside one
"""

import functools
import importlib.util
import itertools
import sys
import time

import gymnasium
import numpy as np
from measuring import compare, evaluating, row, short
from threadpoolctl import threadpool_limits

import mcdist


def network(inputs, actions):
    """Observations [n, inputs] to probabilities [n, actions], through two layers of 64."""
    rng = np.random.default_rng(0)
    sizes = itertools.pairwise((inputs, 64, 64, actions))
    first, second, last = ((rng.normal(size=size) / np.sqrt(size[0])).astype(np.float32) for size in sizes)

    def policy(observations):
        odds = np.exp(np.tanh(np.tanh(np.asarray(observations, np.float32) @ first) @ second) @ last)
        return odds / odds.sum(axis=-1, keepdims=True)

    return policy


POLICIES = {"CartPole-v1": network(4, 2), "Acrobot-v1": network(6, 3)}
# Episodes for about two seconds of work.
WORKLOADS = {
    ("CartPole-v1", "native"): 400_000,
    ("CartPole-v1", "sync"): 16_000,
    ("CartPole-v1", "envpool"): 100_000,
    ("Acrobot-v1", "sync"): 256,
    ("Acrobot-v1", "envpool"): 4096,
}


def make(name, vector):
    if vector == "envpool":
        import envpool

        return envpool.make_gymnasium(name, num_envs=1024, num_threads=1)
    return gymnasium.make_vec(name, 256, "sync") if vector == "sync" else gymnasium.make_vec(name, 1024)


def bare_loop(envs, policy, rounds=200):
    """Returns the real steps. The call after an episode's end only resets, so it is not counted."""
    rng, steps = np.random.default_rng(0), 0
    observations, _ = envs.reset()
    resetting = np.zeros(len(observations), bool)
    for _ in range(rounds):
        actions = (policy(observations).cumsum(axis=1)[:, :-1] < rng.random((len(observations), 1))).sum(axis=1)
        observations, _, terminated, truncated, _ = envs.step(actions)
        steps += len(resetting) - resetting.sum()
        resetting = terminated | truncated
    return steps


def ours(name, vector, **settings):
    return evaluating(mcdist.envs.gym(name, vector=vector), "steps", target=mcdist.batched(POLICIES[name]), **settings)


def ratios(repeats=3):
    row("Env", "Vector form", "mcdist", "Bare loop", "Ratio", header=True)
    for (name, vector), episodes in WORKLOADS.items():
        if vector != "envpool" or importlib.util.find_spec("envpool"):
            bare = functools.partial(bare_loop, make(name, vector), POLICIES[name])
            with threadpool_limits(1):
                *rates, ratio = compare(ours(name, vector, episodes=episodes, executor="local"), bare, repeats)
            row(name, vector, *map(short, rates), f"{ratio:.2f}")


def actors(repeats=3):
    row("Env", "Vector form", "Two actors", "One actor", "Ratio", header=True)
    for vector in ("native", "sync"):
        episodes = 5 * WORKLOADS["CartPole-v1", vector]
        rates = []
        for workers in (2, 1):  # not in turns, since an actor that is dropped takes seconds to start again
            run = ours("CartPole-v1", vector, episodes=episodes, executor="ray", workers=workers)
            rates.append(compare(run, lambda: 1, repeats, time.perf_counter)[0])
        row("CartPole-v1", vector, *map(short, rates), f"{rates[0] / rates[1]:.2f}")


if __name__ == "__main__":
    actors() if sys.argv[1:] == ["actors"] else ratios()
