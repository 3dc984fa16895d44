"""Simulators as a user writes them, and for each the loop that an expert writes by hand.

`WORKLOADS[name]` has the simulator, its target, and the loop, which takes an episode count and a seed, and returns
(steps, the mean return). The compiler was tuned mainly on the first five, and on `asian`, `reorder`, `servers` and
`calls`. Those four and the last three are beside the same functions under Numba. Nothing was tuned on the last three.
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from baselines import _rng, below, bits
from numba import njit
from numba.extending import register_jitable

from mcdist import Simulator

sys.path.append(str(Path(__file__).parents[1]))
from examples.racetrack import COLUMNS, FINISH, ROWS, START, TOP_SPEED, TRACK, WALL, racetrack

HOLES = np.random.default_rng(0).random((32, 32)) < 0.02
HOLES[0, 0] = False
DOWN, RIGHT = np.array([0, 1, 0, -1]), np.array([1, 0, -1, 0])
DRIFT, SPREAD, DISCOUNT = 0.03 / 52, 0.2 / math.sqrt(52), math.exp(-0.05)
SERVERS, ROOM = 100, 256
HISTORY = np.random.default_rng(1).normal(0.004, 0.03, 600)


def queues_step(state, action, rng):
    a, b = state
    if rng.random() < 0.3:
        a = min(a + 1, 50)
    if rng.random() < 0.35:
        b = min(b + 1, 50)
    if rng.random() < 0.7:
        if action == 1:
            a = max(a - 1, 0)
        else:
            b = max(b - 1, 0)
    return (a, b), -1.0 * a - 2.0 * b, rng.random() < 0.01


def walk_step(state, action, rng):
    place, wind = state
    if rng.random() > 0.2 * wind:
        place = max(place + 2 * action - 1, 0)
    return (place, wind), -1.0, place == 5


def grid_step(state, action, rng):
    row, column = state
    if rng.random() < 0.3:
        action = rng.integers(4)
    row, column = min(max(row + DOWN[action], 0), 31), min(max(column + RIGHT[action], 0), 31)
    goal = row == 31 and column == 31
    return (row, column), 1.0 * goal, goal or HOLES[row, column]


def inventory_step(state, action, rng):
    stock, week = state
    order = 20 - stock if action else 0
    sold = min(stock + order, rng.poisson(4.0))
    stock += order - sold
    return (stock, week + 1), 3.0 * sold - order - 5.0 * action - 0.1 * stock, week == 51


def pole_reset(rng):
    return rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)


def pole_step(state, action, rng):
    x, speed, angle, spin = state
    cos, sin = math.cos(angle), math.sin(angle)
    push = (20.0 * action - 10.0 + 0.05 * spin * spin * sin) / 1.1
    twist = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos * cos / 1.1))
    x, speed = x + 0.02 * speed, speed + 0.02 * (push - 0.05 * twist * cos / 1.1)
    angle, spin = angle + 0.02 * spin, spin + 0.02 * twist
    return (x, speed, angle, spin), 1.0, abs(x) > 2.4 or abs(angle) > 0.2095


class Ward(NamedTuple):
    susceptible: int
    infected: int


def epidemic_step(ward, distance, rng):
    risk = 1 - math.exp(-(0.15 if distance else 0.4) * ward.infected / 200)
    new, recovered = rng.binomial(ward.susceptible, risk), rng.binomial(ward.infected, 0.2)
    ward = Ward(ward.susceptible - new, ward.infected + new - recovered)
    return ward, -new - 2.0 * distance, ward.infected == 0


def savings_step(state, share, rng):
    wealth, month = state
    wealth *= 1 + share * rng.normal(0.006, 0.045) + (1 - share) * 0.002
    spent = min(wealth, 0.5)
    return (wealth - spent, month + 1), math.sqrt(spent), month == 239 or wealth <= 0.5


def pig_step(state, roll, rng):
    banked, turn = state
    if not roll:
        return (min(banked + turn, 99), 0), -1.0, banked + turn >= 100
    die = rng.integers(1, 7)
    if die == 1:
        return (banked, 0), -1.0, False
    return (banked, min(turn + die, 100)), 0.0, False


def asian_step(state, action, rng):
    price, total, week = state
    price *= math.exp(DRIFT + SPREAD * rng.normal())
    total += price
    payoff = DISCOUNT * max(total / 52 - 100, 0) if week == 51 else 0.0
    return (price, total, week + 1), payoff, week == 51


def reorder_step(stock, order, rng):
    arrival = rng.uniform(0.5, 1.0) if order > 0 else math.inf
    return shop_month(stock, order, arrival, rng)


@register_jitable(inline="always", error_model="numpy")  # it stays plain Python, which Numba can call too
def shop_month(stock, order, arrival, rng):
    """A month of Law and Kelton's (s, S) shop, in which the order comes at the time `arrival`, and shortages wait."""
    cost = 32 + 3 * order if order > 0 else 0.0
    now, customer = 0.0, rng.exponential(0.1)
    while now < 1:
        event = min(customer, arrival, 1.0)
        cost += (event - now) * (max(stock, 0) + 5 * max(-stock, 0))
        now = event
        if now == arrival:
            stock, arrival = stock + order, math.inf
        elif now == customer:
            luck = rng.random()
            stock -= 1 + (luck > 1 / 6) + (luck > 1 / 2) + (luck > 5 / 6)
            customer = now + rng.exponential(0.1)
    return stock, cost / 120, False


def servers_step(state, action, rng):
    now, free = state
    now += rng.exponential(1 / 90)
    first = np.argmin(free)
    wait = max(free[first] - now, 0.0)
    free[first] = now + wait + rng.exponential(1.0)
    return (now, free), wait / 2000, False


def calls_step(state, action, rng):
    """Ten agents, and a ring of the times at which the waiting callers came. It counts those who wait long."""
    now, busy, head, waiting, came = state
    now, late = now + rng.exponential(1 / (9 + busy)), 0.0
    if rng.random() * (9 + busy) < 9:
        if busy < 10:
            busy += 1
        else:
            came[(head + waiting) % ROOM] = now
            waiting += 1
    elif waiting > 0:
        late = 1.0 * (now - came[head] > 0.5)
        head, waiting = (head + 1) % ROOM, waiting - 1
    else:
        busy -= 1
    return (now, busy, head, waiting, came), late / 2000, False


def repairs_step(state, action, rng):
    """Sixty machines and three repairers. A machine's next event is its failure, or the end of its repair."""
    now, events, broken, waiting = state
    machine = np.argmin(events)
    down, elapsed = broken.sum(), events[machine] - now
    now = events[machine]
    if not broken[machine]:
        broken[machine] = 1
        if down < 3:
            events[machine] = now + rng.gamma(2.0, 0.5)
        else:
            events[machine], waiting[machine] = math.inf, now
    else:
        broken[machine] = 0
        events[machine] = now + 25 * rng.exponential(1.0) ** 0.5
        if down > 3:
            first = np.argmin(waiting)
            events[first], waiting[first] = now + rng.gamma(2.0, 0.5), math.inf
    return (now, events, broken, waiting), down * elapsed / 400, False


def repairs_reset(rng):
    return 0.0, rng.uniform(0.0, 25.0, 60), np.zeros(60, np.int64), np.full(60, np.inf)


def insurer_step(state, action, rng):
    """A year of claims, of which the insurer pays up to 20 each, and the return on a block of months from a history."""
    capital, year = state
    for _ in range(rng.poisson(40.0 if rng.random() < 0.1 else 8.0)):
        capital -= min(rng.lognormal(0.0, 1.2), 20.0)
    start = rng.integers(0, len(HISTORY) - 12)
    capital = (capital + 23.0) * (1 + HISTORY[start : start + 12]).prod()
    return (capital, year + 1), 1.0 * (capital < 0), capital < 0


def herd_step(state, action, rng):
    """A day among 200 animals in a row of pens, each of which may infect its neighbours, and one other anywhere."""
    day, sick_for = state
    new = 0
    for animal in range(200):
        if 0 < sick_for[animal] <= 7:
            sick_for[animal] += 1
            other = rng.integers(0, 200) if rng.random() < 0.1 else (animal + (1 if rng.random() < 0.5 else -1)) % 200
            if sick_for[other] == 0 and rng.random() < 0.6:
                sick_for[other] = 1
                new += 1
    return (day + 1, sick_for), 1.0 * new, False


def herd_reset(rng):
    sick_for = np.zeros(200, np.int64)
    sick_for[::40] = 1
    return 0, sick_for


@njit(inline="always")
def unit(rng):
    x, rng = bits(rng)
    return np.int64(x >> np.uint64(11)) * 2.0**-53, rng


@njit
def _queues(rng, n):
    steps, total = 0, 0.0
    for _ in range(n):
        a, b, u = 0, 0, 1.0
        while u >= 0.01:
            first = a > b
            u, rng = unit(rng)
            a = min(a + (u < 0.3), 50)
            u, rng = unit(rng)
            b = min(b + (u < 0.35), 50)
            u, rng = unit(rng)
            a, b = max(a - ((u < 0.7) & first), 0), max(b - ((u < 0.7) & ~first), 0)
            total, steps = total - a - 2.0 * b, steps + 1
            u, rng = unit(rng)
    return steps, total / n


@njit
def _walk(rng, n):
    steps = 0
    for _ in range(n):
        wind, rng = below(rng, 3)
        place = 0
        while place != 5:
            action, rng = below(rng, 2)
            u, rng = unit(rng)
            place, steps = max(place + (u > 0.2 * wind) * (2 * action - 1), 0), steps + 1
    return steps, -steps / n


@njit
def _grid(rng, n):
    steps, total = 0, 0.0
    for _ in range(n):
        row, column, goal = 0, 0, False
        while not (goal or HOLES[row, column]):
            u, rng = unit(rng)
            action = (u >= 0.425) + (u >= 0.85) + (u >= 0.925)  # the policy and the slip in one draw
            row, column = min(max(row + DOWN[action], 0), 31), min(max(column + RIGHT[action], 0), 31)
            goal, steps = row + column == 62, steps + 1
        total += goal
    return steps, total / n


POISSON = np.cumsum([math.exp(-4) * 4**k / math.factorial(k) for k in range(32)])


@njit
def _inventory(rng, n):
    total = 0.0
    for _ in range(n):
        stock = 20
        for _week in range(52):
            u, rng = unit(rng)
            demand = 0
            for k in range(32):  # no branch to mispredict
                demand += u >= POISSON[k]
            order = (20 - stock) * (stock < 8)
            sold = min(stock + order, demand)
            stock += order - sold
            total += 3.0 * sold - order - 5.0 * (order > 0) - 0.1 * stock
    return 52 * n, total / n


_pole_step = njit(inline="always", error_model="numpy")(pole_step)


@njit(error_model="numpy")
def _pole(rng, n):
    steps, start = 0, np.empty(4)
    for _ in range(n):
        for j in range(4):
            u, rng = unit(rng)
            start[j] = 0.1 * u - 0.05
        state, fallen = (start[0], start[1], start[2], start[3]), False
        while not fallen:
            u, rng = unit(rng)
            state, _, fallen = _pole_step(state, (u < 0.75) == (state[2] + 0.5 * state[3] > 0), None)
            steps += 1
    return steps, steps / n


@njit
def _racetrack(rng, n):
    """Uniform play, for at most 1,000 steps."""
    steps = 0
    for _ in range(n):
        k, rng = below(rng, len(START))
        row, column, up, right, finished, length = ROWS - 1, START[k], 0, 0, False, 0
        while not finished and length < 1000:
            action, rng = below(rng, 10)  # the policy and the lost change in one draw
            new_up, new_right = (
                min(max(up + action // 3 - 1, 0), TOP_SPEED),
                min(max(right + action % 3 - 1, 0), TOP_SPEED),
            )
            if (action < 9) & (new_up + new_right > 0):
                up, right = new_up, new_right
            moves, y, x, length = max(up, right), row, column, length + 1
            for move in range(1, moves + 1):
                y, x = row - (2 * up * move + moves) // (2 * moves), column + (2 * right * move + moves) // (2 * moves)
                if y < 0 or x >= COLUMNS or TRACK[y, x] == WALL:
                    k, rng = below(rng, len(START))
                    y, x, up, right = ROWS - 1, START[k], 0, 0
                    break
                if TRACK[y, x] == FINISH:
                    finished = True
                    break
            row, column = y, x
        steps += length
    return steps, -steps / n


@njit(inline="always", error_model="numpy")
def binomial(rng, n, p):
    """By inversion, for small means."""
    u, rng = unit(rng)
    count, chance, odds = 0, math.exp(n * math.log1p(-p)), p / (1 - p)
    while u >= chance and count < n:
        u, count = u - chance, count + 1
        chance *= odds * (n + 1 - count) / count
    return count, rng


@njit(error_model="numpy")
def _epidemic(rng, n):
    steps, total = 0, 0.0
    for _ in range(n):
        susceptible, infected = 195, 5
        while infected:
            distance = infected > 20
            new, rng = binomial(rng, susceptible, 1 - math.exp(-(0.15 if distance else 0.4) * infected / 200))
            recovered, rng = binomial(rng, infected, 0.2)
            susceptible, infected = susceptible - new, infected + new - recovered
            steps, total = steps + 1, total - new - 2.0 * distance
    return steps, total / n


@njit(error_model="numpy")
def _savings(generator, n):
    """NumPy's ziggurat is the fastest normal draw at hand."""
    steps, total = 0, 0.0
    for _ in range(n):
        wealth = 100.0
        for month in range(240):
            share = 0.9 - month / 400
            wealth *= 1 + share * (0.006 + 0.045 * generator.standard_normal()) + (1 - share) * 0.002
            steps, total = steps + 1, total + math.sqrt(min(wealth, 0.5))
            if wealth <= 0.5:
                break
            wealth -= 0.5
    return steps, total / n


@njit
def _pig(rng, n):
    steps, turns = 0, 0
    for _ in range(n):
        banked = 0
        while banked < 100:
            turn, die = 0, 1
            while die and turn < min(20, 100 - banked):
                die, rng = below(rng, 6)
                turn, steps = turn + die + 1, steps + 1
            banked, steps, turns = banked + turn * (die > 0), steps + (die > 0), turns + 1
    return steps, -turns / n


class Workload(NamedTuple):
    simulator: Simulator
    settings: dict[str, Any]
    loop: Callable[[int, int], tuple[int, float]]


def seeded(loop):
    return lambda n, seed: loop(_rng(seed), n)


def beside_numba(reset, step, max_steps, policy=lambda state: 0):
    """The loop is the user's own functions under Numba, with NumPy's generator."""
    begin, advance, act = (njit(inline="always", error_model="numpy")(each) for each in (reset, step, policy))

    @njit(error_model="numpy")
    def play(rng, episodes):
        steps, total = 0, 0.0
        for _ in range(episodes):
            state = begin(rng)
            for _ in range(max_steps):
                state, reward, ended = advance(state, act(state), rng)
                steps, total = steps + 1, total + reward
                if ended:
                    break
        return steps, total / episodes

    simulator = Simulator(reset=reset, step=step, max_steps=max_steps)
    return Workload(simulator, {"target": policy}, lambda n, seed: play(np.random.default_rng(seed), n))


WORKLOADS = {
    "queues": Workload(
        Simulator(reset=lambda rng: (0, 0), step=queues_step, states={"a": range(51), "b": range(51)}, actions=2),
        {"target": lambda state: int(state[0] > state[1])},
        seeded(_queues),
    ),
    "walk": Workload(
        Simulator(reset=lambda rng: (0, rng.integers(3)), step=walk_step, states={"place": range(5)}, actions=2),
        {"target": "uniform"},
        seeded(_walk),
    ),
    "grid": Workload(
        Simulator(reset=lambda rng: (0, 0), step=grid_step, states={"row": range(32), "column": range(32)}, actions=4),
        {"target": [0.5, 0.5, 0, 0]},
        seeded(_grid),
    ),
    "inventory": Workload(
        Simulator(reset=lambda rng: (20, 0), step=inventory_step, states={"stock": range(21)}, actions=2),
        {"target": lambda stock: int(stock < 8)},
        seeded(_inventory),
    ),
    "pole": Workload(
        Simulator(reset=pole_reset, step=pole_step, actions=2),
        {"target": lambda state: (0.25, 0.75) if state[2] + 0.5 * state[3] > 0 else (0.75, 0.25)},
        seeded(_pole),
    ),
    "racetrack": Workload(racetrack(), {"target": "uniform", "max_steps": 1000}, seeded(_racetrack)),
    "epidemic": Workload(
        Simulator(reset=lambda rng: Ward(195, 5), step=epidemic_step, actions=2),
        {"target": lambda ward: ward.infected > 20},
        seeded(_epidemic),
    ),
    "savings": Workload(
        Simulator(reset=lambda rng: (100.0, 0), step=savings_step),
        {"target": lambda state: 0.9 - state[1] / 400},
        lambda n, seed: _savings(np.random.Generator(np.random.SFC64(seed)), n),
    ),
    "pig": Workload(
        Simulator(
            reset=lambda rng: (0, 0), step=pig_step, states={"banked": range(100), "turn": range(101)}, actions=2
        ),
        {"target": lambda state: int(state[1] < min(20, 100 - state[0]))},
        seeded(_pig),
    ),
    "asian": beside_numba(lambda rng: (100.0, 0.0, 0), asian_step, 52),
    "reorder": beside_numba(lambda rng: 60, reorder_step, 120, lambda stock: 60 - stock if stock < 20 else 0),
    "servers": beside_numba(lambda rng: (0.0, np.zeros(SERVERS)), servers_step, 2000),
    "calls": beside_numba(lambda rng: (0.0, 0, 0, 0, np.zeros(ROOM)), calls_step, 4000),
    "repairs": beside_numba(repairs_reset, repairs_step, 2000),
    "insurer": beside_numba(lambda rng: (60.0, 0), insurer_step, 30),
    "herd": beside_numba(herd_reset, herd_step, 60),
}
