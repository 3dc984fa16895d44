"""The run-time check alone catches faults that are planted in the compiler, and no loop is beyond stopping."""

import math
import os
import signal
import threading

import pytest
from helpers import answer, refused
from programs import unwitnessed

import mcdist
from mcdist.compiler.arithmetic import numbers
from mcdist.compiler.backend import forms, lowering
from mcdist.compiler.containers import items
from mcdist.compiler.functions import library
from mcdist.problems.simulator import stage, witness

pytestmark = pytest.mark.usefixtures("never_recalled")


def simulator(step, **more):
    return mcdist.Simulator(**{"reset": lambda rng: 0, "step": step, "actions": 1, **more})


def plant_wrong_function(monkeypatch):
    monkeypatch.setitem(library._VARYING, math.ceil, library._VARYING[math.floor])
    return lambda j, rng: math.ceil(j / 2)


def plant_lost_write(monkeypatch):
    overwrite = items._overwrite
    monkeypatch.setattr(items, "_overwrite", lambda array, place, *more: place == 2 or overwrite(array, place, *more))

    def code(j, rng):
        board = rng.random(3)
        board[j] = 5
        return board.sum()

    return code


def plant_wrong_bounds(monkeypatch):
    magnitude = numbers.Bounds.magnitude
    monkeypatch.setattr(numbers.Bounds, "magnitude", lambda self: magnitude(self) if self != (-2, 0) else self)
    return lambda j, rng: 1 if abs(-j) > 1 else 0


def plant_wrong_instruction(monkeypatch):
    monkeypatch.setitem(forms._PREDICATES, "<=", ("slt", "ole"))
    return lambda j, rng: 1 if j <= 1 else 0


def in_a_rare_branch(code):
    return simulator(lambda state, action, rng: (0, code(rng.choice(3), rng) if rng.random() < 2e-4 else 0, True))


def in_a_rare_start(code):
    reset = lambda rng: code(rng.choice(3), rng) if rng.random() < 2e-4 else 0  # noqa: E731
    return simulator(lambda state, action, rng: (state, state, True), reset=reset)


def in_a_rare_callee(code):
    handlers = [code, *[lambda j, rng: 0] * 9]
    chances = [2e-4, *[(1 - 2e-4) / 9] * 9]
    return simulator(lambda state, action, rng: (0, handlers[rng.choice(10, p=chances)](rng.choice(3), rng), True))


def late_in_a_loop(code):
    def step(state, action, rng):
        total = tries = 0
        while rng.random() < 0.3:
            tries += 1
            if tries >= 7:
                total += code(rng.choice(3), rng)
        return 0, total, True

    return simulator(step)


@pytest.mark.slow
@pytest.mark.parametrize("place", [in_a_rare_branch, in_a_rare_start, in_a_rare_callee, late_in_a_loop])
@pytest.mark.parametrize("plant", [plant_wrong_function, plant_lost_write, plant_wrong_bounds, plant_wrong_instruction])
def test_a_planted_fault_is_caught_where_it_is_first_reached(plant, place, monkeypatch):
    with pytest.MonkeyPatch.context() as planted:
        env = place(plant(planted))
        with unwitnessed():
            wrong = mcdist.evaluate(env, episodes=2e5).value
        monkeypatch.setattr(stage, "REPORT_WORK", 1 << 60)  # so that there is no sample
        with refused(r"does not do the same compiled as in Python: .* of episode \d\d+"):
            mcdist.evaluate(env, episodes=2e5)
    assert mcdist.evaluate(env, episodes=2e5).value != wrong


def test_a_fault_in_no_branch_is_caught_by_the_sample(monkeypatch):
    monkeypatch.setitem(library._VARYING, math.ceil, library._VARYING[math.floor])
    env = simulator(lambda day, action, rng: (day + 1, math.ceil(max(day - 500, 0) / 1e4), False), max_steps=9000)
    with refused(r"the reward is 0.0 compiled and 1.0 in Python, at step \d{3,} "):
        mcdist.evaluate(env, episodes=1e5)


def test_which_steps_are_checked_changes_no_answer(monkeypatch):
    env = late_in_a_loop(lambda j, rng: j + rng.normal())
    usual = answer(mcdist.evaluate(env, episodes=1e5))
    monkeypatch.setattr(witness, "STEPS_OF_A_BRANCH", 1)
    monkeypatch.setattr(witness, "SAMPLED_SHARE", 0.5)
    monkeypatch.setattr(stage, "REPORT_WORK", 5000)
    monkeypatch.setattr(stage, "PAYING_PASSES", 0)
    assert answer(mcdist.evaluate(env, episodes=1e5)) == usual


def test_a_fault_of_the_compiler_says_so(monkeypatch):
    env = in_a_rare_branch(lambda j, rng: math.ceil(j / 2))
    for error in (TypeError, AssertionError):

        def broken(value, error=error):
            raise error("planted")

        monkeypatch.setitem(library._VARYING, math.ceil, broken)
        with refused(rf"(?s)compiler failed \({error.__name__}: planted\).*not of your code"):
            mcdist.evaluate(env, episodes=1e5)


def restock(stock, rng):
    while rng.integers(4) >= stock:
        for _ in range(rng.integers(9)):
            stock -= 0
    return 1.0


def endless_inside(stock, rng):
    for _ in range(100):
        while rng.integers(4) >= stock:
            pass
    return 1.0


@pytest.mark.parametrize("rarity", [1, 1e-3])
@pytest.mark.parametrize("function", [restock, endless_inside])
def test_an_endless_loop_stops_by_itself_with_its_line(function, rarity, monkeypatch):
    monkeypatch.setattr(lowering, "LOOP_WORK", 10**8)
    env = simulator(lambda state, action, rng: (0, function(0 if rng.random() < rarity else 3, rng), True))
    with refused(r"(?s)has a loop that does not end, at step 0 of episode \d+.*\n +while rng.integers"):
        mcdist.evaluate(env)


def test_a_long_loop_is_not_taken_for_endless(monkeypatch):
    monkeypatch.setattr(lowering, "LOOP_WORK", 10**6)
    env = simulator(lambda state, action, rng: (0, sum(rng.random() < 2 for _ in range(300)), True))
    assert mcdist.evaluate(env, episodes=3e4).value == 300


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_an_endless_loop(workers, monkeypatch):
    monkeypatch.setattr(lowering, "LOOP_WORK", 2**62)
    env = simulator(lambda state, action, rng: (0, restock(0 if rng.random() < 1e-4 else 3, rng), True))
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    hear, once = stage.Call._hear, threading.Lock()

    def hearing(call, lane):
        if call.stage.work > 20 * stage.REPORT_WORK and once.acquire(blocking=False):
            timer.start()
        hear(call, lane)

    monkeypatch.setattr(stage.Call, "_hear", hearing)
    with pytest.raises(KeyboardInterrupt):
        mcdist.evaluate(env, workers=workers, shard_size=1000)
