"""Long lists and arrays, deques, heaps and slices: Python's answers, from code whose size does not grow with theirs."""

import heapq
import math
from collections import deque

import numpy as np
import pytest
from helpers import refused
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import LONG_FORMS, Verdict, forms, in_memory, judge, long_program, program, rewards, unwitnessed

import mcdist
from mcdist.compiler.backend import forms as cpu_forms
from mcdist.compiler.backend import machine
from mcdist.compiler.functions.arrays import long_reductions
from mcdist.compiler.storage import memory
from mcdist.problems.simulator import program as programs

pytestmark = pytest.mark.usefixtures("never_recalled")
RETURNS = np.random.default_rng(0).normal(0.01, 0.05, (500, 3))
MONTHS = RETURNS[:, 0].tolist()
NAMES = tuple("abcdefghij")


def check(reset, step, episodes=24, steps=12):
    with unwitnessed(), in_memory():
        compiled = rewards(reset, step, True, episodes, steps)
    assert compiled.tolist() == rewards(reset, step, False, episodes, steps).tolist() and len(set(compiled)) > 2


def instructions(reset, step, monkeypatch):
    """How many the two stages have."""
    made, stage = [], programs.Stage
    monkeypatch.setattr(programs, "Stage", lambda *given: made.append(stage(*given)) or made[-1])
    rewards(reset, step, True, 1, 1)
    return sum(len(each.routine.instructions) for each in made)


@pytest.mark.slow
@pytest.mark.parametrize("line", LONG_FORMS.strip().split("\n"), ids=lambda line: line.strip()[:30])
def test_each_form(line):
    with in_memory():
        assert judge(long_program(forms(line)), episodes=24, steps=2) == (Verdict.SAME, "")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_programs_with_all_arrays_in_memory(seed):
    with in_memory(3):
        verdict, message = judge(program(seed))
    assert verdict not in (Verdict.DIFFERS, Verdict.CRASHES), message


@pytest.mark.parametrize("size", [33, 131, 10_007])
def test_sums_have_the_last_digit(size):
    def step(state, action, rng):
        items = np.sqrt(np.arange(size) + rng.random())
        return 0, (items.sum(), items.var(), sum(items.tolist()), items.cumsum()[-1])[rng.choice(4)], True

    check(lambda rng: 0, step)


@given(st.lists(st.integers(0, 9), max_size=70))
def test_the_network_sorts(items):
    expected = sorted(items)
    for low, high in long_reductions._network(len(items)):
        items[low], items[high] = sorted([items[low], items[high]])
    assert items == expected


def swapped(state, action, rng):
    first, second = state
    first[rng.integers(40)] += 1
    if rng.random() < 0.5:
        second = second / 2
    return (second[::-1], first), (first * np.arange(40)).sum() - second[3], rng.random() < 0.1


def replaced(state, action, rng):
    for _ in range(rng.integers(3)):
        state = np.roll(state, 1) + rng.random()
        state[rng.integers(40)] = 0
    return state, state.sum(), rng.random() < 0.1


def widened(state, action, rng):
    state["stock"][rng.integers(50)] += 0.5 if rng.random() < 0.5 else 1
    state["day"] += 1
    return state, max(state["stock"]) + state["day"], False


def rebuilt(state, action, rng):
    state[rng.integers(40)] += 1
    return state.tolist() if isinstance(state, np.ndarray) else np.array(state), sum(state[5:]), rng.random() < 0.2


STATES = {
    swapped: lambda rng: (np.zeros(40), rng.random(40)),
    replaced: lambda rng: np.zeros(40, int),
    widened: lambda rng: {"stock": [0] * 50, "day": 0},
    rebuilt: lambda rng: [0] * 40 if rng.random() < 0.5 else np.arange(40),
}


@pytest.mark.parametrize("step", STATES)
def test_states(step):
    check(STATES[step], step)


@pytest.mark.parametrize("forms", [cpu_forms.Single(), cpu_forms.Portable(16), cpu_forms.WideFlags(8)], ids=type)
def test_any_lanes_give_the_same(forms, monkeypatch):
    monkeypatch.setattr(machine, "forms_for", lambda routine: type(forms)(forms.lanes))
    check(STATES[swapped], swapped)


def test_code_does_not_grow_with_the_arrays(monkeypatch):
    def step(state, action, rng):
        state = np.clip(0.9 * state + rng.normal(size=len(state)), -1, 1)
        state[rng.integers(len(state))] = np.sort(state)[3]
        return state, state.mean() + sum(x * k for k, x in enumerate(state)), False

    short, long = (instructions(lambda rng, n=n: np.zeros(n), step, monkeypatch) for n in (400, 8000))
    assert long < 1.2 * short < 1200


def sorts_lists(state, action, rng):
    jobs = sorted([[rng.integers(5), rng.random()] for _ in range(10)])
    return 0, jobs[0][1] + jobs[7][0], True


def sorts_names(state, action, rng):
    ranked = sorted(zip(rng.integers(5, size=10).tolist(), NAMES, strict=True))
    return 0, NAMES.index(ranked[4][1]), True


def swaps(state, action, rng):
    first, second, third = [1, 2], [3, 4], [5, 6]
    for _ in range(10):
        if rng.random() < 0.5:
            first, second = second, first
        if rng.random() < 0.5:
            second, third = third, second
    first[0] += 10
    return 0, first[0] + 2 * second[1] + 3 * third[0], True


@pytest.mark.slow
@pytest.mark.parametrize("step", [sorts_lists, sorts_names, swaps])
def test_picks_among_picks_stay_small(step, monkeypatch):
    check(lambda rng: 0, step)
    assert instructions(lambda rng: 0, step, monkeypatch) < 8000


def test_a_state_has_a_limit():
    with refused("state of 120,000 numbers, where the limit is 100,000"):
        rewards(lambda rng: (np.zeros(60_000), np.zeros(60_000)), lambda s, a, rng: (s, 0, True), True)


def test_a_form_that_memory_lacks_is_taken_apart_or_refused():
    def step(window, action, rng):
        window.pop(0)
        window.append(rng.random())
        return window, sum(window), False

    assert rewards(lambda rng: [0.0] * 40, step, True).tolist() == rewards(lambda rng: [0.0] * 40, step, False).tolist()
    with refused(r"(?s)list of 2,000 numbers.*window.pop\(0\)"):
        rewards(lambda rng: [0.0] * 2000, step, True)


def test_a_fault_shows_the_state_before_the_step():
    def step(state, action, rng):
        day, seen = state
        seen[0] += 1
        return (day + 1, seen), 1 / (100 - day), False

    with refused(r"(?s)ZeroDivisionError"):
        rewards(lambda rng: (0, np.zeros(40)), step, True, 4, 200)


def test_the_witness_sees_a_late_write_that_is_lost(monkeypatch):
    def step(state, action, rng):
        day, counts = state
        counts[day % 7] += 1
        if day == 150:
            counts[39] = 5
        return (day + 1, counts), 0.0, False

    env = mcdist.Simulator(reset=lambda rng: (0, np.zeros(40)), step=step, actions=1, max_steps=200)
    assert mcdist.evaluate(env, episodes=50).value == 0
    put = memory.put
    monkeypatch.setattr(
        memory, "put", lambda buffer, at, *more: (type(at) is int and at == 39) or put(buffer, at, *more)
    )
    with refused(r"(?s)the next state is.*at step 150 of episode \d+, in state \(150, array\(\[22\., 22\., 22\., 21\."):
        mcdist.evaluate(env, episodes=50)


@pytest.mark.parametrize(
    "block",
    [
        lambda start: RETURNS[start : start + 12, 1],
        lambda start: RETURNS[start : start + 100][:, 2],
        lambda start: RETURNS[start + 1 : 6 + start].sum(axis=1),
        lambda start: MONTHS[4 * (start // 4) : 4 * (start // 4 + 1)],
        lambda start: [0, *MONTHS[:20][start % 50 - 25 : start % 50 - 22]],
    ],
)
def test_a_slice_of_fixed_length(block):
    check(lambda rng: 0, lambda state, action, rng: (0, sum(block(rng.integers(400))), True))


def test_a_slice_that_is_cut_short_stops_the_run():
    with refused("runs past an end"):
        rewards(lambda rng: 0, lambda s, a, rng: (0, RETURNS[(k := rng.integers(500)) : k + 90].sum(), True), True)


def queue_step(queue, action, rng):
    luck, found = rng.integers(12), 0
    if luck < 4:
        queue.append(rng.random())
    elif luck < 6:
        queue.appendleft(luck)
    elif queue and luck < 9:
        found = queue.popleft() if luck < 8 else queue.pop()
    elif luck == 9 and len(queue) > 1:
        queue[-2] += queue[0]
    elif luck == 10:
        found = sum(queue) + max(queue, default=7) + queue.maxlen
        queue = queue.copy()
    elif rng.random() < 0.2:
        queue.clear()
    for place, item in enumerate(queue):
        found += place * item
    return queue, found, False


@settings(max_examples=3)
@given(st.integers(1, 6), st.lists(st.integers(0, 9), max_size=7))
def test_a_deque(maxlen, first):
    check(lambda rng: deque(first, maxlen), queue_step, steps=40)


@pytest.mark.parametrize(
    ("start", "step", "pattern"),
    [
        (lambda: deque(maxlen=0), lambda queue: queue.append(1), "Give it a constant maxlen, or none"),
        (lambda: deque(maxlen=3), lambda queue: queue.popleft(), "pop from an empty deque"),
        (lambda: deque(maxlen=3), lambda queue: queue.append((1, 2)), "one list or deque for each part"),
        (lambda: deque(maxlen=3), lambda queue: queue.rotate(), "A deque has append"),
        (lambda: deque([1], 3), lambda queue: sum(queue.pop() for _ in queue), "mutated during iteration"),
    ],
)
def test_a_queue_that_is_refused_shows_the_way(start, step, pattern):
    with refused(f"(?s){pattern}"):
        rewards(lambda rng: start(), lambda state, action, rng: (state, bool(step(state)), False), True)


@pytest.mark.parametrize("size", [1, 6, 41])
def test_a_heap(size):
    def reset(rng):
        events = rng.integers(9, size=size).tolist()
        heapq.heapify(events)
        return events

    def step(events, action, rng):
        first = heapq.heapreplace(events, events[0] + int(rng.integers(9)))
        second = heapq.heappushpop(events, first + int(rng.integers(3)))
        return events, second + math.log1p(sum(k * time for k, time in enumerate(events))), False

    check(reset, step)


def test_an_episode_that_skips_a_loop_keeps_what_that_would_replace():
    def step(state, action, rng):
        prices = state if rng.random() < 0.5 else np.full(40, 2.0)
        while rng.random() < 0.05:
            prices = prices + 1
        return state, prices[7], False

    check(lambda rng: np.arange(40.0), step, episodes=200, steps=2)
