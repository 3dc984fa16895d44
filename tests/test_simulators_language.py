"""Compiled code gives what plain Python gives, episode by episode."""

import dataclasses
import enum
import functools
import itertools
import math
import operator
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcdist
from mcdist.kernels.scratch import Scratch
from mcdist.policies.function import FunctionPolicy
from mcdist.problems.simulator.function_acting import DrawingActing
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.source import SimulatorSource

PRICES = [3.0, 2.5, 4, 1.25, 9.0, 0.5]
MOVES = {0: (0, 1), 1: (1, 0), 2: (0, -1), 3: (-1, 0)}
MAZE = ["..#..", ".#..G", "....#"]
WALLS = {(0, 2), (1, 1), (2, 4)}
TABLE = np.random.default_rng(0).random((40, 30))
CHAIN = np.random.default_rng(1).dirichlet(np.ones(25), 6)
SMALL = np.arange(120, dtype=np.uint8).reshape(2, 3, 20)
CONFIG = {"shop": {"price": 2.0, "costs": [1, 2, 3]}, "name": "north"}


class Point(NamedTuple):
    x: float
    y: int = 0

    def length(self):
        return math.hypot(self.x, self.y)


class Weather(enum.IntEnum):
    DRY = 0
    WET = 1


@dataclasses.dataclass
class Shop:
    price: float
    limit: int = 3

    @property
    def margin(self):
        return self.price - 1

    def sell(self, wanted, *, discount=0.0):
        return min(wanted, self.limit) * (self.margin - discount)

    def __call__(self, wanted):
        return self.sell(wanted) + self.tax(wanted)

    @staticmethod
    def tax(amount):
        return 0.1 * amount


SHOP = Shop(2.5)
cheap = functools.partial(SHOP.sell, discount=0.5)


@numba.njit
def jitted(x):
    return x * x


@functools.cache
def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)


def bump(counts, place):
    counts[place] += 1


def rolls(rng, count):
    for _ in range(count):
        yield rng.integers(1, 7)


def branches(rng):
    a, b = rng.integers(-5, 6), rng.random()
    if (a > 2 and b < 0.5) or a == -5:
        value = 1
    elif not -3 < a <= 0:
        value = b
    elif a:
        return a or 7
    else:
        value = True
    return value * 2


def matching(rng):
    match rng.integers(5):
        case 0 | 1:
            return 10
        case 2:
            return 20
        case other:
            return other


def while_loops(rng):
    total = tries = 0
    while total < 20:
        tries += 1
        roll = rng.integers(1, 7)
        if roll == 1:
            continue
        if roll == 6 and tries > 3:
            break
        while rng.random() < 0.3:
            total += 0.5
        total += roll
    else:
        total = -total
    return total + tries


def for_loops(rng):
    total = 0
    for i in range(rng.integers(5)):
        for j in range(i, 2 * i + 1, 2):
            total += i * j
            if rng.random() < 0.1:
                return -total
    for k in range(10, rng.integers(10), -3):
        total += k
    for row in TABLE:
        total += row[3]
        if rng.random() < 0.05:
            break
    return total + row[0]


def long_loops(rng):
    best, where = -1.0, -1
    for i in range(200):
        if (x := rng.random()) > best:
            best, where = x, i
    for price, (place, cost) in zip(PRICES, enumerate(reversed(PRICES)), strict=True):
        best += price * cost * (place == where % 6)
    return best + where


def integer_arithmetic(rng):
    a, b = rng.integers(-1000, 1000), rng.choice([-7, -2, 1, 3, 8])
    seed = (abs(a) * 1103515245 + 12345) % 2**31 * 48271 % 2147483647
    bits = (a & 12) + (a | b) + (a ^ 5) + (a >> 2) + (1 << abs(b)) + ~a
    return a // b + a % b + a // 8 + a % 3 + a // -4 + sum(divmod(a, 7)) + b**3 + 2 ** abs(b) + seed + bits + a / b


def float_arithmetic(rng):
    x, y = rng.normal(0, 5), rng.uniform(0.1, 3)
    rounded = round(x) + round(x, 1) + round(rng.integers(1000) * 0.005, 2) + int(x) + math.floor(x) + math.ceil(x)
    return x // y + x % y + x % -y + y**x + x**2 + x**3 + y**-1 + rounded + abs(x) + float(x > y) + round(100 * x, -1)


def mathematics(rng):
    x = rng.uniform(0.1, 0.9)
    plain = math.sin(x) + math.exp(x) + math.log(x) + math.log(x, 3) + math.atan2(x, 2) + math.sqrt(x) + math.erf(x)
    return (
        plain
        + np.tanh(x)
        + np.clip(x, 0.3, 0.6)
        + np.sign(x - 0.5)
        + np.maximum(x, 0.5)
        + np.round(x, 1)
        + np.floor(5 * x)
    )


def constants(rng):
    down, right = MOVES[rng.integers(4)]
    row, column = rng.integers(3), rng.integers(5)
    cell = MAZE[row][column]
    blocked = (cell == "#") + ((row, column) in WALLS) + (cell in "G#") + {"G": 5, "#": -1}.get(cell, 0)
    blocked += int(np.array([list(line) for line in MAZE])[row, column] == "G")
    cost = CONFIG["shop"]["costs"][row] * CONFIG["shop"]["price"] * (CONFIG["name"] == "north")
    return down - 2 * right + blocked + cost + PRICES[-1 - column] + (row in (0, 2)) + MOVES.get(column, (7, 7))[0]


def tables(rng):
    i, j = rng.integers(40), rng.integers(-30, 30)
    drawn = rng.choice(25, p=CHAIN[i % 6]) + int(SMALL[i % 2, j % 3, i // 2])
    return (
        TABLE[i, j]
        + TABLE[i][j]
        + TABLE[i].sum()
        + TABLE[:, j].max()
        + TABLE[i, 2:5].mean()
        + drawn
        + np.argmax(TABLE[i])
    )


def objects(rng):
    wanted, weather = rng.poisson(3), Weather.WET if rng.random() < 0.5 else Weather.DRY
    point = Point(rng.random())._replace(y=wanted)
    shop = [SHOP, Shop][0] if weather == Weather.WET else SHOP
    return shop(wanted) + cheap(wanted) + point.length() + point.y + jitted(wanted) + factorial(4) + weather


def comprehensions(rng):
    scale = rng.integers(1, 4)
    values = [SHOP.tax(scale * price) for price in PRICES]
    affordable = [place for place in range(6) if rng.random() < 0.5 or place == 3]
    pairs = {name: scale * k for k, name in enumerate("abc")}
    total = sum(values) + len(affordable) + rng.choice(affordable) + max(affordable) + pairs["c"]
    for place in affordable:
        total += PRICES[place]
    return total + sum([a * b for a, b in itertools.product((1, scale), repeat=2)])


def generators(rng):
    count = rng.integers(6)
    hits = sum(rng.random() < 0.3 for _ in range(count)) + sum(x for x in rolls(rng, 5) if x > count)
    hits += len(tuple(x for x in PRICES if x > count)) + tuple(rng.random() for _ in range(70))[69]
    early = any(rng.random() < 0.3 for _ in range(count)) + all(rng.random() < 0.8 for _ in range(4))
    return hits + early + max(rolls(rng, count + 1)) + tuple(rolls(rng, 3))[count % 3] + rng.random()


def inner_functions(rng):
    offset = rng.integers(3)

    def score(x, weight=2, *more, sign=1, **named):
        return sign * weight * abs(x - offset) + sum(more) + named.get("extra", 0)

    offset += 1
    first, *middle, last = sorted(map(score, rolls(rng, 4)), reverse=True)
    best = min(range(5), key=lambda x: score(x, 1, *middle, **{"sign": -1, "extra": last}))
    return first + best + (score if offset > 1 else abs)(-3) + functools.partial(score, weight=3)(last)


def lists(rng):
    counts, history = [0] * 4, []
    same = counts
    for _ in range(rng.integers(1, 9)):
        bump(counts, rng.integers(4))
    for k in range(3):
        history.append(counts[k] + 1)
    other = [9, 9, 9, 9]
    chosen = counts if rng.random() < 0.5 else other
    chosen[0] = 100
    history += counts[1:]
    rng.shuffle(history)
    return same[0] + other[0] * 3 + history[0] + counts.count(0) + (counts == other) + counts.index(max(counts))


def arrays(rng):
    x = rng.normal(size=3)
    y = np.zeros(3)
    y[rng.integers(3)] = 2
    y[1:] += x[:2]
    if x[0] > 0:
        y = y * np.array([1, 2, 3]) - x
    whole = np.zeros(3, dtype=int)
    whole[0] = 5 * abs(x[1])
    y[y < 0] = 0
    for _ in range(rng.integers(3)):
        y = np.roll(y, 1) + 1
        x[0] += 1
    parts = np.concatenate([np.clip(x, -1, 1), np.where(x > 0, y, -y), np.sort(x), np.cumsum(y), whole])
    return parts @ np.arange(15) + np.linalg.norm(x) + (x > 0).sum() + x.argmin() + np.exp(x).mean() + (~(x > 0)).any()


def boards(rng):
    board = np.zeros((3, 3), np.int8)
    for turn in range(4):
        board[rng.integers(3), rng.integers(3)] = 1 + turn
    copy = board.copy()
    copy[rng.integers(3)] = 7
    for row in copy:
        row[0] += 1
    line = board[rng.integers(3)]
    line[2] = 9
    return int(board.sum(axis=0)[1]) + int(copy.T[0, 1]) + int(copy.max()) + board.shape[0] + int(board.flatten()[5])


def lengths_that_vary(rng):
    from math import dist

    cells, place = rng.integers(3, size=6), rng.integers(6)
    free, found = np.flatnonzero(cells == 0), []
    for k in range(6):
        if cells[k] == 1:
            found.append((k, -k))
    marked = (*PRICES[:place], 0, *PRICES[place + 1 :])
    total = cells[cells > 0].sum() + len(found) + max(found, default=(7, 7))[1] + marked[3] + sum(PRICES[-place:])
    return total + (rng.choice(np.where(cells == 0)[0]) if len(free) else dist((0, 1), (place, 3)))


def more_of_numpy(rng):
    x, many = rng.uniform(-1, 3), rng.random(4)
    steps = np.digitize(x, [0, 0.5, 2]) + np.digitize(x, [2, 1]) + np.searchsorted(np.sort(TABLE[0]), many).sum()
    return steps + np.interp(x, [0, 1, 2.5], [3, -1, 4]) + many.std() + np.argsort(many)[0] + np.add(many, x)[1]


def draws(rng):
    many = rng.integers(1, 7, size=3).sum() + rng.normal([0, 10], 2).prod() + rng.random((2, 2))[1, 0]
    picks = (
        rng.choice(PRICES, p=[0.5, 0.1, 0.1, 0.1, 0.2, 0]) + rng.choice(9, 3, replace=False)[2] + rng.permutation(5)[0]
    )
    mean = rng.uniform(0, 60)
    counts = rng.poisson(mean) + rng.binomial(rng.integers(200), mean / 60) + rng.geometric(0.2) + rng.integers(2**40)
    return (
        many + picks + counts + rng.gamma(mean / 30) + rng.beta(0.5, mean / 30) + rng.lognormal() + rng.exponential(2)
    )


def errors_that_never_happen(rng):
    x = rng.integers(3)
    assert x < 3, f"{x:.1f} is too large"
    if x > 5:
        return PRICES[99] + 1 / 0
    if x < 3:
        y = 1 / x if x else None
    return 0 if y is None else y


def returns(function, compiled, episodes=200):
    simulator = mcdist.Simulator(
        reset=lambda rng: 0, step=lambda state, action, rng: (0, function(rng), True), actions=None, compile=compiled
    )
    source = SimulatorSource(
        Game(simulator, DrawingActing(simulator, [FunctionPolicy(lambda state: 0, {})]), None, 1, 1), [True], 0
    )
    block = source.sample(0, episodes, Scratch(), episodes)
    return block.outcomes.reward[np.argsort(block.episode)]


@pytest.mark.parametrize(
    "function",
    [
        *(branches, matching, while_loops, for_loops, long_loops, integer_arithmetic, float_arithmetic, mathematics),
        *(constants, tables, objects, comprehensions, generators, inner_functions, lists, arrays, boards, draws),
        *(lengths_that_vary, more_of_numpy, errors_that_never_happen),
    ],
)
def test_compiled_code_does_what_python_does(function):
    compiled = returns(function, True)
    assert compiled == pytest.approx(returns(function, False), rel=1e-12, abs=1e-12) and len(set(compiled)) > 2


@pytest.mark.parametrize("function", [math.sin, math.cos])
def test_sines_have_pythons_bits(function):
    def angle(rng):
        return rng.normal() * 10.0 ** rng.integers(-9, 9) + rng.integers(-2, 3) * math.pi / 2

    angles = returns(angle, True, 200_000).tolist()
    assert returns(lambda rng: function(angle(rng)), True, 200_000).tolist() == list(map(function, angles))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (math.exp, lambda rng: rng.uniform(-0.25, 0.25)),
        (math.exp, lambda rng: 50 - rng.exponential() * 10.0 ** rng.integers(-9, 4) - 50 * rng.integers(2)),
        (math.log, lambda rng: rng.integers(2) + 2.0 ** min(rng.normal() * 10.0 ** rng.integers(-9, 3), 70)),
        (math.log, lambda rng: rng.uniform(0.5, 2)),
    ],
)
def test_exp_and_log_have_pythons_bits(function, argument):
    def result(rng):
        return min(function(argument(rng)), 1e23)

    expected = [min(function(each), 1e23) for each in returns(argument, True, 200_000).tolist()]
    assert returns(result, True, 200_000).tolist() == expected


OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.lt]
NUMBERS = st.integers(-(2**70), 2**70) | st.integers(-9, 9) | st.floats(-1e9, 1e9)


@given(st.sampled_from(OPERATORS), NUMBERS, NUMBERS)
def test_arithmetic_is_pythons_or_is_refused(operation, a, b):
    def function(rng):
        zero = rng.integers(1)
        return operation(a + zero, b + zero) % 1000003

    try:
        compiled = returns(function, True, 1)
    except mcdist.McdistError:
        assert b == 0 or max(abs(a), abs(b)) > 2**31 or abs(b) < 1e-290
    else:
        assert compiled[0] == pytest.approx(operation(a, b) % 1000003, rel=1e-12)
