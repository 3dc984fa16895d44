"""Checks metrics against known answers, and times them. Prints Markdown, and fails if a bound is broken.

python scripts/metrics.py [RUNS]
"""

import functools
import math
import sys
import time

import numpy as np
from scipy import stats

import mcdist

ARRIVALS, SERVERS, DAYS = 2.4, 3, 10  # a server finishes one customer in a unit of time
WEEKS, RATE, VOLATILITY, STRIKE = 52, 0.05, 0.2, 100.0
DRIFT, SPREAD = (RATE - VOLATILITY**2 / 2) / WEEKS, VOLATILITY / math.sqrt(WEEKS)


def queue():
    """M/M/c. A step lasts from one arrival or departure to the next."""

    def step(inside, action, rng):
        rate = ARRIVALS + min(inside, SERVERS)
        span = rng.exponential(1 / rate)
        arrives = rng.random() * rate < ARRIVALS
        outputs = {"time": span, "waiting": span * max(inside - SERVERS, 0), "arrivals": arrives}
        return inside + (1 if arrives else -1), 0.0, False, outputs

    return mcdist.Simulator(reset=lambda rng: 0, step=step)


def erlang_wait():
    """The mean wait in the steady state, from Erlang's C formula."""
    busy = ARRIVALS**SERVERS / math.factorial(SERVERS) / (1 - ARRIVALS / SERVERS)
    must_wait = busy / (busy + sum(ARRIVALS**k / math.factorial(k) for k in range(SERVERS)))
    return must_wait / (SERVERS - ARRIVALS)


def steady_wait(episodes, warmup=2000, seed=0):
    settings = {"max_steps": 4000, "warmup": warmup, "episodes": episodes, "seed": seed}
    return mcdist.evaluate(queue(), metrics={"wait": "waiting/arrivals"}, **settings).metrics["wait"]


def asian_option():
    """A call on the mean of weekly prices. Its output is the call on their geometric mean."""

    def step(state, action, rng):
        log_price, total, log_total, week = state
        log_price += DRIFT + SPREAD * rng.normal()
        total, log_total = total + math.exp(log_price), log_total + log_price
        payoff = geometric = 0.0
        if week == WEEKS - 1:
            payoff = math.exp(-RATE) * max(total / WEEKS - STRIKE, 0)
            geometric = math.exp(-RATE) * max(math.exp(log_total / WEEKS) - STRIKE, 0)
        return (log_price, total, log_total, week + 1), payoff, week == WEEKS - 1, {"geometric": geometric}

    return mcdist.Simulator(reset=lambda rng: (math.log(100.0), 0.0, 0.0, 0), step=step)


def geometric_price():
    """The geometric mean is lognormal, so its call has Black and Scholes' form."""
    mean = math.log(100) + DRIFT * (WEEKS + 1) / 2
    spread = SPREAD * math.sqrt((WEEKS + 1) * (2 * WEEKS + 1) / (6 * WEEKS))
    above = (mean - math.log(STRIKE)) / spread
    forward = math.exp(mean + spread**2 / 2)
    return math.exp(-RATE) * (forward * stats.norm.cdf(above + spread) - STRIKE * stats.norm.cdf(above))


def controlled_option(episodes, seed=0):
    known = {"geometric": geometric_price()}
    return mcdist.evaluate(asian_option(), known_means=known, episodes=episodes, seed=seed).estimates


@functools.cache
def stall():
    """Sells from a stock of 1 or 2 each day. Demand is Poisson with the mean 0.8."""

    def step(day, extra, rng):
        demand = rng.poisson(0.8)
        sold = min(demand, 1 + extra)
        return day + 1, 3.0 * sold - extra, day == DAYS - 1, {"sold": sold, "demand": demand}

    return mcdist.Simulator(reset=lambda rng: 0, step=step, actions=2)


def stock_up(day, chance):
    return 1 - chance, chance


def stall_truth(chance):
    """The value and the fill rate of stocking 2 with this chance."""
    one, two = 1 - math.exp(-0.8), 2 - 2.8 * math.exp(-0.8)
    sold = (1 - chance) * one + chance * two
    return DAYS * (3 * sold - chance), sold / 0.8


def stall_intervals(off_policy, episodes, seed):
    """Each interval with its truth: the value, the fill rate, its paired difference, and the controlled value."""
    behavior = {"behavior": "uniform"} if off_policy else {}
    targets = {"even": functools.partial(stock_up, chance=0.5), "more": functools.partial(stock_up, chance=0.6)}
    settings = {"metrics": {"fill": "sold/demand"}, "known_means": {"demand": 0.8 * DAYS}, "compare_to": "even"}
    more = mcdist.evaluate(stall(), targets=targets, episodes=episodes, seed=seed, **behavior, **settings).targets[
        "more"
    ]
    (value, fill), (_, even_fill) = stall_truth(0.6), stall_truth(0.5)
    return [
        (more.estimates["weighted"].interval, value),
        (more.metrics["fill"].interval, fill),
        (more.metrics["fill"].difference.interval, fill - even_fill),
        (more.estimates["control_variates"].interval, value),
    ]


def coverage(off_policy, episodes, runs):
    """By interval: the share of runs that give it, and the share in which it is given and wrong."""
    found = [stall_intervals(off_policy, episodes, seed) for seed in range(runs)]
    given = np.mean([[ends is not None for ends, _ in run] for run in found], axis=0)
    wrong = np.mean([[ends is not None and not ends[0] <= truth <= ends[1] for ends, truth in run] for run in found], 0)
    return given, wrong


def rate_with(metrics):
    def seconds():
        began = time.process_time()
        mcdist.evaluate(stall(), target=[0.5, 0.5], metrics=metrics, episodes=1e7, workers=1)
        return time.process_time() - began

    return 1e7 * DAYS / min(seconds() for _ in range(3))


def main(runs):
    print("| Given, and given and wrong | The value | A ratio | Its paired difference | Control variates |")
    print("|---" * 5 + "|")
    held = True
    for off_policy, episodes in ((False, 50), (False, 1000), (True, 3000)):
        given, wrong = coverage(off_policy, episodes, runs)
        cells = " | ".join(f"{g:.0%}, {w:.1%}" for g, w in zip(given, wrong, strict=True))
        print(f"| {'off' if off_policy else 'on'}-policy, n = {episodes:,} | {cells} |", flush=True)
        held &= wrong.max() <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / runs)

    wait, cold = steady_wait(20_000), steady_wait(20_000, warmup=0)
    print(f"\nM/M/{SERVERS}: {wait.value:.4f} ± {wait.stderr:.4f}, without warm-up {cold.value:.4f}.", end=" ")
    print(f"Erlang's formula gives {erlang_wait():.4f}.")
    held &= abs(wait.value - erlang_wait()) < 4 * wait.stderr

    option = controlled_option(100_000)
    gain = (option["weighted"].stderr / option["control_variates"].stderr) ** 2
    print(f"The Asian option is worth {option['control_variates'].value:.4f}, with {gain:,.0f} times less variance.")

    kept = rate_with(["sold/demand", "max:demand", "last:sold"]) / rate_with([])
    print(f"Three metrics keep {kept:.2f} of the stall's rate.")
    return held and gain >= 500


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 1000))
