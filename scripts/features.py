"""How often intervals miss on logs with features or clusters, over many seeds. Fails if a bound is broken.

python scripts/features.py [RUNS]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import mcdist

ONE_STEP = {"episode": None}
UNTOLD = {"cluster": None}  # says, falsely, that the rows are independent
BOLD = {"*": {0: 0.3, 1: 0.7}}
FEATURES = ["severity", "age"]


@mcdist.batched
def by_age(features):
    treat = 0.25 + 0.5 * expit(2 * features[:, 1])
    return np.column_stack([1 - treat, treat])


def logged_rule(features):
    """The sick get treated, and they also do worse."""
    treat = 0.25 + 0.5 * expit(2 * features[:, 0])
    return np.column_stack([1 - treat, treat])


def confounded_log(seed, episodes=5000, steps=1, policy=logged_rule):
    """Treatment pays with age, and lowers the next step's severity. The log holds no probabilities."""
    rng = np.random.default_rng(seed)
    severity, age = rng.normal(size=(2, episodes))
    parts = []
    for step in range(steps):
        action = (rng.random(episodes) < policy(np.column_stack([severity, age]))[:, 1]).astype(int)
        reward = -2 * severity - np.abs(severity) + action * (0.5 + age) + rng.normal(size=episodes)
        columns = {"severity": severity, "age": age, "action": action, "reward": reward}
        parts.append(pd.DataFrame({"episode": np.arange(episodes), "step": step, **columns}))
        severity = 0.6 * severity - 0.5 * action + 0.7 * rng.normal(size=episodes)
    return pd.concat(parts).sort_values(["episode", "step"], ignore_index=True)


def true_value(steps, episodes=2_000_000):
    return confounded_log(10**6, episodes, steps, by_age).reward.sum() / episodes


def users_log(seed, users=200, rows=50, spread=0.0):
    """Each user has a level, and a gain from action 1, of their own. BOLD is worth 0.7, and 0.2 more than the log."""
    rng = np.random.default_rng(seed)
    sizes = np.ceil(rows * rng.lognormal(0, spread, users)).astype(int)
    user = rng.permutation(np.repeat(np.arange(users), sizes))
    action = rng.integers(2, size=len(user))
    level, gain = rng.normal(size=users)[user], rng.normal(1, 1, size=users)[user]
    reward = level + gain * action + rng.normal(size=len(user))
    return pd.DataFrame({"user": user, "action": action, "reward": reward, "behavior_prob": 0.5})


def report(name, estimates, truth):
    """Prints a row, and returns the shares that were given and right, and given and wrong."""
    given = [estimate.interval for estimate in estimates if estimate.interval]
    right = sum(low <= truth <= high for low, high in given) / len(estimates)
    wrong = len(given) / len(estimates) - right
    errors = np.array([estimate.value for estimate in estimates]) - truth
    print(
        f"| {name} | {errors.mean():+.3f} | {np.sqrt((errors**2).mean()):.3f} | {right:.1%} | {wrong:.1%} |", flush=True
    )
    return right, wrong


def check_clusters(runs):
    def compared(columns, **log):
        logs = (users_log(seed, **log) for seed in range(runs))
        return [mcdist.evaluate(log, targets={"": BOLD}, columns=ONE_STEP | columns).targets[""] for log in logs]

    report("200 users, unclustered", [each.estimates["weighted"] for each in compared(UNTOLD)], 0.7)
    logs = {
        "200 users of 50 rows": {},
        "40 users of 50 rows": {"users": 40},
        "200 users of lognormal size": {"spread": 1.0},
        "2,000 users of lognormal size": {"users": 2000, "rows": 5, "spread": 1.0},
    }
    for name, log in logs.items():
        results = compared({"cluster": "user"}, **log)
        yield report(name, [each.estimates["weighted"] for each in results], 0.7)[1] <= 0.07
        yield report("its difference", [each.difference["weighted"] for each in results], 0.2)[1] <= 0.07


def check_features(runs):
    """5,000 episodes of three steps have uneven weights, so their interval is often withheld."""
    settings = {"target": by_age, "features": FEATURES, "behavior": "estimate", "estimators": ["doubly_robust"]}
    for episodes, steps, least in (5000, 1, 0.9), (5000, 3, 0.0), (20_000, 3, 0.9):
        logs, truth = (confounded_log(seed, episodes, steps) for seed in range(runs)), true_value(steps)
        estimates = [mcdist.evaluate(log, **settings).estimates["doubly_robust"] for log in logs]
        right, wrong = report(f"doubly robust, {episodes:,} episodes of {steps}", estimates, truth)
        yield right >= least and wrong <= 0.1


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    print("| Log | Bias | RMSE | Given and right | Given and wrong |\n|---|---|---|---|---|")
    sys.exit(not all([*check_clusters(5 * runs), *check_features(runs)]))
