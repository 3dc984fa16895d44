import numpy as np
import pyarrow as pa
import pytest
from helpers import refused
from problems import random_model

import mcdist
from mcdist import envs

MODEL = random_model(8, 3, length=10)


def bandit(means, chances, size=3000, seed=0):
    rng = np.random.default_rng(seed)
    action = rng.choice(len(means), size, p=chances)
    reward = np.array(means)[action] + rng.normal(size=size)
    return pa.table({"episode": range(size), "state": [0] * size, "action": action, "reward": reward})


def chances_of(result):
    return {row["action"]: row["probability"] for row in result.policy.to_pylist() if str(row["state"]) == "0"}


def test_it_is_the_default_for_data_and_needs_no_probabilities():
    log = mcdist.rollouts(MODEL, behavior="uniform", episodes=1500).read_all().drop_columns("behavior_prob")
    result = mcdist.control(log, out="out")
    solved, usual = mcdist.solve(MODEL, target="out/policy.csv"), mcdist.solve(MODEL, target="uniform").exact
    assert result.method == result.settings["method"] == "safe" and result.fresh_episodes == 500
    assert solved.exact == pytest.approx(solved.optimal, abs=0.05 * (solved.optimal - usual))
    gain = result.difference["model_based"]
    assert abs(gain.value - (solved.exact - usual)) < 4 * gain.stderr
    assert "better than current practice" in result.verdict and "holds all that matters" in result.verdict
    assert result.changed_states == len(mcdist.load("out").changes["state"].unique()) == 8


def test_a_rare_action_keeps_its_probability_however_good_it_looks():
    log = bandit([0, 1, 5], [0.6, 0.36, 0.04])
    share = np.mean(np.asarray(log["action"]) == 2)
    assert chances_of(mcdist.control(log, min_count=200)) == pytest.approx({1: 1 - share, 2: share})
    assert chances_of(mcdist.control(log, min_count=5)) == pytest.approx({2: 1})


def test_costs_are_minimized():
    assert chances_of(mcdist.control(bandit([0, 1], [0.5, 0.5]), minimize=True)) == pytest.approx({0: 1})


def test_without_a_gain_the_behavior_is_returned():
    results = [mcdist.control(bandit([0, 0], [0.5, 0.5], 600, seed), min_count=10) for seed in range(40)]
    kept = [result for result in results if not result.changed_states]
    assert len(kept) >= 40 * (0.975 - 3 * np.sqrt(0.025 / 40))
    assert len(chances_of(kept[0])) == 2 and not len(kept[0].changes) and "Keep current practice" in kept[0].verdict


def test_the_episodes_kept_back_teach_nothing():
    early, late = bandit([0, 1], [0.5, 0.5], 2000), bandit([9, 0], [0.5, 0.5], 1000)
    log = pa.concat_tables([early, late]).set_column(0, "episode", [np.arange(3000)])
    result = mcdist.control(log)
    assert result.difference["model_based"].interval[1] < 0 and not result.changed_states


@pytest.mark.slow
def test_saved_episodes_are_scored_on_their_table():
    mcdist.evaluate(envs.blackjack(), target="uniform", episodes=100_000, save="saved")
    result = mcdist.control("saved")
    assert result.exact == pytest.approx(mcdist.solve(envs.blackjack(), target=result.policy).exact)
    assert result.exact > -0.06


def test_what_does_not_apply_is_refused():
    log = bandit([0, 1], [0.5, 0.5], 30)
    with refused("needs data"):
        mcdist.control(MODEL, method="safe")
    with refused("min_count is for method=safe"):
        mcdist.control(MODEL, min_count=3)
    with refused("step_size does not apply"):
        mcdist.control(log, step_size=0.1)
    with refused("needs a state column"):
        mcdist.control(log.drop_columns("state"))
    with refused("more than 3 episodes"):
        mcdist.control(log.slice(0, 3))
