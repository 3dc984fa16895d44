from pathlib import Path

import numpy as np
import pytest
from helpers import EXACT, MAIN, near, refused, values_of

import mcdist
from examples.racetrack import racetrack
from mcdist import envs


def test_dealing_every_card_agrees_with_the_table():
    assert near(mcdist.evaluate(envs.blackjack_cards(), episodes=1e7).estimates["weighted"], -0.3535540177415623)
    assert near(mcdist.evaluate(envs.blackjack_cards(), **MAIN, episodes=5e6).estimates["weighted"], EXACT)


def test_a_simulators_episodes_do_not_depend_on_shards():
    runs = [mcdist.evaluate(racetrack(), episodes=300, max_steps=100, shard_size=size) for size in (300, 7)]
    assert runs[0].steps == runs[1].steps and values_of(runs[0]) == pytest.approx(values_of(runs[1]), rel=1e-12)


def test_the_racetrack_is_learned():
    assert mcdist.control(racetrack(), episodes=3e5).estimates["weighted"].value > -11


def simulator(step, **more):
    return mcdist.Simulator(**{"reset": lambda rng: 0, "step": step, "states": 3, "actions": 2, **more})


def test_the_stream_is_uniform_far_into_an_episode():
    def step(state, action, rng):
        total = 0.0
        for _ in range(100):
            total += rng.random() + rng.integers(7)
        return state, total, True

    estimate = mcdist.evaluate(simulator(step), episodes=1e5).estimates["weighted"]
    assert near(estimate, 350) and estimate.stderr**2 * 1e5 == pytest.approx(100 * (1 / 12 + 4), rel=0.03)


def test_what_cannot_compile_is_pointed_at():
    def step(state, action, rng):
        return state, float(Path("rewards.txt").read_text()), True

    with refused(r'(?s)cannot be compiled.*test_simulators.py", line \d+\n +return state, float\(Path'):
        mcdist.evaluate(simulator(step))


def test_an_exception_in_a_simulator_shows_the_users_traceback():
    def step(state, action, rng):
        return state, 1 / rng.integers(1000), True

    with refused(r"(?s)in step\n +return state, 1 / rng.*ZeroDivisionError") as error:
        mcdist.evaluate(simulator(step))
    assert "mcdist/" not in str(error.value) and str(error.value).count("Traceback") == 1


def test_a_simulator_is_checked_as_it_runs():
    walk = simulator(lambda state, action, rng: (state + 1, 0.0, state == 1))
    with refused("does not cover the target: in state 1"):
        mcdist.evaluate(walk, target={"*": 0}, behavior={0: 0, "*": 1})
    with refused("lacks the state 1"):
        mcdist.evaluate(walk, target={0: 0})
    with refused("reached the state 3"):
        mcdist.evaluate(simulator(lambda state, action, rng: (state + 1, 0.0, False)))
    with refused("gave the reward nan"):
        mcdist.evaluate(simulator(lambda state, action, rng: (state, np.nan, True)))
