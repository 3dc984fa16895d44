"""Times mcdist beside hand-written loops, in one run. Prints Markdown.

    python scripts/benchmark.py [loops] [simulators] [logs] [peers] [scaling] [startup] [table] [memory]

Rates are per CPU-second, without compiling. The sides of a ratio take turns, and the median is shown.
On a CPU with AVX-512, set NUMBA_CPU_NAME=haswell and an empty NUMBA_CPU_FEATURES to limit both sides to AVX2.
ONLY=PATTERN keeps the rows of loops, simulators and table whose names match that regular expression.
"""

import dataclasses
import functools
import os
import platform
import statistics
import sys
import tempfile
import time
from pathlib import Path

import baselines
import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import command, compare, evaluating, picked, rate, row, short
from problems import random_model

import mcdist
from mcdist import envs
from mcdist.kernels.cpu import instruction_set

MAIN = {"target": "stick_20", "behavior": "uniform", "start": (13, 2, True)}
MAIN_WORDS = "experiment=blackjack_100m"


def constant_policy(chances):
    return pa.table({"state": ["*"] * len(chances), "action": range(len(chances)), "probability": chances})


def bare_gym(name, episodes):
    env, rng, steps = gymnasium.make(name), np.random.default_rng(0), 0
    actions = iter(rng.integers(env.action_space.n, size=200 * episodes).tolist())

    def loop():
        nonlocal actions, steps
        actions, steps = iter(choices), 0
        for episode in range(episodes):
            env.reset(seed=episode)
            done = False
            while not done:
                _, _, ended, cut, _ = env.step(next(actions))
                done, steps = ended or cut, steps + 1
        return steps

    choices = list(actions)
    return loop


def loops(folder):
    blackjack, log = envs.blackjack(), folder / "log.parquet"
    baselines.write_log(log, 500_000, 0)
    lake = {"target": constant_policy(baselines.LAKE_TARGET), "behavior": constant_policy(baselines.LAKE_BEHAVIOR)}
    action_values = {"values": "actions", "visits": "every", "max_steps": None, "estimators": ["weighted"]}
    logged = {"target": constant_policy(baselines.LOG_TARGET), "estimators": ["ordinary", "weighted", "per_decision"]}

    def loop(name, n):
        return lambda: getattr(baselines, name)(int(n), 0)[0]

    workloads = {
        "example_5_4, episodes": (evaluating(blackjack, "episodes", **MAIN, episodes=1e8), loop("example_5_4", 4e7)),
        "example_5_1, episodes": (
            evaluating(blackjack, "episodes", values="states", episodes=5e7),
            loop("example_5_1", 2e7),
        ),
        "exploring_starts, episodes": (
            lambda: mcdist.control(blackjack, method="exploring_starts", episodes=1e9).episodes,
            loop("exploring_starts", 5e7),
        ),
        "lake_off_policy, steps": (
            evaluating(envs.gym("FrozenLake8x8-v1"), "steps", **lake, episodes=5e6),
            loop("lake_off_policy", 1e6),
        ),
        "lake_action_values, steps": (
            evaluating(envs.gym("FrozenLake8x8-v1"), "steps", **lake, **action_values, episodes=1e6),
            loop("lake_action_values", 1e6),
        ),
        "taxi_uniform, steps": (evaluating(envs.gym("Taxi-v4"), "steps", episodes=1e6), loop("taxi_uniform", 1e6)),
        "parquet_log, steps": (evaluating(log, "steps", **logged), lambda: baselines.parquet_log(log)[0]),
        "blackjack_cards beside example_5_1, episodes": (
            evaluating(envs.blackjack_cards(), "episodes", episodes=5e7),
            loop("example_5_1", 2e7),
        ),
        "Blackjack-v1 beside a bare loop, steps": (
            evaluating(envs.gym("Blackjack-v1"), "steps", episodes=2e4),
            bare_gym("Blackjack-v1", 20_000),
        ),
        "CartPole-v1 beside a bare loop, steps": (
            evaluating(envs.gym("CartPole-v1"), "steps", episodes=4e3),
            bare_gym("CartPole-v1", 4000),
        ),
    }
    row("Workload", "mcdist", "Hand-written loop", "Ratio", header=True)
    for name, sides in picked(workloads):
        ours, theirs, ratio = compare(*sides, repeats=5 if "exploring" in name else 11)
        row(name, short(ours), short(theirs), f"{ratio:.2f}")


def simulators(_):
    """Each run of mcdist takes about a second, and includes its checks. Only the first call compiles."""
    from simulators import WORKLOADS

    mcdist.evaluate(envs.blackjack_cards(), episodes=1000)  # loads the kernels that all simulators share
    row("Simulator, steps", "mcdist", "Hand-written loop", "Ratio", "Values", "Compiling: s", header=True)
    for name, (simulator, settings, loop) in picked(WORKLOADS):
        began = time.process_time()
        trial = mcdist.evaluate(simulator, **settings, episodes=1000)
        compiling = time.process_time() - began
        episodes = 10**7 * trial.episodes // trial.steps
        for _ in range(2):  # the first is too short to show the rate
            episodes = int(rate(evaluating(simulator, "episodes", **settings, episodes=episodes)))
        ours, theirs, ratio = compare(
            evaluating(simulator, "steps", **settings, episodes=episodes),
            lambda loop=loop, episodes=episodes: loop(episodes // 4, 0)[0],
        )
        some = min(episodes, 10**6)
        values = f"{mcdist.evaluate(simulator, **settings, episodes=some).value:.4g}, {loop(some, 1)[1]:.4g}"
        row(name, short(ours), short(theirs), f"{ratio:.2f}", values, f"{compiling:.2f}")
    print()
    queues, settings, _ = WORKLOADS["queues"]
    plain, soft = dataclasses.replace(queues, compile=False), {**settings, "behavior_epsilon": 0.02}
    row("queues", "Steps", header=True)
    for name, work in {
        "off-policy": evaluating(queues, "steps", **soft, episodes=3e6),
        "off-policy, `per_decision`": evaluating(queues, "steps", **soft, estimators=["per_decision"], episodes=2e6),
        "`values=states`": evaluating(queues, "steps", **settings, values="states", episodes=1e6),
        "control": lambda: mcdist.control(queues, episodes=1e6).steps,
        "`compile=False`": evaluating(plain, "steps", **settings, episodes=1000),
    }.items():
        row(name, short(statistics.median(rate(work) for _ in range(5))))


def logs(folder):
    import logs

    logs.ratios(folder)


def scaling(folder):
    def main(episodes, **more):
        return evaluating(envs.blackjack(), "episodes", **MAIN, episodes=episodes, **more)

    def study(runs, episodes):
        return lambda: runs * mcdist.study(envs.blackjack(), **MAIN, runs=runs, episodes=episodes).episodes

    gym = functools.partial(evaluating, envs.gym("Blackjack-v1"), "episodes", episodes=1e5)
    wall, cpu = time.perf_counter, time.process_time
    row("Comparison", "Clock", "Ratio", header=True)
    for name, clock, ours, theirs in [
        ("Two threads to one", wall, main(3e8, workers=2), main(3e8, workers=1)),
        ("10,000 runs of 10,000 to evaluate", cpu, study(10_000, 1e4), main(1e8)),
        ("10 runs of 1e8 to evaluate", cpu, study(10, 1e8), main(3e8)),
        ("Two Ray actors to two threads", wall, main(1e9, workers=2, executor="ray"), main(1e9, workers=2)),
        ("Blackjack-v1, two actors to one process", wall, gym(executor="ray", workers=2), gym(executor="local")),
    ]:
        row(name, "wall" if clock is wall else "CPU", f"{compare(ours, theirs, 7, clock)[2]:.2f}")
    print()
    row("Saved example 5.4", "Bytes a step", "Steps written per CPU-second", "Steps read", header=True)
    for kind in ("arrow", "parquet"):
        saving = evaluating(envs.blackjack(), "steps", **MAIN, episodes=2e7, save=folder / kind, save_format=kind)
        reading, steps = evaluating(folder / kind, "steps"), saving()
        size = sum(file.stat().st_size for file in (folder / kind).iterdir())
        written, read, _ = compare(saving, reading, 5)
        row(kind, f"{size / steps:.2f}", short(written), short(read))


def startup(folder):
    row("Command", "Seconds", "Peak MB", header=True)
    seconds, peak, _ = command(MAIN_WORDS, folder, NUMBA_CACHE_DIR=str(folder / "cold"))
    row(f"`{MAIN_WORDS}`, the first ever", f"{seconds:.1f}", f"{peak:.0f}")
    million = "experiment=figure_5_3 runs=1e6 episodes=10"
    for words, repeats in (
        (f"{MAIN_WORDS} episodes=1e3 report=false", 6),
        (MAIN_WORDS, 6),
        (f"{MAIN_WORDS} episodes=1e10", 1),
        (million, 2),
    ):
        seconds, peak, _ = min((command(words, folder) for _ in range(repeats)), key=lambda x: x[0])
        row(f"`{words}`", f"{seconds:.1f}", f"{peak:.0f}")


def memory(folder):
    rng, rows = np.random.default_rng(0), 10**8
    for name, order in (("ordered", np.arange), ("shuffled", rng.permutation)):
        (folder / name).mkdir()
        for number, places in enumerate(np.split(order(rows), 20)):
            state, action = rng.integers(64, size=len(places)), rng.integers(4, size=len(places))
            log = {"episode": places // 20, "step": places % 20, "state": state, "action": action}
            log |= {"reward": rng.random(len(places)), "behavior_prob": np.full(len(places), 0.25)}
            pq.write_table(pa.table(log), folder / name / f"{number:02}.parquet")
    model = random_model(10**6)
    state, action = np.divmod(model.by_outcome(np.arange(model.space.available.size)), 4)
    columns = {"state": state, "action": action, "next_state": model.next_state.clip(0), "reward": model.reward}
    columns |= {"probability": model.probability, "terminated": model.next_state < 0}
    pq.write_table(pa.table(columns), folder / "model.parquet")
    million = f"env=table env.path={folder}/model.parquet start=0"
    row("Input", "Settings", "Peak MB", header=True)
    for name, source, words in [
        ("1e8 rows, ordered", f"data={folder}/ordered", "target=uniform"),
        ("1e8 rows, shuffled", f"data={folder}/shuffled", "target=uniform"),
        ("1e6 states", million, "task=evaluate"),
        ("1e6 states", million, "task=solve"),
        ("1e6 states", million, "target=optimal behavior_epsilon=0.1 values=states"),
        ("1e6 states", million, "task=control"),
    ]:
        row(name, f"`{words}`", f"{command(f'{source} {words}', folder)[1]:.0f}")


def table(folder):
    import timings

    timings.print_tables(folder)


def peers(_):
    """Uniform play on Taxi, the one workload that all of them have."""
    _, successor, reward, ends, starts = baselines._table("Taxi-v4")

    def with_numpy(episodes=20_000):
        rng, steps = np.random.default_rng(0), 0
        state, gain = rng.choice(starts, episodes).astype(np.intp), np.zeros(episodes)
        for _ in range(200):
            pair = 6 * state + rng.integers(6, size=len(state))
            gain += reward[:, 0].take(pair)
            steps, going = steps + len(state), ~ends[:, 0].take(pair)
            state, gain = successor[:, 0].take(pair)[going].astype(np.intp), gain[going]
        return steps

    others = {"NumPy, vectorised by hand": with_numpy, "Gymnasium": bare_gym("Taxi-v4", 300)}
    try:
        import envpool

        pool = envpool.make_gymnasium(
            next(n for n in envpool.list_all_envs() if n.startswith("Taxi")), num_envs=512, num_threads=1
        )
        pool.reset()
        moves = np.random.default_rng(0).integers(6, size=(1000, 512))
        others["EnvPool"] = lambda: sum(len(pool.step(actions)[1]) for actions in moves)
    except ImportError:
        print("EnvPool is not installed.\n")
    row("Uniform Taxi, steps", "Theirs", "mcdist's ratio", header=True)
    for name, theirs in others.items():
        _, speed, ratio = compare(evaluating(envs.gym("Taxi-v4"), "steps", episodes=1e6), theirs, 3)
        row(name, short(speed), f"{ratio:,.1f}")


if __name__ == "__main__":
    machine = f"{os.cpu_count()} CPUs, {platform.machine()}, instruction set {instruction_set().value}"
    print(f"{machine}, Python {platform.python_version()}\n")
    for section in sys.argv[1:] or ("loops", "simulators", "logs", "peers", "scaling", "startup", "table", "memory"):
        with tempfile.TemporaryDirectory() as temporary:
            globals()[section](Path(temporary))
        print()
