"""A spread of runs whose answers must not change. `python tests/spread.py [later]` prints them as JSON.

data/format_1/answers.json has 0.1's answers to RUNS, and data/answers.json those to LATER_RUNS, which 0.1 lacked.
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from problems import random_model, tilted

import mcdist
from examples import inventory
from mcdist import envs

DATA = Path(__file__).parent / "data"
MAIN = {"target": "stick_20", "behavior": "uniform", "start": (13, 2, True)}
BY_CELL = ["ordinary", "weighted", "per_decision", "discounting_aware", "weighted_discounting_aware", "doubly_robust"]
ALL = [*BY_CELL, "weighted_per_decision"]
AVERAGE = {} if mcdist.__version__ == "0.1.0" else {"behavior": "average"}
KEYS = """episodes steps truncated exact guaranteed effective_episodes mean_weight estimates behavior targets precision
final variance tail_index episodes_needed rounds suboptimal_states""".split()


def looping(**more):
    model = random_model(6, 3, length=4)
    return model, {"target": tilted(model, 0.3), "behavior": "uniform", "gamma": 0.9, "episodes": 3e4, **more}


def cards(**more):
    return envs.blackjack(), {"episodes": 5e4, **more}


RUNS = {
    "the main job": (mcdist.evaluate, lambda: cards(**MAIN, episodes=1e8)),
    "every estimator": (mcdist.evaluate, lambda: looping(estimators=ALL, shard_size=7001)),
    "on-policy": (mcdist.evaluate, lambda: cards(estimators=ALL, values="start")),
    "states": (mcdist.evaluate, lambda: looping(estimators=BY_CELL, values="states", checkpoints=[1000])),
    "every visit": (mcdist.evaluate, lambda: looping(estimators=BY_CELL, values="actions", visits="every")),
    "step size": (mcdist.evaluate, lambda: looping(step_size=0.01, values="states", visits="every", shard_size=999)),
    "a limit": (mcdist.evaluate, lambda: looping(max_steps=5, values="states", use_model=False)),
    "exact q": (mcdist.evaluate, lambda: looping(estimators=["doubly_robust"], q_hat="exact")),
    "targets": (mcdist.evaluate, lambda: cards(targets=["optimal", "stick_20", "uniform"], estimators=ALL, **AVERAGE)),
    "blend": (mcdist.evaluate, lambda: cards(target="optimal", behavior="uniform", blend=[0, 0.3], target_epsilon=0.1)),
    "a function": (mcdist.evaluate, lambda: cards(target=lambda s: [s[0] / 22, 1 - s[0] / 22], behavior_epsilon=0.2)),
    "exploring": (mcdist.evaluate, lambda: cards(start="exploring", values="actions")),
    "precision": (mcdist.evaluate, lambda: cards(**MAIN, precision=0.05, episodes=1e7)),
    "a log": (
        mcdist.evaluate,
        lambda: (DATA / "clinic.csv", {"target": DATA / "clinic_policy.csv", "estimators": ALL}),
    ),
    "saved": (mcdist.evaluate, lambda: (DATA / "format_1/arrow", {"values": "states"})),
    "a study": (mcdist.study, lambda: looping(estimators=ALL, runs=12, episodes=3000, shard_size=2500)),
    "visits in a study": (mcdist.study, lambda: (envs.self_loop(), {"visits": "both", "runs": 50, "episodes": 100})),
    "solve": (mcdist.solve, lambda: (envs.blackjack(), MAIN)),
    "exploring starts": (mcdist.control, lambda: cards(method="exploring_starts", focus=True)),
    "the book's control": (mcdist.control, lambda: cards(round_size=1, episodes=3000)),
    "off-policy control": (mcdist.control, lambda: cards(method="off_policy")),
}


def wards(**more):
    """A log of up to four steps an episode, with users, wards, counts and a feature."""
    rng = np.random.default_rng(5)
    lengths = rng.integers(1, 5, 3000)
    episode = np.repeat(np.arange(3000), lengths)
    state, action = rng.integers(3, size=len(episode)), rng.integers(2, size=len(episode))
    age = rng.normal(size=len(episode))
    rows = {"episode": episode, "state": state, "action": action, "behavior_prob": np.full(len(episode), 0.5)}
    rows |= {"reward": rng.normal(state * action + age), "age": age}
    rows |= {"team": episode % 400, "ward": episode % 3, "times": 1 + episode % 4}
    by_state = {state: {0: chance, 1: 1 - chance} for state, chance in enumerate([0.4, 0.3, 0.2])}
    targets = {"first": {"*": {0: 0.7, 1: 0.3}}, "second": by_state}
    return pa.table(rows), {"targets": targets, "gamma": 0.9, **more}


def shop(**more):
    rules = {str(level): functools.partial(inventory.reorder, level=level) for level in (6, 8)}
    return inventory.shop(), {"targets": rules, "episodes": 3000, **more}


def dealt(**more):
    return envs.blackjack_cards(), {"behavior": "uniform", "episodes": 2e4, **more}


def stepped(**more):
    return envs.gym("Blackjack-v1"), {
        "targets": {"even": "uniform", "shy": {"*": {0: 0.7, 1: 0.3}}},
        "episodes": 400,
        **more,
    }


LATER_RUNS = {
    "a log's estimators": (mcdist.evaluate, lambda: wards(estimators=[*ALL, "model_based"], quantiles=[0.1, 0.5])),
    "a log's values": (mcdist.evaluate, lambda: wards(values="actions", estimators=["weighted", "model_based"])),
    "clusters": (mcdist.evaluate, lambda: wards(columns={"cluster": "team"}, estimators=BY_CELL)),
    "segments": (mcdist.evaluate, lambda: wards(by="ward", estimators=ALL, shard_size=700)),
    "counts": (mcdist.evaluate, lambda: wards(columns={"count": "times"}, by="ward", return_range=[-30, 30])),
    "a fitted behavior": (mcdist.evaluate, lambda: wards(behavior="estimate")),
    "safe": (mcdist.control, lambda: (wards()[0], {"gamma": 0.9})),
    "a simulator's targets": (mcdist.evaluate, lambda: shop(quantiles=[0.05])),
    "a simulator off-policy": (mcdist.evaluate, lambda: dealt(targets=["stick_20", "uniform"])),
    "a simulator's values": (mcdist.evaluate, lambda: dealt(target="stick_20", values="states", estimators=BY_CELL)),
    "a stepped env": (mcdist.evaluate, stepped),
    "a stepped env off-policy": (mcdist.evaluate, lambda: stepped(behavior="uniform", values="states")),
    "Q-learning": (mcdist.control, lambda: (envs.gym("FrozenLake-v1"), {"method": "q_learning", "episodes": 3000})),
    "lookahead": (mcdist.control, lambda: (envs.gym("FrozenLake-v1"), {"episodes": 3000})),
}


def answers(name):
    """The numbers of result.json, and the sum of each table's columns of numbers."""
    task, make = (RUNS | LATER_RUNS)[name]
    problem, settings = make()
    result = task(problem, **settings)
    found = {key: result.document[key] for key in KEYS if result.document.get(key)}
    for table_name, table in result.tables.items():
        for column in table.schema:
            if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
                values = [x for x in table[column.name].to_pylist() if x is not None]
                found[f"{table_name}.{column.name}"] = [len(values), sum(map(abs, values))]
    return found


if __name__ == "__main__":
    runs = LATER_RUNS if "later" in sys.argv else RUNS
    print(json.dumps({name: answers(name) for name in runs}, separators=(",", ":")))
