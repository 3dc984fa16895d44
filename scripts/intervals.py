"""How often the intervals miss, over many seeded runs. Prints Markdown, and fails if a bound is broken.

python scripts/intervals.py [RUNS]
"""

import sys

import numpy as np
import pyarrow.compute as pc
import verdicts
from problems import everyday_returns, jackpot, one_state, paid_by_length, random_model, tilted
from scipy import stats

import mcdist
from mcdist import envs
from mcdist.estimators.kinds import BUILT_IN

SIZES = [100, 1000, 10_000]
EVERYDAY_SIZES = [30, 50, 100, 300, 1000, 10_000]
UNSEEN = "a crash in 20"  # which a fifth of all samples of 30 lack, so that no test can tell them from Gaussian ones
ALL = [name for name in BUILT_IN if name not in ("model_based", "control_variates")]  # which have their own scripts
MAIN = {"target": "stick_20", "behavior": "uniform", "start": (13, 2, True)}


def scenarios():
    """Each has an env, its settings, the range that a log's owner could give, and a precision to stop at."""
    looping = random_model(8, 3, length=5)
    every = {"visits": "every", "estimators": [name for name in ALL if name != "weighted_per_decision"]}
    return {
        "example 5.4": (envs.blackjack(), MAIN, [-1, 1], 0.1),
        "example 5.5": (envs.infinite_variance(), {"behavior": "uniform"}, [0, 1], 0.3),
        "5.5, paid by length": (paid_by_length(), {"behavior": "uniform"}, None, 0.5),
        "self-loop, every visit": (envs.self_loop(), every, None, 0.3),
        "looping random MDP": (
            looping,
            {"target": tilted(looping, 0.4), "behavior": "uniform", "gamma": 0.9},
            None,
            0.3,
        ),
        "jackpot": (jackpot(), {"target": [0.6, 0.4], "behavior": "uniform"}, [0, 10_000], 10),
    }


def small_samples(name, runs):
    """By size in EVERYDAY_SIZES: the share of runs with an interval, and the share with a wrong one."""
    model = one_state(name, 1, [(0, 1e-5, reward, True) for reward in everyday_returns()[name]])
    table = mcdist.study(model, estimators=["weighted"], use_model=False, runs=runs, checkpoints=EVERYDAY_SIZES).curves
    return 1 - np.asarray(table["withheld_share"]), np.asarray(table["given_and_wrong"])


def curves(name, use_model, runs):
    env, settings, bounds, _ = scenarios()[name]
    more = {"use_model": use_model, "return_range": None if use_model else bounds}
    return mcdist.study(env, **{"estimators": ALL, **settings}, **more, runs=runs, checkpoints=SIZES).curves


def stopped(name, use_model, runs):
    """The shares of runs stopped by `precision` whose normal interval, and whose guaranteed one, misses."""
    env, settings, _, precision = scenarios()[name]
    wrong, reached, unguaranteed = np.zeros(2), 0, []
    for seed in range(runs):
        result = mcdist.evaluate(
            env,
            **{**settings, "estimators": ["ordinary", "weighted"]},
            use_model=use_model,
            precision=precision,
            episodes=5e4,
            seed=seed,
            workers=1,
        )

        def misses(bounds, exact=result.exact):
            return bounds is not None and not bounds[0] - 1e-12 <= exact <= bounds[1] + 1e-12

        wrong += [misses(estimate.interval) for estimate in result.estimates.values()]
        reached += result.precision["reached"]
        unguaranteed += [misses(result.guaranteed)] * (result.guaranteed is not None)
    return reached / runs, wrong.max() / runs, np.mean(unguaranteed) if unguaranteed else None


def bounded():
    """Problems whose returns are bounded, each with its settings and a coarse precision."""
    looping = random_model(8, 3, length=5)
    return {
        "on-policy blackjack": (envs.blackjack(), {}, 0.1),
        "FrozenLake": (envs.gym("FrozenLake-v1"), {"target": "optimal"}, 0.05),
        "a win in 20": (one_state("rare win", 1, [(0, 0.05, 1, True), (0, 0.95, 0, True)]), {}, 0.02),
        "looping random MDP": (looping, {"gamma": 0.9}, 0.1),
        "example 5.4": (envs.blackjack(), MAIN, 0.05),
    }


def widening(result):
    """The guaranteed interval's width over the normal one's, or NaN without that."""
    low, high = result.guaranteed
    return (high - low) / (2 * stats.norm.ppf(0.975) * (result.estimates["weighted"].stderr or np.nan))


def ever_misses(result):
    """Whether the guaranteed interval misses at any point of the run's curve, its end included."""
    low, high = (np.asarray(result.curves[f"guaranteed_{end}"]) for end in ("low", "high"))
    return bool(((low > result.exact + 1e-12) | (high < result.exact - 1e-12)).any())


def guarantees(name, runs, **stop):
    """The median widening, and the share of runs that ever miss."""
    env, settings, _ = bounded()[name]
    results = (mcdist.evaluate(env, **settings, **stop, seed=seed, workers=1) for seed in range(runs))
    widenings, misses = np.array([(widening(result), ever_misses(result)) for result in results]).T
    given = widenings[np.isfinite(widenings)]
    return np.median(given) if 2 * len(given) > runs else None, misses.mean()


def print_guarantees(runs):
    """Returns whether they held."""
    print("\n| Problem | n = 100 | n = 1e3 | n = 1e5 | Stopped | Stopped, 5 times finer |")
    print("|---" * 6 + "|")
    held = True
    for name, (_, _, precision) in bounded().items():
        stops = [{"episodes": n} for n in (100, 1e3, 1e5)] + [
            {"precision": precision / k, "episodes": 1e8} for k in (1, 5)
        ]
        found = [guarantees(name, runs, **stop) for stop in stops]
        cells = [f"{width:.2f}, {misses:.1%}" if width else f"withheld, {misses:.1%}" for width, misses in found]
        print(f"| {name}, from `precision={precision}` | " + " | ".join(cells) + " |", flush=True)
        held &= max(misses for _, misses in found) <= 0.05
    return held


def percent(share):
    return "no range" if share is None else f"{share:.1%}"


def main(runs):
    print(
        "| Scenario | Judged | Given and wrong at n = 100, 1e3, 1e4 | Given at 1e4 | Guaranteed misses | "
        "Stopped: reached, given and wrong, guaranteed misses |"
    )
    print("|---" * 6 + "|")
    held = True
    for name in scenarios():
        for use_model in (True, False):
            table = curves(name, use_model, runs)
            by_size = [table.filter(pc.equal(table["episodes"], n)) for n in SIZES]
            wrong = [pc.max(rows["given_and_wrong"]).as_py() for rows in by_size]
            given = 1 - np.asarray(by_size[-1]["withheld_share"])
            coverage = pc.min(table["guaranteed_coverage"]).as_py()
            misses, stops = None if coverage is None else 1 - coverage, stopped(name, use_model, runs)
            cells = [
                name, "with the table" if use_model else "as a log", ", ".join(map(percent, wrong)),
                f"{given.min():.0%} to {given.max():.0%}", percent(misses), ", ".join(map(percent, stops)),
            ]  # fmt: skip
            print("| " + " | ".join(cells) + " |", flush=True)
            held &= max(*wrong, stops[1]) <= 0.07 or (name == "jackpot" and not use_model)
            held &= max(misses or 0, stops[2] or 0) <= 0.05
    print(
        "\n| On-policy returns: given, and given and wrong | " + " | ".join(f"n = {n:,}" for n in EVERYDAY_SIZES) + " |"
    )
    print("|---" * (1 + len(EVERYDAY_SIZES)) + "|")
    for name in everyday_returns():
        given, wrong = small_samples(name, 10 * runs)
        print(f"| {name} | " + " | ".join(f"{g:.0%}, {w:.1%}" for g, w in zip(given, wrong, strict=True)) + " |")
        held &= wrong[2 if name == UNSEEN else 0 :].max() <= 0.07
    for name, settings, episodes in (("Example 5.4", MAIN, 1e5), ("On-policy blackjack", {}, 1e3)):
        table = mcdist.study(envs.blackjack(), **settings, runs=runs, checkpoints=[episodes]).curves
        given = 1 - pc.max(table["withheld_share"]).as_py()
        print(f"\n{name} has its interval in {given:.1%} of runs at n = {episodes:,.0f}.")
        held &= given >= 0.99
    return all([held, print_guarantees(runs // 4), verdicts.main(runs // 2)])


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 2000))
