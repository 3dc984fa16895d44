"""Lists, deques, heaps and drawn arrays whose lengths vary, held to Python with the run-time check off."""

import heapq
from collections import deque

import pytest
from helpers import refused
from programs import GROWING_STATEMENTS, Verdict, forms, growing_program, judge, rewards


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, len(forms(GROWING_STATEMENTS)), 6))
def test_each_statement_does_what_python_does(first):
    assert judge(growing_program(forms(GROWING_STATEMENTS)[first : first + 6], seed=0)) == (Verdict.SAME, "")


def call_centre(state, action, rng):
    now, kind, server = heapq.heappop(state["events"])
    if kind == "arrival":
        state["waiting"].append(now)
        heapq.heappush(state["events"], (now + rng.exponential(0.4), "arrival", None))
    else:
        state["idle"].append(server)
    wait = 0.0
    if state["idle"] and state["waiting"]:
        wait = now - state["waiting"].popleft()
        heapq.heappush(state["events"], (now + rng.exponential(), "departure", state["idle"].pop(0)))
    return state, wait, False


def test_an_event_list_in_the_state():
    def reset(rng):
        return {"events": [(0.0, "arrival", None)], "waiting": deque(), "idle": [0, 1, 2]}

    compiled = rewards(reset, call_centre, True, 40, 60)
    assert compiled.tolist() == rewards(reset, call_centre, False, 40, 60).tolist() and compiled.any()


def twice(rng):
    queue = []
    return queue, queue


def appends(item):
    def step(state, action, rng):
        if rng.random() < 0.9:
            state[0].append(item(rng))
        return state, len(state[1]), False

    return step


@pytest.mark.parametrize(
    ("reset", "step", "pattern"),
    [
        (twice, appends(lambda rng: 1), "two names"),
        (lambda rng: ([], []), appends(lambda rng: 1), r"more than 1,024 items.*state\[0\].append"),
        (lambda rng: ([], []), appends(lambda rng: {"due": 1}), "puts a dict in a list.*make a NamedTuple"),
        (lambda rng: ([1], []), appends(lambda rng: (1, 2)), "items of different forms"),
        (lambda rng: (deque(), []), lambda s, a, rng: (s, s[0].pop(), False), "IndexError"),
        (lambda rng: 0, lambda s, a, rng: (s, rng.random(rng.integers(5)).std(), False), "ndarray whose length varies"),
    ],
)
def test_what_such_a_list_cannot_do(reset, step, pattern):
    with refused(f"(?s){pattern}"):
        rewards(reset, step, True, 16, 1500)
