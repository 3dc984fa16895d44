"""Control over many seeds: the table of methods by problems, and the claims about blackjack. Prints Markdown."""

import statistics
import sys
from pathlib import Path

import mcdist
from mcdist import envs

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples.racetrack import racetrack

METHODS = ("exploring_starts", "epsilon_soft", "glie", "off_policy", "q_learning")


def runs(env, seeds, **settings):
    return [mcdist.control(env, seed=seed, **settings) for seed in range(seeds)]


def worth(result):
    value = result.estimates["weighted"].value if result.optimal is None else result.exact
    return -float("inf") if value is None else value


def table():
    print("| Problem | Episodes | Good from | " + " | ".join(METHODS) + " |\n" + "|---" * 8 + "|")
    for name, env, episodes, good in [
        ("blackjack", envs.blackjack(), 1e7, -0.048),
        ("FrozenLake-v1", envs.gym("FrozenLake-v1"), 3e6, 0.70),
        ("CliffWalking-v1", envs.gym("CliffWalking-v1"), 3e5, -17),
        ("Taxi-v4", envs.gym("Taxi-v4"), 4e6, 7),
        ("racetrack", racetrack(), 5e5, -9),
    ]:
        cells = []
        for method in METHODS:
            values = [worth(result) for result in runs(env, 10, method=method, episodes=episodes)]
            successes = sum(value >= good for value in values)
            median = statistics.median_low(values)
            shown = "never ends" if median == -float("inf") else f"{median:.3g}"
            cells.append(f"{successes} ({shown})")
        print(f"| {name} | {episodes:.0e} | {good} | ".replace("e+0", "e") + " | ".join(cells) + " |", flush=True)


def blackjack():
    def wrong(seeds, **settings):
        return [r.suboptimal_states for r in runs(envs.blackjack(), seeds, method="exploring_starts", **settings)]

    print(f"States wrong at 1e9 episodes, seeds 0 to 2: {wrong(3, episodes=1e9)}")
    print(f"Seeds of 100 with none wrong at 2e7, with focus: {wrong(100, episodes=2e7, focus=True).count(0)}")
    for size in (None, 1):
        print(
            f"Mean wrong at 2e6 over 50 seeds, round_size={size}: "
            f"{statistics.mean(wrong(50, episodes=2e6, round_size=size))}"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("table", "blackjack"):
        globals()[part]()
