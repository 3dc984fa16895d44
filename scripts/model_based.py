"""How well model_based and method=safe do, over many seeds. Prints Markdown, and fails if a bound is broken.

python scripts/model_based.py [RUNS]
"""

import sys

import numpy as np
import pyarrow as pa
from problems import random_model, tilted

import mcdist
from mcdist import envs

BOTH = ["weighted", "model_based"]
PATIENTS, SAFE_SEEDS = 17_000, 20


def doses(harm, episodes, seed, chance=0.3):
    """A log of 12 steps a patient. Each earlier dose takes `harm` off a dose's effect, and the state hides them."""
    rng, shape = np.random.default_rng(seed), (episodes, 12)
    dose = rng.random(shape) < chance
    earlier = dose.cumsum(axis=1) - dose
    episode, step = np.indices(shape)
    columns = {
        "episode": episode,
        "state": step,
        "action": dose.astype(int),
        "reward": dose * (1 - harm * earlier) + rng.normal(size=shape),
        "behavior_prob": np.where(dose, chance, 1 - chance),
    }
    return pa.table({name: column.ravel() for name, column in columns.items()})


def worth_of_doses(harm, chance):
    return sum(chance * (1 - harm * chance * step) for step in range(12))


def studied(env, episodes, runs, **policies):
    """The RMSE of both estimators, and the shares of runs where the model's interval is given, and given and wrong."""
    final = mcdist.study(env, **policies, estimators=BOTH, checkpoints=[episodes], runs=runs).final
    for weighted, model in zip(final[::2], final[1::2], strict=True):
        yield weighted["mse"] ** 0.5, model["mse"] ** 0.5, 1 - model["withheld_share"], model["given_and_wrong"]


def with_hidden_memory(harm, runs):
    truth, rows = worth_of_doses(harm, 0.8), []
    for seed in range(runs):
        weighted, model = mcdist.evaluate(
            doses(harm, 2000, seed), target=[0.2, 0.8], estimators=BOTH
        ).estimates.values()
        is_wrong = model.interval is not None and not model.interval[0] <= truth <= model.interval[1]
        rows.append([(weighted.value - truth) ** 2, (model.value - truth) ** 2, model.interval is not None, is_wrong])
    weighted, model, given, wrong = np.mean(rows, axis=0)
    return weighted**0.5, model**0.5, given, wrong


def show(name, weighted, model, given, wrong):
    print(f"| {name} | {weighted:.2g} | {model:.2g} | {given:.0%} | {wrong:.1%} |", flush=True)


def estimates(runs):
    print("| Problem | `weighted`, RMSE | `model_based`, RMSE | Its interval is given | Given and wrong |")
    print("|---" * 5 + "|")
    half, whole = studied(envs.icu_sepsis(), PATIENTS, runs, behavior="expert", target="optimal", blend=[0.5, 1])
    show("ICU-Sepsis, 17,000 patients; half optimal", *half)
    show("the same; optimal", *whole)
    held = half[1] <= 0.008 and whole[1] <= 0.016 and half[2] >= 0.9 and max(half[3], whole[3]) <= 0.07
    for states, length, episodes in ((20, 100, 200), (200, 50, 1000), (50, 500, 300)):
        model = random_model(states, length=length, seed=states)
        (row,) = studied(model, episodes, 4 * runs, behavior="uniform", target=tilted(model, 1))
        show(f"random, {states} states; {episodes:,} episodes of {length} steps", *row)
        held &= row[3] <= 0.07
    for name, harm in (("no memory", 0), ("a weak hidden memory", 0.02), ("a strong one", 0.1)):
        show(f"doses, 2,000 patients; {name}", *with_hidden_memory(harm, runs))
    return held


def safe_improvement():
    env, values, shown = envs.icu_sepsis(), [], 0
    for seed in range(SAFE_SEEDS):
        log = mcdist.rollouts(env, behavior="expert", episodes=PATIENTS, seed=seed).read_all()
        result = mcdist.control(log.drop_columns("behavior_prob"))
        values.append(mcdist.solve(env, target=result.policy).exact)
        shown += result.changed_states > 0
    expert = mcdist.solve(env, target="expert").exact
    print(f"\nsafe: {np.mean(values):.4f} on average, at least {min(values):.4f}; the behavior: {expert:.4f}.")
    print(f"A gain was shown in {shown} of {SAFE_SEEDS} seeds.")
    return np.mean(values) >= 0.805 and min(values) >= expert and shown >= 15


if __name__ == "__main__":
    sys.exit(not all([estimates(int(sys.argv[1]) if sys.argv[1:] else 200), safe_improvement()]))
