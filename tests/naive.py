"""The estimators, slowly, straight from their definitions. An episode is a list of Steps."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa


class Step(NamedTuple):
    state: int
    action: int
    reward: float
    behavior: float
    target: float


def random_log(seed, count, longest=7, states=3, actions=2, one_start=False):
    rng = np.random.default_rng(seed)
    target = rng.dirichlet(np.ones(actions), states)
    target[0] = np.arange(actions) == 0  # so that some ratios are 0
    episodes = []
    for e in range(count):
        episode = []
        for t in range(rng.integers(1, longest + 1)):
            state = 1 if one_start and t == 0 else int(rng.integers(states))
            action = int(rng.integers(actions))
            episode.append(Step(state, action, rng.normal(), rng.uniform(0.2, 0.8), target[state, action]))
        if e == 0:  # every state and action is logged
            episode += [Step(s, a, 1.0, 0.45, target[s, a]) for s in range(states) for a in range(actions)]
        episodes.append(episode)
    return episodes, target


def as_table(episodes):
    names = ("episode", "step", "state", "action", "reward", "behavior_prob", "target_prob")
    rows = [(e, t, *step) for e, episode in enumerate(episodes) for t, step in enumerate(episode)]
    return pa.table(dict(zip(names, zip(*rows, strict=True), strict=True)))


def sample(name, steps, gamma, of_action=False, q=None, policy=None):
    """(X, D) for the steps from one visit on."""
    ratios = [step.target / step.behavior for step in steps]
    if of_action:
        ratios[0] = 1.0
    w = [math.prod(ratios[: t + 1]) for t in range(len(steps))]
    rewards = [step.reward for step in steps]
    if name in ("ordinary", "weighted"):
        x, d = w[-1] * sum(gamma**t * r for t, r in enumerate(rewards)), w[-1]
    elif name.endswith("discounting_aware"):  # Sutton and Barto, equations 5.9 and 5.10
        shares = [(1 - gamma) * gamma**t for t in range(len(steps) - 1)] + [gamma ** (len(steps) - 1)]
        x = sum(share * w[t] * sum(rewards[: t + 1]) for t, share in enumerate(shares))
        d = sum(share * w[t] for t, share in enumerate(shares))
    else:
        x, d = sum(gamma**t * w[t] * r for t, r in enumerate(rewards)), 1
        if name == "doubly_robust":
            for t, step in list(enumerate(steps))[of_action:]:
                before = w[t - 1] if t else 1
                x += gamma**t * (before * policy[step.state] @ q[step.state] - w[t] * q[step.state, step.action])
    return x, d if name.startswith("weighted") else 1


def visits_by_cell(name, episodes, gamma, values, visits, q=None, policy=None):
    """For each cell, each visiting episode's list of (X, D)."""
    cells = defaultdict(list)
    for index, episode in enumerate(episodes):
        own = defaultdict(list)
        for t, step in enumerate(episode):
            cell = {"start": None, "states": step.state, "actions": (step.state, step.action)}[values]
            if (visits == "every" or cell not in own) and (values != "start" or step.state == episode[0].state):
                own[cell].append(
                    sample(name, episode[t:], gamma, values == "actions", None if q is None else q[index % 2], policy)
                )
        for cell, samples in own.items():
            cells[cell].append(samples)
    return cells


def ratio_and_error(by_episode):
    x, d = np.array([np.sum(samples, axis=0) for samples in by_episode]).T
    if d.sum() == 0:
        return None, None
    value, n = x.sum() / d.sum(), len(x)
    return value, math.sqrt(n / (n - 1) * ((x - value * d) ** 2).sum()) / d.sum() if n > 1 else None


def weighted_per_decision(episodes, gamma):
    total = 0.0
    for t in range(max(map(len, episodes))):
        weights = [math.prod(s.target / s.behavior for s in episode[: t + 1]) for episode in episodes]
        rewards = [episode[t].reward if t < len(episode) else 0 for episode in episodes]
        total += gamma**t * np.dot(weights, rewards) / sum(weights) if sum(weights) else 0
    return total


def cross_fitted(episodes, gamma, shape):
    """For each parity, weighted first-visit action values from the other."""
    tables = []
    for other in (1, 0):
        q = np.full(shape, np.nan)
        for cell, samples in visits_by_cell("weighted", episodes[other::2], gamma, "actions", "first").items():
            q[cell] = ratio_and_error(samples)[0]
        known = ~np.isnan(q)
        overall = q[known].mean() if known.any() else 0
        means = [row[has].mean() if has.any() else overall for row, has in zip(q, known, strict=True)]
        tables.append(np.where(known, q, np.array(means)[:, None]))
    return tables
