"""minimize=true must do to costs just what the default does to the same numbers as gains."""

from dataclasses import replace

import numpy as np
import pytest
from problems import random_model

import mcdist

GAINS = random_model(6, 3, length=4)
COSTS = replace(GAINS, reward=-GAINS.reward)


def mirrored(task, **settings):
    return task(GAINS, **settings), task(COSTS, **settings, minimize=True)


@pytest.mark.parametrize("settings", [{}, {"max_steps": 3}, {"epsilon": 0.2}])
def test_the_optimum_is_the_cheapest(settings):
    gains, costs = mirrored(mcdist.solve, target="optimal", **settings)
    assert (costs.exact, costs.optimal) == pytest.approx((-gains.exact, -gains.optimal))
    assert costs.policy == gains.policy


def test_the_cheapest_is_called_better():
    gains, costs = mirrored(mcdist.evaluate, targets=["uniform", "optimal"], episodes=1e4)
    assert costs.targets["optimal"].verdict == "better" and costs.targets["optimal"].exact < costs.exact
    assert costs.value == pytest.approx(-gains.value)


@pytest.mark.parametrize("settings", [{}, {"method": "off_policy"}, {"method": "q_learning", "round_size": 10}])
def test_control_learns_the_cheapest_and_values_keep_their_sign(settings):
    gains, costs = mirrored(mcdist.control, episodes=2000, **settings)
    assert costs.policy == gains.policy and costs.suboptimal_states == gains.suboptimal_states
    assert (costs.value, costs.exact, costs.optimal) == pytest.approx((-gains.value, -gains.exact, -gains.optimal))
    for name in ("value", "exact"):
        np.testing.assert_allclose(costs.values[name], -np.asarray(gains.values[name]))


def test_the_risk_is_in_the_high_costs():
    gains = mcdist.evaluate(GAINS, quantiles=[0.05], episodes=1e4).quantiles[0.05]
    costs = mcdist.evaluate(COSTS, quantiles=[0.95], episodes=1e4, minimize=True).quantiles[0.95]
    assert costs.tail_mean == pytest.approx(-gains.tail_mean) and costs.tail_mean > costs.value
