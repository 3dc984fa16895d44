"""Prints a checksum of the sampled numbers of each of a spread of runs. Every CPU must print the same.

    python scripts/bits.py [NAME ...]

scripts/arm.sh compares them with those of an emulated Arm CPU. Exact values are left out, since SciPy computes those.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
from problems import random_model, tilted

import mcdist
from mcdist import envs
from mcdist.kernels.cpu import instruction_set

DATA = Path(__file__).parents[1] / "tests" / "data"


def blackjack(**settings):
    return mcdist.evaluate(envs.blackjack(), target="stick_20", episodes=2e5, **settings)


def random_table(states, strength=0.3, length=20, **settings):
    model = random_model(states, length=length)
    return mcdist.evaluate(model, target=tilted(model, strength), behavior="uniform", episodes=5000, **settings)


def log():
    estimators = ["ordinary", "weighted", "per_decision"]
    return mcdist.evaluate(DATA / "clinic.csv", target=DATA / "clinic_policy.csv", estimators=estimators)


def simulator(name):
    from simulators import WORKLOADS

    return mcdist.evaluate(WORKLOADS[name].simulator, **WORKLOADS[name].settings, episodes=5000)


RUNS = {
    "example_5_4": lambda: blackjack(behavior="uniform", start=(13, 2, True)),
    "example_5_1": lambda: blackjack(values="states"),
    "exploring_starts": lambda: mcdist.control(envs.blackjack(), method="exploring_starts", episodes=5e4),
    "large_table": lambda: random_table(20_000, gamma=0.9, max_steps=30),
    "tiny_weights": lambda: random_table(10, strength=0.99, length=300),
    "every_visit": lambda: random_table(30, values="actions", visits="every"),
    "log": log,
    "queues": lambda: simulator("queues"),
    "inventory": lambda: simulator("inventory"),
    "pole": lambda: simulator("pole"),
}


def checksum(result):
    numbers = [result.episodes, result.steps]
    if result.task == "evaluate":
        numbers += [(estimate.value, estimate.stderr) for estimate in result.estimates.values()]
    if "values" in result.tables:
        numbers += [np.asarray(result.values[column], float).tolist() for column in ("count", "value", "stderr")]
    return hashlib.sha256(json.dumps(numbers).encode()).hexdigest()[:16]


if __name__ == "__main__":
    print(f"Compiling for {instruction_set().value}.", file=sys.stderr)
    for name in sys.argv[1:] or RUNS:
        print(name, checksum(RUNS[name]()), flush=True)
