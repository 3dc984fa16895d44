"""What a log's counts and digits do and do not show."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import near, refused

import mcdist

ONE_STEP = {"columns": {"episode": None}}


def two_arms(seed, true, rows, **logged):
    """The rare arm pays 0.9 and the other 0.1, so uniform is worth 0.5. `logged` gives the two numbers of a column."""
    rng = np.random.default_rng(seed)
    rare = rng.random(rows) < true
    reward = 1.0 * (rng.random(rows) < np.where(rare, 0.9, 0.1))
    columns = {name: np.where(rare, *pair) for name, pair in logged.items()}
    return pa.table({"action": 1 * rare, "reward": reward, **columns})


def guaranteed(log, **settings):
    return mcdist.evaluate(log, **{**ONE_STEP, "target": "uniform", "return_range": [0, 1], **settings}).guaranteed


ROUNDED = [{"behavior_prob": (0.12, 0.88)}, {"behavior_prob": np.float32([0.13, 0.87])}]


@pytest.mark.parametrize(
    ("true", "logged", "rows"),
    [
        *[(0.125, logged, 20_000) for logged in ROUNDED],
        *[(0.46, {"behavior_prob": (0.5, 0.5)}, rows) for rows in (20_000, 200_000)],  # only the counts disagree
        *[(0.125, {"behavior_logp": (-2.1, -0.1)}, rows) for rows in (20_000, 200_000)],
    ],
)
def test_rounded_probabilities_guarantee_nothing_false(true, logged, rows):
    intervals = [bounds for seed in range(10) if (bounds := guaranteed(two_arms(seed, true, rows, **logged)))]
    assert len(intervals) >= 8 and all(low <= 0.5 <= high for low, high in intervals)


@pytest.mark.parametrize(
    ("logged", "rows"),
    [
        *[(logged, 200_000) for logged in ROUNDED],
        *[({"behavior_prob": (0.1003, 0.8997)}, rows) for rows in (20_000, 200_000)],  # not rounded, but wrong
    ],
)
def test_probabilities_that_the_counts_contradict_guarantee_nothing(logged, rows):
    assert [guaranteed(two_arms(seed, 0.125, rows, **logged)) for seed in range(10)] == [None] * 10


def test_a_rounded_target_is_allowed_for():
    log = two_arms(0, 0.5, 400_000, behavior_prob=(0.5, 0.5), target_prob=(0.12, 0.88))
    low, high = guaranteed(log, target=None)
    assert low < 0.115 * 0.9 + 0.885 * 0.1 and 0.125 * 0.9 + 0.875 * 0.1 < high < low + 0.03


@pytest.mark.parametrize(("chance", "widest"), [(0.25, 0.03), (1 / 3, 0.03), (0.125, 0.04), (0.12, 0.07)])
def test_true_probabilities_keep_a_narrow_guarantee(chance, widest):
    low, high = guaranteed(two_arms(0, chance, 100_000, behavior_prob=(chance, 1 - chance)))
    assert low < 0.5 < high < low + widest


@pytest.mark.parametrize(("users", "actions", "epsilon"), [(5000, 5, 1), (20_000, 2, 1), (1000, 2, 0.1), (500, 40, 1)])
def test_an_action_that_was_not_drawn_is_no_gap(users, actions, epsilon):
    rng = np.random.default_rng(0)
    user = rng.integers(users, size=20_000)
    action = np.where(rng.random(20_000) < epsilon, rng.integers(actions, size=20_000), (user + 1) % actions)
    chance = epsilon / actions + (1 - epsilon) * (action == (user + 1) % actions)
    reward = (action == user % actions) + rng.random(20_000)
    log = pa.table({"state": user, "action": action, "reward": reward, "behavior_prob": chance})
    result = mcdist.evaluate(log, **ONE_STEP, target=lambda user: user % actions)
    assert result.unsupported_mass == 0 and near(result.estimates["weighted"], 1.5)


def test_probabilities_that_vary_prove_no_gap_by_summing_to_one():
    rng = np.random.default_rng(0)
    favoured, user = rng.integers(3, size=6000), rng.integers(3000, size=6000)
    action = np.where(rng.random(6000) < 0.25, favoured, rng.integers(3, size=6000))
    columns = {"reward": action + rng.random(6000), "behavior_prob": np.where(action == favoured, 0.5, 0.25)}
    result = mcdist.evaluate(pa.table({"state": user, "action": action, **columns}), **ONE_STEP, target="uniform")
    assert near(result.estimates["weighted"], 1.5)


def test_an_action_that_should_have_appeared_is_a_gap():
    rng = np.random.default_rng(0)
    state, chance = rng.integers(2, size=20_000), rng.uniform(0.4, 0.6, 20_000)
    action = rng.integers(2, size=20_000) + state  # state 0 never has action 2
    log = pa.table({"state": state, "action": action, "reward": rng.random(20_000), "behavior_prob": chance})
    target = {0: {0: 0.49, 1: 0.49, 2: 0.02}, 1: {1: 0.5, 2: 0.5}}
    result = mcdist.evaluate(log, **ONE_STEP, target=target)
    assert result.unsupported_mass == pytest.approx(0.01, rel=0.05) and result.interval is None
    with refused("already sum to 1"):
        mcdist.evaluate(log.set_column(3, "behavior_prob", [[0.5] * 20_000]), **ONE_STEP, target=target)
