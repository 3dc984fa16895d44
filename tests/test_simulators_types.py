"""Where Python's answer rests on a type, a container or a second name, compiled code gives it too, or refuses."""

import enum
import itertools
import math
import operator
import random
from typing import NamedTuple

import numpy as np
import pytest
from helpers import near, refused
from hypothesis import given
from hypothesis import strategies as st
from test_simulators import once, value
from test_simulators_language import returns

import mcdist

RING = np.roll(np.eye(6, dtype=bool), 1, 1) | np.roll(np.eye(6, dtype=bool), -1, 1)
BYTES = np.array([1] * 500 + [200], np.uint8)
TENTHS = np.arange(10, dtype=np.float32) / 10
OTHER = np.random.default_rng(0)


def aliased(rng):
    first = second = [0, 0]
    while rng.random() < 0.01:
        first = [1, 1]
    first[0] = 5
    return second[0]


def aliased_in_the_loop(rng):
    first, second, total = [0], [0], 0
    while rng.random() < 0.1:
        second[0] += 1
        total += first[0]
        first = second = [rng.integers(3)]
    return total


def aliased_by_the_caller(rng):
    def bump(items):
        while rng.random() < 0.5:
            items[0] += 1
            items = [7]

    mine = [0]
    bump(mine)
    return mine[0]


def aliased_but_only_read(rng):
    first = start = np.zeros(2)
    while rng.random() < 0.5:
        first = first + rng.random()
    return first[0] - start[1]


def written_ahead(rng):
    stocks = [rng.integers(5), 1, 2, 3]
    for place, stock in enumerate(stocks):
        stocks[(place + 1) % 4] += stock
    return stocks[0]


def views(rng):
    board = np.zeros((2, 2))
    np.ravel(board)[rng.integers(4)] = 1
    np.flip(board)[0, 0] += 2
    return board[1, 1]


def fraction(rng):
    both = np.array([0 if rng.random() < 0.001 else 0.5, 1])
    both[1] = 0.5
    return both[1]


def fraction_in_place(rng):
    counts = np.array([0, 1])
    if rng.random() < 0.001:
        counts += 0.5
    return counts[0]


RIGHT = [
    lambda rng: ((rng.random(4) < 0.5) + (rng.random(4) < 0.5)).sum(),
    lambda rng: (RING @ (rng.random(6) < 0.4)).sum() + np.dot(RING[0], rng.random(6) < 0.5),
    lambda rng: (TENTHS[rng.integers(10)] > 0.3) | (rng.random() < 0.5),
    lambda rng: np.cumsum(rng.random(4) < 0.5)[3] + (rng.random(4) < 0.5).mean() + ~(TENTHS[rng.integers(10)] > 0.3),
    lambda rng: np.argsort(rng.poisson(1, size=4), kind="stable")[0],
    lambda rng: BYTES[rng.integers(498, 501, size=3)].sum() + rng.binomial(BYTES[500 - rng.integers(2)], 0.9),
    lambda rng: TENTHS[rng.integers(10)] * 0.7 + 0.1,
    lambda rng: np.where(rng.random() < 0.5, TENTHS, 0.3)[3] * 3 + np.clip(TENTHS[rng.integers(10)], 0.2, 0.7),
    lambda rng: np.searchsorted(TENTHS, rng.integers(10) / 10) + np.interp(rng.random(), TENTHS, TENTHS[::-1]),
    lambda rng: round(np.float64(rng.integers(1000) * 0.005), 2),
    lambda rng: (((1, 2) if rng.random() < 0.5 else np.array([1, 2])) * 2)[0],
    lambda rng: isinstance(BYTES[rng.integers(9)], int) + rng.random(),
    lambda rng: np.linalg.norm(rng.normal(size=3), 1) + np.linalg.norm(rng.normal(size=3), np.inf),
    lambda rng: math.hypot(rng.random(), 2, rng.integers(3)),
    lambda rng: np.bincount(rng.integers(4, size=6), minlength=4) @ np.arange(4),
    lambda rng: math.comb(rng.integers(40), rng.integers(45)),
    lambda rng: rng.multivariate_normal([0, 1], [[2, 1], [1, 2]]).prod() + rng.multivariate_normal([0], [[1]], 2)[1, 0],
    *(aliased_but_only_read, written_ahead, views),
]


@pytest.mark.parametrize("function", RIGHT)
def test_pythons_answer(function):
    compiled = returns(function, True)
    assert compiled == pytest.approx(returns(function, False), rel=1e-14) and len(set(compiled)) > 1


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda rng: (x := BYTES[rng.integers(501)]) + x, "overflows NumPy's uint8"),
        (lambda rng: np.diff(BYTES[[0, rng.integers(501), 0]])[1], "overflows NumPy's uint8"),
        (lambda rng: np.sqrt(BYTES[rng.integers(501)]), "float16"),
        (lambda rng: np.argsort(rng.integers(999, size=2))[0], 'kind="stable"'),
        # These two end in a draw: Python 3.13 copies a short ending into each branch, and a constant one is right.
        (lambda rng: np.argmax([1, math.nan if rng.random() < 0.001 else 0, rng.random()]), "NaN"),
        (lambda rng: (0.3 if rng.random() < 0.5 else TENTHS[3]) * rng.uniform(0.6, 0.8), "only sometimes a float32"),
        (lambda rng: ((x := BYTES[0] if rng.random() < 0.001 else 1) > 0) + (x > 0), "two of NumPy's bools"),
        (lambda rng: np.bincount([rng.geometric(0.5)], minlength=9).sum(), "minlength"),
        (lambda rng: TENTHS[rng.random() < 0.5].sum(), "reads as a mask"),
        (fraction, "only sometimes holds floats"),
        (aliased, "two names"),
        (aliased_in_the_loop, "two names"),
        (aliased_by_the_caller, "two names"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_rare_difference_is_refused(function, pattern):
    with refused(f"(?s){pattern}.*test_simulators_types.py") as error:
        returns(function, True, 20_000)
    assert "compile=False" in str(error.value) or "int()" in str(error.value)


def test_numpys_own_error_is_shown():
    with refused(r"(?s)counts \+= 0.5.*Cannot cast"):
        returns(fraction_in_place, True, 20_000)


TYPES = st.sampled_from([bool, int, float, np.bool_, np.uint8, np.int8, np.int64, np.float32, np.float64])
OPERATIONS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.lt, operator.eq]
OPERATIONS += [np.add, np.minimum, max, lambda a, b: np.sum([a, b]), lambda a, b: (np.array([a, a]) * b)[0]]


@given(st.sampled_from(OPERATIONS), st.sampled_from(OPERATIONS), TYPES, TYPES, TYPES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_numbers_of_any_types_give_pythons_answer_or_none(inner, outer, first, second, third):
    a, b, c = ([each(x) for x in (0.3, 1.1, 7.7, 100.1)] for each in (first, second, third))

    def function(rng):
        return outer(inner(a[rng.integers(4)], b[rng.integers(1, 4)]), c[rng.integers(1, 4)])

    try:
        compiled = returns(function, True, 32)
    except mcdist.McdistError:
        assert {first, second, third} - {int, float, np.float64}
    else:
        assert compiled.tolist() == returns(function, False, 32).tolist()


def halves(state, action, rng):
    state[0] += 0.5
    state[1] += 1
    return state * 1.0, state[0], state[1] >= 3


def singles(state, action, rng):
    return np.array([state[0] + 0.1], np.float32), state[0], state[0] > 0.35


def now_and_then_an_array(state, action, rng):
    later = np.array(state) if rng.random() < 0.01 else (state[0], state[1])
    return later, (state * 2)[0], rng.random() < 0.2


@pytest.mark.parametrize(
    ("start", "step", "truth"),
    [
        ((1, 1), lambda s, a, rng: (np.array(s) + 1, (s * 2)[0], s[0] >= 3), 1 + 4 + 6),
        (np.array([1, 1]), lambda s, a, rng: ((s[0] + 1, s[1]), (s * 2)[0], s[0] >= 3), 2 + 2 + 3),
        (np.array([0, 0]), halves, 0 + 0.5 + 1),
        (np.zeros(1), singles, None),
        ((1, 1), now_and_then_an_array, None),
        (np.zeros(4, bool), lambda s, a, rng: (s + (rng.random(4) < 0.2), s.sum(), rng.random() < 0.2), None),
    ],
)
def test_a_state_keeps_the_form_that_it_was_given(start, step, truth):
    envs = [mcdist.Simulator(reset=lambda rng: start, step=step, actions=1, compile=way) for way in (True, False)]
    compiled, plain = (value(env, episodes=500) for env in envs)
    assert compiled == pytest.approx(plain, rel=1e-14) and truth in (None, plain)


def test_one_list_twice_in_the_state_is_not_taken_for_two():
    def reset(rng):
        row = [0]
        return row, row

    def step(state, action, rng):
        state[0][0] += 1
        return state, state[1][0], state[0][0] == 3

    with refused("two names"):
        value(mcdist.Simulator(reset=reset, step=step, actions=1))


def test_an_error_in_every_start_is_shown():
    with refused("ZeroDivisionError"):
        value(mcdist.Simulator(reset=lambda rng: 1 / 0, step=halves, actions=1))


Move, Side = enum.Enum("Move", "left right"), enum.IntEnum("Side", "left right")


@pytest.mark.parametrize("compiled", [True, False])
def test_an_index_is_not_compared_with_a_name(compiled):
    for actions, name in ((["buy", "sell"], "buy"), (list(Side), Side.right), (Move, Move.left)):
        with refused(r"(?s)and action == name.*get the action's index"):
            env = once(lambda action, rng: rng.random() < 0.01 and action == name, actions=actions, compile=compiled)  # noqa: B023
            value(env, episodes=5000)
    for states in (1, None):
        rules = {"actions": ["keep", "sell"], "legal": lambda state, action: action != "sell", "states": states}
        with refused("get the action's index"):
            value(once(lambda action, rng: action, compile=compiled, **rules))


@pytest.mark.parametrize("states", [1, None])
def test_actions_may_be_an_enum(states):
    for names in (Move, Side, enum.IntEnum("Plain", "left right", start=0)):
        env = once(lambda action, rng: action, actions=names, states=states)
        assert [value(env, target=lambda state, name=name: name) for name in names] == [0, 1]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("reward", [-1.0, 1.0, 2])
def test_reward_and_terminated_are_not_swapped(compiled, reward):
    with refused(f"but terminated is {reward}"):
        value(
            mcdist.Simulator(
                reset=lambda rng: 0, step=lambda s, a, rng: (s, s > 3, reward), actions=1, compile=compiled
            )
        )


class Place(NamedTuple):
    x: int
    y: int


@pytest.mark.parametrize("compiled", [True, False])
def test_fields_are_in_the_order_of_states(compiled):
    rules = {"reset": lambda rng: Place(0, 3), "step": lambda s, a, rng: (s, s.y, True), "compile": compiled}
    assert value(mcdist.Simulator(**rules, actions=1, states={"x": range(5), "y": range(5)})) == 3
    with refused("fields x, y, but `states` has y, x"):
        value(mcdist.Simulator(**rules, actions=1, states={"y": range(5), "x": range(5)}))


@pytest.mark.parametrize("draw", [np.random.random, random.random, lambda: OTHER.random()])
def test_plain_python_may_not_draw_elsewhere_even_rarely(draw):
    def step(state, action, rng):
        return 0, draw() if rng.random() < 0.002 else 0, True

    with refused(r"episode \d\d+ in two ways"):
        value(mcdist.Simulator(reset=lambda rng: 0, step=step, actions=1, compile=False), episodes=5000)


@pytest.mark.parametrize(("cov", "truth"), [([[2, -1], [-1, 3]], 2 - 1), ([[4, 2], [2, 1]], 2 + 2)])
def test_correlated_normals(cov, truth):
    env = once(lambda action, rng: rng.multivariate_normal([1, 2], cov).prod(), actions=1)
    assert near(mcdist.evaluate(env, episodes=1e5).estimates["weighted"], truth)
    with refused("positive semi-definite"):
        value(once(lambda action, rng: rng.multivariate_normal([1, 2], [[1, 2], [2, 1]])[0], actions=1))


@pytest.mark.parametrize(
    "iterator",
    [
        lambda xs: (x for x in xs),
        lambda xs: map(abs, xs),
        lambda xs: zip(xs, xs, strict=True),
        lambda xs: itertools.chain(xs, xs),
        lambda xs: np.ndindex(2, 2),
        reversed,
        enumerate,
    ],
)
def test_an_iterator_is_read_once(iterator):
    def in_either_branch(rng):
        items = iterator([rng.integers(3), 2]) if rng.random() < 0.9 else [1]
        return len(list(items)) + rng.random() if rng.random() < 0.5 else sum(2 for _ in items)

    def twice(rng):
        items = iterator([rng.integers(3), 2])
        return sum(1 for _ in items) + (len(list(items)) if rng.random() < 0.001 else 0)

    def in_a_loop(rng):
        items, count = iterator([rng.integers(3), 2]), 0
        while rng.random() < 0.03:
            for _ in items:
                count += 1
        return count

    assert returns(in_either_branch, True).tolist() == returns(in_either_branch, False).tolist()
    for function in (twice, in_a_loop):
        with refused("(?s)reads an iterator a second time.*test_simulators_types.py"):
            returns(function, True, 20_000)


def test_an_iterator_sees_its_input_as_it_is_when_read():
    def written_before(rng):
        stocks = [1, 2]
        sizes = map(abs, stocks)
        stocks[rng.integers(2)] = -rng.integers(9)
        return sum(sizes)

    def written_ahead_of_zip(rng):
        stocks = [rng.integers(5), 1, 2]
        for place, (stock, price) in enumerate(zip(stocks, range(3), strict=True)):
            stocks[(place + 1) % 3] += stock + price
        return stocks[0] + (3 in map(abs, stocks))

    def unchanged(rng):
        board, total = rng.random((2, 2)), 0
        for row in (row for row in board):
            while rng.random() < 0.5:
                total += row[0]
        return total

    for function in (written_before, written_ahead_of_zip, unchanged):
        assert returns(function, True).tolist() == returns(function, False).tolist()


@pytest.mark.parametrize(
    "places",
    [
        lambda free: (place for place in range(2) if free[place]),
        lambda free: (place for place, flag in enumerate(free) if flag),
        lambda free: enumerate(map(int, free)),
    ],
)
def test_a_loop_may_not_change_what_its_generator_reads(places):
    def function(rng):
        free, count = [True, True], 0
        for _ in places(free):
            free[1] = rng.random() > 0.001
            count += 1
        return count

    with refused("changes what an iterator is reading"):
        returns(function, True, 20_000)
