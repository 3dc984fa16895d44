import numpy as np
import polars as pl
import pytest
from helpers import DATA, answer, near, refused, saved_rows

import mcdist
from mcdist import envs
from mcdist.tasks.control import learner

METHODS = ["epsilon_soft", "exploring_starts", "glie", "off_policy", "q_learning"]


def test_exploring_starts_with_focus_find_the_optimal_blackjack_policy():
    result = mcdist.control(
        envs.blackjack(), method="exploring_starts", focus=True, episodes=2e7, out="out", report=False
    )
    sticks = pl.from_arrow(result.policy).filter(action="stick").group_by("usable_ace", "dealer").agg(pl.min("sum"))
    expected = [17, 13, 13, 12, 12, 12, 17, 17, 17, 17, 19, 18, 18, 18, 18, 18, 18, 18, 19, 19]
    assert sticks.sort("usable_ace", "dealer")["sum"].to_list() == expected
    assert result.suboptimal_states == 0 and result.exact == pytest.approx(result.optimal)
    assert near(result.estimates["weighted"], result.exact)
    assert mcdist.solve(envs.blackjack(), target="out/policy.csv").exact == pytest.approx(result.exact)


def test_the_sequential_algorithm():
    result = mcdist.control(envs.blackjack(), method="exploring_starts", round_size=1, episodes=1e6)
    assert result.rounds == 1e6 and result.suboptimal_states <= 6


@pytest.mark.parametrize(("method", "every"), [("epsilon_soft", False), ("off_policy", True), ("q_learning", False)])
def test_the_compiled_loop_equals_rounds_from_python(method, every, monkeypatch):
    settings = {"method": method, "round_size": 3, "episodes": 1000, "visits": "every" if every else "first"}
    compiled = answer(mcdist.control(envs.gym("FrozenLake-v1"), **settings))
    monkeypatch.setattr(learner, "SMALL_ROUND", 0)
    assert answer(mcdist.control(envs.gym("FrozenLake-v1"), **settings)) == compiled


@pytest.mark.parametrize("step_size", [None, 0.1])
def test_one_episode_a_round_is_the_books_update(step_size):
    result = mcdist.control(envs.blackjack(), round_size=1, episodes=300, step_size=step_size, save="saved")
    q, count = {}, {}
    for episode in pl.from_arrow(saved_rows("saved")).partition_by("episode"):
        for cell in episode.select("sum", "dealer", "usable_ace", "action").rows():
            count[cell] = count.get(cell, 0) + 1
            q[cell] = q.get(cell, 0) + (step_size or 1 / count[cell]) * (episode["reward"].sum() - q.get(cell, 0))
    rows = (
        pl.from_arrow(result.values)
        .filter(pl.col("count") > 0)
        .select("sum", "dealer", "usable_ace", "action", "value")
        .rows()
    )
    assert {row[:4]: row[4] for row in rows} == pytest.approx(q)


def test_epsilon_soft_approaches_the_best_soft_policy():
    model, best = envs.blackjack(), "optimal"
    for _ in range(6):  # policy iteration among soft policies
        q = pl.from_arrow(mcdist.solve(model, target=best, target_epsilon=0.3, values="actions").values)[
            "value"
        ].to_numpy()
        best = np.eye(2)[q.reshape(-1, 2).argmax(axis=1)]
    result = mcdist.control(model, epsilon=0.3, episodes=1e8)
    learned, counts = (np.asarray(result.values[name]) for name in ("value", "count"))
    assert np.abs((learned - q) * np.sqrt(counts)).max() < 4.5  # a return's deviation is at most 1
    soft = [mcdist.solve(model, target=policy, target_epsilon=0.3).exact for policy in (result.policy, best)]
    assert soft[0] == pytest.approx(soft[1], abs=2e-4)


@pytest.mark.parametrize(
    ("env", "method", "episodes", "least"),
    [
        ("blackjack", "off_policy", 3e7, -0.0468),
        ("blackjack", "glie", 2e6, -0.09),
        ("FrozenLake-v1", "epsilon_soft", 1e6, 0.70),
        ("CliffWalking-v1", "epsilon_soft", 1e6, -17),
        ("CliffWalking-v1", "off_policy", 1e6, -13),
        ("Taxi-v4", "epsilon_soft", 1e7, 7),
        ("Taxi-v4", "q_learning", 1e5, 7.9),
        ("Taxi-v4", "exploring_starts", 1e6, 7),
    ],
)
def test_defaults_learn(env, method, episodes, least):
    assert (
        mcdist.control(
            envs.blackjack() if env == "blackjack" else envs.gym(env), method=method, episodes=episodes
        ).exact
        >= least
    )


@pytest.mark.parametrize("method", METHODS)
def test_workers_change_nothing(method):
    runs = [
        mcdist.control(envs.gym("FrozenLake-v1"), method=method, episodes=2e4, shard_size=300, workers=n)
        for n in (1, 3)
    ]
    assert answer(runs[0]) == answer(runs[1])


def test_a_policy_that_never_ends_is_no_number():
    result = mcdist.control(envs.gym("CliffWalking-v1"), episodes=100)
    assert result.never_ends and result.exact is None and result.estimates["weighted"].value is None
    assert "never ends" in repr(result)


def test_without_a_table_the_policy_has_a_row_for_unseen_states():
    result = mcdist.control(envs.blackjack_cards(), episodes=300, out="out", report=False)
    assert result.policy["sum"][-1].as_py() == "*" and result.curves["sampled_return"].null_count == 0
    assert near(result.estimates["weighted"], mcdist.solve(envs.blackjack(), target="out/policy.csv").exact)


def test_gymnasiums_blackjack_is_scored_on_a_table():
    result = mcdist.control(envs.gym("Blackjack-v1"), baseline="q_learning", episodes=10_000)
    assert result.optimal == pytest.approx(-0.043113, abs=1e-6) and result.baseline["exact"] > -0.15
    assert near(
        mcdist.evaluate(envs.gym("Blackjack-v1"), target=result.policy, episodes=30_000).estimates["weighted"],
        result.exact,
    )


def test_states_met_in_a_round_keep_their_numbers_across_its_shards():
    whole, split = (mcdist.control(envs.gym("Blackjack-v1"), episodes=100, shard_size=n).values for n in (100, 7))
    assert whole["state"] == split["state"] and whole["value"].to_pylist() == pytest.approx(split["value"].to_pylist())


def test_off_policy_control_learns_from_a_log():
    mcdist.evaluate(envs.blackjack(), target="uniform", episodes=1e6, save="saved")
    result = mcdist.control("saved", method="off_policy")
    assert result.exact > -0.05 and near(result.estimates["weighted"], result.exact)
    small = mcdist.control(DATA / "clinic.csv", method="off_policy")
    assert small.policy.to_pylist()[0] == {"state": "mild", "action": "treat", "probability": 1}
    assert small.estimates["weighted"].value is None
    with refused("method=off_policy"):
        mcdist.control("saved")
