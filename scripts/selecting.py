"""How often `select` errs, and what it costs. It prints the tables of docs/selecting-reference.md.

python scripts/selecting.py rates [RUNS]   the race's own rule, on returns drawn by NumPy
python scripts/selecting.py whole [RUNS]   all of `select`, on a simulator and a table whose values are known
python scripts/selecting.py shop           300 and 10,000 reorder rules
python scripts/selecting.py gradient       a queue's wait under two scenarios, paired and apart
"""

import math
import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from simulators import shop_month

import mcdist
from mcdist.tasks.select.race import Race, Rules
from mcdist.tasks.select.stages import Stages

TOLERANCE = 0.1
BEHIND = 1.01 * TOLERANCE  # just outside it
MOST_EPISODES = 20_000
REDUCTIONS = (np.add, np.minimum, np.maximum)  # of a stretch of episodes


class Case(NamedTuple):
    """`draw` gives [figure, candidate, episode] or, without constraints, [candidate, episode]."""

    draw: Callable[[np.random.Generator, int], np.ndarray]
    good: list[int]  # the candidates that may win
    return_range: tuple[float, float] = (np.nan, np.nan)
    first: int = 32


def race(case, seed, tolerance=TOLERANCE, most=MOST_EPISODES):
    """One race, with each stage drawn when it is first played."""
    rng, drawn = np.random.default_rng(seed), {}
    figures, size, _ = np.array(case.draw(rng, 1), ndmin=3).shape
    stages = Stages(case.first, most)
    running = Race(Rules(stages, 0.95, tolerance, np.tile(case.return_range, (size, 1)), figures - 1))
    stage_of = dict.fromkeys(range(size), 0)
    while stage_of:
        for candidate, stage in stage_of.items():
            if stage not in drawn:
                bounds = stages.bounds_of(stage) - stages.bounds_of(stage)[0]
                gains = np.array(case.draw(rng, bounds[-1]), ndmin=3)
                drawn[stage] = np.stack([how.reduceat(gains, bounds[:-1], 2) for how in REDUCTIONS], axis=-1)
            running.add(candidate, drawn[stage][:, candidate])
        stage_of = running.next_stages()
    return running


def behind(count):
    """The last candidate is the best, so that a tie does not favour it."""
    return np.append(np.full(count - 1, -BEHIND), 0.0)[:, None]


def normal(count, shared=0.0):
    def draw(rng, episodes):
        own = math.sqrt(1 - shared) * rng.standard_normal((count, episodes))
        return behind(count) + own + math.sqrt(shared) * rng.standard_normal(episodes)

    return Case(draw, [count - 1])


def ladder(rng, episodes):
    return np.arange(-19, 1)[:, None] * 0.51 * TOLERANCE + rng.standard_normal((20, episodes))


def lognormal(rng, shape):
    """With the mean 0 and the variance 1. Its skewness is 33."""
    return (rng.lognormal(0, 1.5, shape) - math.exp(1.125)) / math.sqrt(math.expm1(2.25) * math.exp(2.25))


def skewed_best(rng, episodes):
    return np.vstack([np.full(episodes, -BEHIND), lognormal(rng, episodes)])


def skewed_rivals(rng, episodes):
    return np.vstack([-BEHIND - lognormal(rng, (19, episodes)), np.zeros(episodes)])


def crashing_rivals(count):
    """They gain 0.1 more than the best in all but the episodes where they crash, and share its noise."""

    def draw(rng, episodes):
        crashes = (0.1 + BEHIND) * 100 * (rng.random((count - 1, episodes)) < 0.01)
        return np.vstack([0.1 - crashes, np.zeros(episodes)]) + rng.standard_normal(episodes)

    return Case(draw, [count - 1])


def seldom_different(rng, episodes):
    """Wins and losses, where the best turns one loss in 50 into a win."""
    luck = rng.random(episodes)
    return 10.1 * np.array([luck < 0.5, luck < 0.51])


def jackpot(one_in):
    """The best is its rival with a prize now and then. Both have noise of their own, within ±1."""

    def draw(rng, episodes):
        prize = one_in * BEHIND * (rng.random(episodes) * one_in < 1)
        return np.vstack([np.zeros(episodes), prize]) + rng.uniform(-1, 1, (2, episodes))

    return draw


def constant_but_for_a_prize(rng, episodes):
    return np.vstack([np.ones(episodes), 0.9 + 100 * (0.1 + BEHIND) * (rng.random(episodes) < 0.01)])


def barely_infeasible(rng, episodes):
    """The better half misses a constraint on the rate of an event, 0.13 against 0.1. The others have 0.05."""
    gains = np.vstack([np.ones((5, 1)), behind(5)]) + rng.standard_normal((10, episodes))
    events = rng.random((10, episodes)) < np.repeat([0.13, 0.05], 5)[:, None]
    return np.stack([gains, 0.1 - events])


CASES = {
    "2 candidates, normal": normal(2),
    "50, normal and independent": normal(50),
    "50, normal, correlated by 0.9": normal(50, 0.9),
    "20, each half a tolerance behind the next": Case(ladder, [18, 19]),
    "2; the best is lognormal, its rival constant": Case(skewed_best, [1]),
    "20; the rivals have lognormal losses": Case(skewed_rivals, [19]),
    "2; the rival leads but for a crash in 100": crashing_rivals(2),
    "20; the rivals lead but for a crash in 100": crashing_rivals(20),
    "2 that win or lose, and differ in 1 episode in 100": Case(seldom_different, [1]),
    "2 constants, but for the best one's prize in 100": Case(constant_but_for_a_prize, [1]),
    "10; the 5 best just break a constraint": Case(barely_infeasible, [9]),
    "2 alike, but for a prize in 100 of 5 times their range": Case(jackpot(100), [1]),
    "2 alike, but for a prize in 1,000 of 50 times their range": Case(jackpot(1000), [1]),
    "the same, with `return_range`": Case(jackpot(1000), [1], (-1, 102)),
    "the same, with a first round of 4,096": Case(jackpot(1000), [1], first=4096),
}


def rates(runs=1000):
    print("| Candidates | Right | Wrong, and called decided | Undecided | Episodes for each |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        races = [race(case, seed) for seed in range(runs)]
        standings = [each.standing() for each in races]
        right = np.array([each.best in case.good for each in standings])
        decided = np.array([each.decided for each in standings])
        shares = (f"{share.mean():.1%}" for share in (right, ~right & decided, ~decided))
        print(f"| {name} | {' | '.join(shares)} | {np.mean([each.episodes for each in races]):,.0f} |", flush=True)


def bet(state, stake, rng):
    """The stake 0 is worth 0, and all others -0.101. The larger ones lose more, and more seldom."""
    loses = stake > 0 and rng.random() * stake < 1
    return state, rng.normal() + (stake > 0) * 0.1 - loses * (0.1 + BEHIND) * stake, True


def stake_of(state, stake):
    return stake


def stick(state, at):
    return "stick" if state[0] >= at else "hit"


def whole(runs=200):
    table, bets = mcdist.envs.blackjack(), mcdist.Simulator(reset=lambda rng: 0, step=bet)
    stakes = {"stake": [2, 5, 10, 20, 50, 100, 200, 500, 0]}
    jobs = {
        "9 bets, of which 8 lose in 1 episode in 2 to 500": (bets, stake_of, stakes, TOLERANCE, {0: 0.0}),
        "blackjack, sticking at 12 to 21": (table, stick, {"at": range(12, 22)}, 0.004, None),
    }
    print("| Problem | Right | The fresh interval holds the winner's value |\n|---|---|---|")
    for name, (problem, target, grid, tolerance, truths) in jobs.items():
        right = covered = 0
        for seed in range(runs):
            result = mcdist.select(problem, target=target, grid=grid, tolerance=tolerance, seed=seed, workers=1)
            value = truths.get(result.parameters["stake"], -BEHIND) if truths else result.exact
            best = 0.0 if truths else max(result.ranking["exact"].to_pylist())
            right += value >= best - tolerance
            covered += result.interval is not None and result.interval[0] <= value <= result.interval[1]
        print(f"| {name} | {right / runs:.1%} | {covered / runs:.1%} |", flush=True)


def month(stock, order, rng):
    """Law and Kelton's shop. Lead times have their own stream, so that all rules meet the same customers."""
    arrival = rng.stream("lead time").uniform(0.5, 1.0) if order > 0 else math.inf
    return shop_month(stock, order, arrival, rng)


def reorder(stock, s, up_to):
    return up_to - stock if stock < s else 0


def shop(most=10_000):
    simulator = mcdist.Simulator(reset=lambda rng: 60, step=month, max_steps=120)
    mcdist.select(simulator, target=lambda stock, s: s, grid={"s": [0, 1]}, episodes=32)  # loads the kernels
    grids = [(range(10, 40, 2), range(42, 102, 3)), (range(50), range(50, 100)), (range(-50, 50), range(50, 150))]
    print("| Rules | Winner | CPU-seconds | Episodes | Of the last rival | Saving | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    for levels, tops in grids:
        if len(levels) * len(tops) > most:
            break
        began, grid = time.process_time(), {"s": levels, "up_to": tops}
        result = mcdist.select(simulator, target=reorder, grid=grid, tolerance=0.05, minimize=True)
        seconds, episodes = time.process_time() - began, result.episodes + result.fresh_episodes
        rival = max(result.ranking["episodes"].to_pylist()[1:])
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        cells = f"{seconds:.1f} | {episodes:,} | {rival:,} | {rival * result.candidates / episodes:.0f}"
        print(f"| {result.candidates:,} | {result.best} | {cells} | {memory:,.0f} MB |", flush=True)


def queue(rate):
    """The mean wait of 1,000 customers of one server, who serves 10 in a unit of time."""

    def customer(wait, action, rng):
        return max(wait + rng.exponential(1 / 10) - rng.exponential(1 / rate), 0.0), wait / 1000, False

    return mcdist.Simulator(reset=lambda rng: 0.0, step=customer, max_steps=1000)


def gradient(episodes=20_000):
    print("| Rates | Slope, paired | Slope, from two seeds | Gain |\n|---|---|---|---|")
    for step in (0.5, 0.1, 0.05, 0.01):
        scenarios = {"base": {"rate": 9}, "busy": {"rate": 9 + step}}
        paired = mcdist.evaluate(queue, scenarios=scenarios, episodes=episodes).targets["busy"].difference["weighted"]
        base, busy = (
            mcdist.evaluate(queue(**keywords), episodes=episodes, seed=seed).estimates["weighted"]
            for seed, keywords in enumerate(scenarios.values(), 1)
        )
        error = math.hypot(base.stderr, busy.stderr)
        slopes = [
            f"{gain / step:.3f} ± {off / step:.3f}"
            for gain, off in [(paired.value, paired.stderr), (busy.value - base.value, error)]
        ]
        print(f"| 9 and {9 + step:g} | {' | '.join(slopes)} | {(error / paired.stderr) ** 2:,.0f} |", flush=True)


if __name__ == "__main__":
    {"rates": rates, "whole": whole, "shop": shop, "gradient": gradient}[sys.argv[1]](*map(int, sys.argv[2:]))
