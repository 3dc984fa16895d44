"""How often verdicts are right, over many seeded runs. `intervals.py` prints these tables after its own.

python scripts/verdicts.py [RUNS]
"""

import math
import sys

import numpy as np
from problems import everyday_returns, one_state
from scipy import stats

import mcdist
from mcdist import envs

SIZES = [10, 20, 30, 100, 1000]
ALIKE = [("Gaussian", 2), ("lognormal", 2), ("Bernoulli(0.1)", 2), ("censored", 2), ("a crash in 20", 2)]
ALIKE += [("censored", 5), ("Gaussian", 20)]
SHARE_OF_RUNS = {2: 1, 5: 0.5, 20: 0.2}  # by the number of targets, as many take longer
AGAINST_THEIR_MEAN = ["exponential", "lognormal", "Pareto(1.5)", "a crash in 20"]
UNSEEN = "a crash in 20"  # which small samples often lack
OUTCOMES = 1000

steady = mcdist.batched(lambda seen: seen @ [0.1, 0.5, 10, 2] > 0)  # on CartPole it scores 500
wobbly = mcdist.batched(lambda seen: seen @ [0, 0, 1, 0.01] > 0)  # 87, and the uniform policy 22


def arms(returns):
    """A table whose action i pays any of returns[i], and the target that takes each. Their draws are independent."""
    rng = np.random.default_rng(0)
    rows = [(arm, 1 / len(own), pay, True) for arm, own in enumerate(returns) for pay in rng.permutation(own)]
    targets = {f"arm {arm}": chances for arm, chances in enumerate(np.eye(len(returns)))}
    return one_state("arms", len(returns), rows), targets


def returns_like(name):
    shares = (np.arange(OUTCOMES) + 0.5) / OUTCOMES
    return np.quantile(everyday_returns()[name], shares, method="nearest")


def results(returns, episodes, runs, **more):
    """They are judged from their episodes alone, as a simulator's are."""
    model, targets = arms(returns)
    settings = {"targets": targets, "estimators": ["weighted"], "use_model": False, "workers": 1, **more}
    return (mcdist.evaluate(model, **settings, episodes=episodes, seed=seed) for seed in range(runs))


def names_a_winner(result):
    """Whether it calls any target better or worse, or rules any out as the best."""
    is_called = any(target.verdict in ("better", "worse") for target in result.targets.values())
    return is_called or len(result.contenders) < len(result.targets)


def called(returns, episodes, runs):
    return np.mean([names_a_winner(result) for result in results(returns, episodes, runs)])


def on_cartpole(policy, episodes, runs):
    """The share of runs that call it better than the uniform policy."""
    env, settings = envs.gym("CartPole-v1"), {"targets": {"old": "uniform", "new": policy}, "executor": "local"}
    found = (mcdist.evaluate(env, **settings, episodes=episodes, seed=seed) for seed in range(runs))
    return np.mean([result.targets["new"].verdict == "better" for result in found])


def episodes_said_and_taken(returns, episodes, runs):
    """The median of all the episodes that undecided runs ask for, and how many settle it four times in five."""
    targets = (result.targets["arm 1"] for result in results(returns, episodes, runs))
    said = np.median([episodes + (each.episodes_needed or math.inf) for each in targets if each.verdict == "undecided"])
    taken = episodes
    while called(returns, taken, runs) < 0.8:
        taken = math.ceil(1.25 * taken)
    return said, taken


def toss(state, heads, rng):
    total, tosses = state
    return (total + heads, tosses + 1), float(tosses == 49 and total + heads >= 30), tosses == 49


def rare_event(heads, runs):
    """30 heads in 50 tosses at 1 in 4, played at this chance. By size: ordinary's interval is given, and wrong."""
    coins = mcdist.Simulator(reset=lambda rng: (0, 0), step=toss, actions=2)
    settings = {"target": [0.75, 0.25], "behavior": [1 - heads, heads], "truth": stats.binom.sf(29, 50, 0.25)}
    curves = mcdist.study(coins, **settings, estimators=["ordinary"], runs=runs, checkpoints=[1000, 10_000]).curves
    return 1 - np.asarray(curves["withheld_share"]), np.asarray(curves["given_and_wrong"])


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_winners(runs):
    """Returns whether the bounds held."""
    held = True
    print_heading("Runs that name a winner", "Runs", *(f"n = {n:,}" for n in SIZES))
    for name, count in ALIKE:
        own_runs = round(runs * SHARE_OF_RUNS[count])
        shares = [called([returns_like(name)] * count, n, own_runs) for n in SIZES]
        print_row(f"{count} alike, {name}", f"{own_runs:,}", *(f"{share:.1%}" for share in shares))
        held &= max(shares) <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / own_runs)
    for name in AGAINST_THEIR_MEAN:
        returns = returns_like(name)
        shares = [called([[returns.mean()], returns], n, runs) for n in SIZES]
        print_row(f"{name}, against its mean", f"{runs:,}", *(f"{share:.1%}" for share in shares))
        held &= max(shares[SIZES.index(100) if name == UNSEEN else 0 :]) <= 0.07
    for name, policy in (("500", steady), ("87", wobbly)):
        shares = [on_cartpole(policy, n, runs // 10) for n in SIZES[:3]]
        print_row(f"CartPole, {name} against 22", f"{runs // 10}", *(f"{share:.0%}" for share in shares), "", "")
        held &= shares[1] >= 0.9
    return held


def print_episodes_needed(runs):
    noise, held = returns_like("Gaussian"), True
    seldom = np.where(np.arange(OUTCOMES) % 100, 1.0, -49.0)
    cases = {
        "Gaussian returns, one standard deviation apart": ([noise, noise + 1], 10),
        "a tenth of one apart": ([noise, noise + 0.1], 300),
        "1 against 2, every time": ([[1.0], [2.0]], 3),
        "a gain of 1 that is a loss of 49 once in 100": ([[0.0], seldom], 300),
    }
    print_heading("Difference", "Episodes", "Said to be needed in all", "Taken")
    for name, (returns, episodes) in cases.items():
        said, taken = episodes_said_and_taken(returns, episodes, runs)
        print_row(name, f"{episodes:,}", f"{said:,.0f}", f"{taken:,}")
        held &= taken / 3 <= said <= 3 * taken
    return held


def print_rare_events(runs):
    held = True
    print_heading("Heads under the behavior: given, and given and wrong", "n = 1,000", "n = 10,000")
    for heads in (0.45, 0.6, 0.75):
        given, wrong = rare_event(heads, runs)
        print_row(f"{heads}", *(f"{share:.0%}, {misses:.1%}" for share, misses in zip(given, wrong, strict=True)))
        held &= wrong.max() <= 0.07
    return held


def main(runs):
    return all([print_rare_events(runs), print_episodes_needed(runs // 5), print_winners(runs // 2)])


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 1000))
