"""A simulator's targets get the same weights, whether episodes carry them or they are looked up afterwards."""

import functools

import numpy as np
import pytest
from helpers import refused, values_of

import mcdist
from mcdist.problems.simulator.problem import MOST_CARRIED


def step(place, action, rng):
    place += (1 if action else -1) * (1 if rng.random() < 0.8 else -1)
    return place, float(place == 6), place == 0 or place == 6


def leaning(place, right):
    return 1 - right, right


WALK = mcdist.Simulator(reset=lambda rng: 3, step=step, actions=2, states=7, legal=lambda place, action: 0 < place < 6)
TARGETS = {f"{right:.3f}": np.tile([1 - right, right], (7, 1)) for right in np.linspace(0.3, 0.7, 4 * MOST_CARRIED)}


@pytest.mark.parametrize("start", [None, "exploring"])
def test_one_of_many_targets_has_the_value_that_it_has_alone(start):
    settings = {"behavior": "uniform", "episodes": 2000, "start": start, "max_steps": 50}
    together = mcdist.evaluate(WALK, targets=TARGETS, **settings)
    for name in (min(TARGETS), max(TARGETS)):
        alone = mcdist.evaluate(WALK, target=TARGETS[name], **settings)
        assert values_of(together.targets[name]) == pytest.approx(values_of(alone), rel=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("estimators", [["weighted"], ["weighted", "per_decision"]])
def test_many_functions_give_what_their_tables_give(estimators):
    def counted(place, action, rng):
        return *step(place, action, rng), {"rights": action}

    names = list(TARGETS)[: 2 * MOST_CARRIED + 3]
    functions = {name: functools.partial(leaning, right=TARGETS[name][0, 1]) for name in names}
    settings = {"targets": functions, "behavior": "uniform", "episodes": 3000, "estimators": estimators}
    ours, tabled = (
        mcdist.evaluate(mcdist.Simulator(reset=WALK.reset, step=counted, actions=2, states=states), **settings)
        for states in (None, 7)
    )
    for name in names:
        assert values_of(ours.targets[name]) == pytest.approx(values_of(tabled.targets[name]), rel=1e-12)
        assert ours.targets[name].metrics["rights"].value == pytest.approx(tabled.targets[name].metrics["rights"].value)


def test_a_gap_counts_only_where_the_target_can_come_to_it():
    behavior = np.full((7, 2), 0.5)
    behavior[2] = 1, 0
    goes_right = np.tile([0.0, 1.0], (7, 1))
    steady = mcdist.Simulator(
        reset=WALK.reset,
        step=lambda place, action, rng: (place + 2 * action - 1, 1.0, place + 2 * action - 1 in (0, 6)),
        actions=2,
        states=7,
    )
    assert mcdist.evaluate(steady, target=goes_right, behavior=behavior, episodes=500).value == 3
    with refused("in state 2 the target takes 1"):
        mcdist.evaluate(steady, target=goes_right, behavior=behavior, episodes=500, values="states")
    with refused("in state 2 the target takes 1"):
        mcdist.evaluate(WALK, targets=TARGETS, behavior=behavior, episodes=500)
