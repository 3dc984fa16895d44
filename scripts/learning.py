"""Control over many seeds: the tables of methods by problems, and the claims about blackjack. Prints Markdown."""

import itertools
import math
import statistics
import sys
from pathlib import Path

import numpy as np

import mcdist
from mcdist import envs
from mcdist.core.model import Process
from mcdist.exact.best import good_policy

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples.racetrack import racetrack

METHODS = ("epsilon_soft", "glie", "exploring_starts", "off_policy", "q_learning")
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
END = None


def model(states, actions, start, outcomes):
    """`outcomes(state, action)` yields (probability, next state or END, reward)."""
    number = {state: i for i, state in enumerate(states)}
    rows = [
        (number[state], action, number.get(after, 0), chance, reward, after is END)
        for state, action in itertools.product(number, range(actions))
        for chance, after, reward in outcomes(state, action)
    ]
    names = ("state", "action", "next_state", "probability", "reward", "terminated")
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    starts = np.arange(len(number)) == number[start]
    return mcdist.Model.build(states=len(number), actions=actions, starts=starts, **columns)


def windy():
    """The windy gridworld with gusts (Sutton and Barto, exercise 6.10)."""

    def outcomes(cell, action):
        wind = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)[cell[1]]
        for gust in (-1, 0, 1):
            row = cell[0] + MOVES[action][0] - (wind + gust if wind else 0)
            after = min(max(row, 0), 6), min(max(cell[1] + MOVES[action][1], 0), 9)
            yield 1 / 3, END if after == (3, 7) else after, -1

    return model(itertools.product(range(7), range(10)), 4, (3, 0), outcomes)


def servers():
    """Admit or refuse customers who pay 1, 2, 4 or 8, at six servers. The shop closes with the chance 0.02."""

    def outcomes(state, admit):
        busy, pays = state
        admitted = int(admit and busy < 6)
        busy += admitted
        yield 0.02, END, admitted * pays
        for freed, later in itertools.product(range(busy + 1), (1, 2, 4, 8)):
            chance = math.comb(busy, freed) * 0.06**freed * 0.94 ** (busy - freed)
            yield 0.98 * chance / 4, (busy - freed, later), admitted * pays

    return model(itertools.product(range(7), (1, 2, 4, 8)), 2, (0, 1), outcomes)


def pig():
    """Roll or bank, to reach 30 in few turns. A 1 loses the turn's points. Each turn costs 1, and winning pays 10."""

    def outcomes(state, roll):
        banked, points = state
        if not roll:
            yield 1, (banked + points, 0), -1
            return
        yield 1 / 6, (banked, 0), -1
        for die in range(2, 7):
            yield (1 / 6, END, 10) if banked + points + die >= 30 else (1 / 6, (banked, points + die), 0)

    return model([(banked, points) for banked in range(30) for points in range(30 - banked)], 2, (0, 0), outcomes)


def fishery():
    """Catch 0 to 4 from a stock that grows logistically. It ends with the last fish, or with the chance 0.03."""

    def outcomes(stock, catch):
        catch = min(catch, stock)
        left = stock - catch
        yield 0.03, END, catch
        for luck in (0, 1, 2):
            grown = min(left + round(0.4 * luck * left * (1 - left / 20)), 20)
            yield 0.97 / 3, grown or END, catch

    return model(range(1, 21), 5, 4, outcomes)


def vault():
    """Fetch the key K past the pits P, and open the vault V for 10. The door D pays 1. One step in ten goes astray."""
    rooms = ["S..#..K", ".#.#.P.", ".#.....", "D#.P.#.", "##...#V"]

    def outcomes(state, action):
        y, x, key = state
        for move, (down, right) in enumerate(MOVES):
            is_free = 0 <= y + down < 5 and 0 <= x + right < 7 and rooms[y + down][x + right] != "#"
            to_y, to_x = (y + down, x + right) if is_free else (y, x)
            cell = rooms[to_y][to_x]
            reward = {"P": -5, "D": 1, "V": 10 * key}.get(cell, 0)
            yield 0.025 + 0.9 * (move == action), END if reward else (to_y, to_x, key or cell == "K"), reward

    return model(itertools.product(range(5), range(7), (False, True)), 4, (0, 0, False), outcomes)


def runs(env, seeds, **settings):
    return [mcdist.control(env, seed=seed, **settings) for seed in range(seeds)]


def worth(result):
    value = result.estimates["weighted"].value if result.optimal is None else result.exact
    return -math.inf if value is None else value


def yardsticks(env, limit):
    """The values of the uniform policy, and of the best table by state that the solver finds."""
    if not isinstance(env, mcdist.Model):
        return mcdist.evaluate(env, max_steps=1000, episodes=1e4).estimates["weighted"].value, -math.inf
    solved = mcdist.solve(env, target="uniform", max_steps=limit)
    if limit is None:
        return solved.exact, solved.optimal
    timely = good_policy(Process(env, env.starts, limit), 1.0, limit)
    return solved.exact, max(solved.optimal_policy_value, mcdist.solve(env, target=timely, max_steps=limit).exact)


def table(problems, methods):
    print("| Problem | Limit | Uniform | Best | " + " | ".join(methods) + " |\n" + "|---" * (4 + len(methods)) + "|")
    for name, env, limit in problems:
        values = [
            [worth(result) for result in runs(env, 10, method=method, max_steps=limit or "auto")] for method in methods
        ]
        uniform, best = yardsticks(env, limit)
        best = max(best, *map(max, values))
        good = uniform + 0.95 * (best - uniform)
        cells = [f"{sum(value >= good for value in own)} ({min(own):.3g})" for own in values]
        print(f"| {name} | {limit or ''} | {uniform:,.3g} | {best:.3g} | " + " | ".join(cells) + " |", flush=True)


def usual():
    gyms = [
        (name, envs.gym(name), envs.gym(name).max_steps) for name in ("FrozenLake-v1", "CliffWalking-v1", "Taxi-v4")
    ]
    table([("blackjack", envs.blackjack(), None), *gyms, ("racetrack", racetrack(), None)], METHODS)


def untuned():
    limits = {windy: 25, servers: 30, pig: 20, fishery: 15, vault: 20}
    table([(make.__name__, make(), x) for make, limit in limits.items() for x in (None, limit)], METHODS[:2])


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
    for part in sys.argv[1:] or ("usual", "untuned", "blackjack"):
        globals()[part]()
