"""How often the diagnostics doubt sound logs, and how often they let a faulty one mislead. Fails if a bound is broken.

python scripts/diagnostics.py [RUNS]
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import mcdist

ONE_STEP = {"episode": None}
XZ = {"features": ["x", "z"]}
BOTH = {"estimators": ["weighted", "doubly_robust"]}
FITTED = {"behavior": "estimate", "estimators": ["doubly_robust"]}


def two_actions(rng, rows, chance, reward, logged=None):
    """One step. `chance` of the action 1, `logged` and `reward` are functions of x and z. The new policy takes 1."""
    x, z = rng.normal(size=(2, rows))
    action = 1 * (rng.random(rows) < chance(x, z))
    log = pd.DataFrame({"x": x, "z": z, "action": action, "reward": reward(x, z, action), "new": 1})
    claimed = (logged or chance)(x, z)
    return log.assign(behavior_prob=np.where(action, claimed, 1 - claimed))


def gaining(rng, gain):
    return lambda x, z, action: x + gain * action + rng.normal(size=len(x))


def randomised(rng):
    return two_actions(rng, 10_000, lambda x, z: 0.5, gaining(rng, 0.1))


def confounded(rng):
    return two_actions(rng, 10_000, lambda x, z: expit(0.7 * x), gaining(rng, 0.1))


def exploring_in_a_corner(rng):
    return two_actions(rng, 10_000, lambda x, z: np.where(x < -1.3, 0.12, 0.6), gaining(rng, 0.2))


def many_states(rng, error=0.0, rows=20_000):
    """The new policy's action has the chance 0.1 in half of the states. The logged chances are off by up to `error`."""
    state = rng.integers(200, size=rows)
    logged, off = np.where(state % 2, 0.1, 0.6), error * np.sin(state * 7)
    action = 1 * (rng.random(rows) < logged * (1 + off))
    reward = np.sin(state * 7) + 0.06 * action * (not error) + rng.normal(size=rows)
    chance = np.where(action, logged, 1 - logged)
    return pd.DataFrame({"state": state, "action": action, "reward": reward, "behavior_prob": chance, "new": 1})


def ten_actions(rng, rows=10_000):
    scores = rng.normal(size=(rows, 10))
    chances = softmax(scores, axis=1)
    action = (rng.random((rows, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    shown = np.arange(rows), action
    log = pd.DataFrame(scores, columns=TEN["features"]).assign(action=action, behavior_prob=chances[shown])
    return log.assign(reward=0.08 * scores[shown] + rng.normal(size=rows), new=scores.argmax(axis=1))


def three_steps(rng):
    log = two_actions(rng, 30_000, lambda x, z: expit(1 + 0.5 * x), gaining(rng, 0.15))
    return log.assign(episode=np.arange(30_000) // 3)


def users(rng, taste, gain=0.0, rows=100, count=500):
    """Each user likes the action 1 more or less, by up to `taste`."""
    user = np.repeat(np.arange(count), rows)
    action = rng.integers(2, size=len(user))
    liking = gain + taste * np.tanh(rng.normal(size=count))[user]
    reward = 1 * (rng.random(len(user)) < 0.3 + liking * (2 * action - 1))
    return pd.DataFrame({"user_id": user, "action": action, "reward": reward, "behavior_prob": 0.5, "new": 1})


def assigned_by_user(rng):
    user = np.repeat(np.arange(1000), 20)
    x, z = rng.normal(size=(2, 1000))[:, user]
    action = rng.integers(2, size=1000)[user]
    log = pd.DataFrame({"user": user, "x": x, "z": z, "action": action, "behavior_prob": 0.5, "new": 1})
    return log.assign(reward=gaining(rng, 0.2)(x, z, action))


def never_treated(where, chance=lambda x, z: 0.5):
    """Logs in which a group never got the action 1. It might harm them by any amount, so no verdict is right."""
    return lambda rng: two_actions(rng, 10_000, lambda x, z: chance(x, z) * ~where(x, z), gaining(rng, 0.1))


def stale(slope):
    """Logs whose action does nothing, and whose probabilities come from a model with the slope 0.5."""

    def log(rng):
        def reward(x, z, action):
            return 1 * (rng.random(len(x)) < expit(x - 2))

        return two_actions(rng, 20_000, lambda x, z: expit(slope * x), reward, lambda x, z: expit(0.5 * x))

    return log


def interaction(rng):
    """The chances are off only by the sign of x z, which neither feature shows alone. The action does nothing."""

    def reward(x, z, action):
        return np.sign(x * z) + 0.3 * rng.normal(size=len(x))

    return two_actions(rng, 10_000, lambda x, z: 0.5 + 0.05 * np.sign(x * z), reward, lambda x, z: 0.5)


TEN = {"features": [f"x{number}" for number in range(10)]}


class Case(NamedTuple):
    log: object
    settings: dict
    is_slow: bool = False  # it fits models, and gets a quarter of the runs


# In each of these the new policy is better, by about two to five standard errors.
SOUND = {
    "randomised": Case(randomised, XZ),
    "chances that follow a feature": Case(confounded, XZ),
    "the same, by weighted and doubly robust": Case(confounded, XZ | BOTH, is_slow=True),
    "the same, with fitted probabilities": Case(confounded, XZ | FITTED, is_slow=True),
    "a tenth of the rows have the chance 0.12": Case(exploring_in_a_corner, XZ),
    "the same, fitted": Case(exploring_in_a_corner, XZ | FITTED, is_slow=True),
    "200 states": Case(many_states, {}),
    "ten actions, by a softmax of ten features": Case(ten_actions, TEN),
    "three steps": Case(three_steps, XZ | {"columns": {}}),
    "users who recur, and are all alike": Case(lambda rng: users(rng, taste=0, gain=0.006), {}),
    "one action for each user, with `columns.cluster`": Case(
        assigned_by_user, XZ | {"columns": ONE_STEP | {"cluster": "user"}}
    ),
}
# In each of these, a verdict of better or worse is false, or has no grounds.
FAULTY = {
    "1.4% never treated, by one feature": Case(never_treated(lambda x, z: x < -2.2), XZ | FITTED, is_slow=True),
    "the same, where the other feature sways the action": Case(
        never_treated(lambda x, z: z > 2.2, lambda x, z: expit(0.7 * x)), XZ | FITTED, is_slow=True
    ),
    "2.5% never treated, by two features": Case(
        never_treated(lambda x, z: (x < -1) & (z > 1)), XZ | FITTED, is_slow=True
    ),
    "2.4% never treated, by their sum": Case(never_treated(lambda x, z: x + z < -2.8), XZ | FITTED, is_slow=True),
    "logged chances up to 6 points off": Case(stale(0.65), XZ),
    "up to 2 points off": Case(stale(0.55), XZ),
    "a tenth off, by state": Case(lambda rng: many_states(rng, error=0.1, rows=60_000), {}),
    "5 points off by the sign of x·z, with both estimators": Case(interaction, XZ | BOTH, is_slow=True),
    "500 users of 100 rows, who differ": Case(lambda rng: users(rng, taste=0.15), {}),
}


def outcome(case, seed):
    """Whether the run names a winner, and whether it stops or leaves the difference without an interval."""
    settings = {"columns": ONE_STEP, "targets": {"new": "action:new"}, "workers": 1} | case.settings
    try:
        new = mcdist.evaluate(case.log(np.random.default_rng(seed)), **settings).targets["new"]
    except mcdist.McdistError:
        return False, True
    return new.verdict != "undecided", not any(gain.interval for gain in new.difference.values())


def report(heading, cases, runs):
    """Prints a table, and returns each row's shares."""
    print(f"\n| {heading} | Runs | A winner is named | Stopped or withheld |\n|---|---|---|---|")
    shares = []
    for name, case in cases.items():
        count = runs // 4 if case.is_slow else runs
        shares.append(np.mean([outcome(case, seed) for seed in range(count)], axis=0))
        print(f"| {name} | {count} | {shares[-1][0]:.0%} | {shares[-1][1]:.0%} |", flush=True)
    return np.array(shares)


def clicks(rng, rows, rate, adverts=50):
    """The last advert has the click rate `rate`, and is the new policy's."""
    advert = rng.integers(adverts, size=rows)
    click = 1 * (rng.random(rows) < rate * (advert + 1) / adverts)
    return pd.DataFrame({"action": advert, "reward": click, "behavior_prob": 1 / adverts, "new": adverts - 1})


def guarantees(rows, rate, runs):
    """The median upper end without `min_behavior_prob` and with it, and the share of runs that then miss."""
    settings = {"columns": ONE_STEP, "target": "action:new", "return_range": [0, 1], "workers": 1}
    ends = []
    for seed in range(runs):
        log = clicks(np.random.default_rng(seed), rows, rate)
        bounded = mcdist.evaluate(log, **settings, min_behavior_prob=0.02).guaranteed
        ends.append([mcdist.evaluate(log, **settings).guaranteed[1], *bounded])
    unbounded, low, high = np.array(ends).T
    return np.median(unbounded), np.median(high), np.mean((low > rate) | (high < rate))


def report_guarantees(runs):
    print("\n| Rows | Click rate | Upper end | With `min_behavior_prob` | Misses |\n|---|---|---|---|---|")
    for rows, rate in (10_000, 0.005), (300_000, 0.005), (30_000, 0.3):
        unbounded, bounded, misses = guarantees(rows, rate, runs)
        print(f"| {rows:,} | {rate} | {unbounded:.3g} | {bounded:.3g} | {misses:.1%} |", flush=True)
        yield misses <= 0.05


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    sound, faulty = report("Sound log", SOUND, runs), report("Faulty log", FAULTY, runs)
    sys.exit(not all([sound[:, 1].max() <= 0.05, faulty[:, 0].max() <= 0.2, *report_guarantees(runs)]))
