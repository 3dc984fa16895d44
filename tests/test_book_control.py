"""The book's settings give the book's algorithm, and a result says when planning chose its policy."""

import collections
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import DATA, answer, refused, saved_rows
from test_control import WALLS, Corridor, machine, maze
from test_resume import stop_after

import mcdist
from mcdist import envs
from mcdist.cli import main

BOOK = {"visits": "first", "round_size": 1}
EARLIER = DATA / "before_lookahead"


def naive_control(episodes, gamma=1.0, visits="first", step_size=None):
    """Q by state and action, and for each step whether its action was untried, or else a best one, at that time."""
    q, count, was_best = collections.defaultdict(dict), collections.Counter(), []
    for steps in episodes:
        pairs, gain = [(state, action) for state, action, _ in steps], 0.0
        was_best.append([a not in q[s] or q[s][a] >= max(q[s].values()) - 1e-9 for s, a in pairs])
        for t, (state, action, reward) in reversed(list(enumerate(steps))):
            gain = reward + gamma * gain
            if visits == "every" or (state, action) not in pairs[:t]:
                count[state, action] += 1
                old = q[state].get(action, 0.0)
                q[state][action] = old + (step_size or 1 / count[state, action]) * (gain - old)
    return {(state, action): value for state in q for action, value in q[state].items()}, was_best


def saved_episodes():
    steps = pl.from_arrow(saved_rows("saved")).with_columns(pl.col("state", "action").cast(pl.String))
    return [episode.select("state", "action", "reward").rows() for episode in steps.partition_by("episode")]


def learned(result):
    values = pl.from_arrow(result.values).filter(pl.col("count") > 0)
    return values.with_columns(pl.col("state", "action").cast(pl.String))


def not_best_by_q(result):
    best = pl.col("value").max().over("state")
    return len(learned(result).filter(pl.col("greedy") & (pl.col("value") < best)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (lambda: envs.gym("FrozenLake-v1"), {}),
        (lambda: machine(12, rent=0), {"gamma": 0.9}),
        (lambda: machine(12, rent=0), {"visits": "every"}),
        (lambda: machine(12, rent=0), {"step_size": 0.1}),
        (lambda: machine(12, rent=0), {"method": "glie"}),
        (lambda: machine(12, rent=0), {"method": "exploring_starts"}),
        (lambda: envs.gym(Corridor()), {"gamma": 0.9, "max_steps": 20}),
    ],
)
def test_the_books_settings_are_the_naive_algorithm_where_states_recur(env, settings):
    result = mcdist.control(env(), **BOOK | settings, episodes=150, save="saved")
    updates = {name: value for name, value in settings.items() if name in ("gamma", "visits", "step_size")}
    q, _ = naive_control(saved_episodes(), **updates)
    assert {row[:2]: row[2] for row in learned(result).select("state", "action", "value").rows()} == pytest.approx(q)
    assert (result.lookahead, result.planned_states, not_best_by_q(result)) == (False, 0, 0)
    assert "lookahead" not in repr(result)
    unsaved = mcdist.control(env(), **BOOK | settings, episodes=150)  # which on a table is one compiled loop
    assert learned(unsaved)["value"].to_list() == pytest.approx(learned(result)["value"].to_list())


def test_the_books_exploring_starts_are_greedy_after_the_first_step():
    mcdist.control(machine(12, rent=0), method="exploring_starts", **BOOK, episodes=150, save="saved")
    assert all(all(steps[1:]) for steps in naive_control(saved_episodes())[1])


def test_the_books_soft_policy_explores_by_epsilon():
    mcdist.control(machine(12, rent=0), epsilon=0.3, **BOOK, episodes=300, save="saved")
    was_best = np.concatenate(naive_control(saved_episodes())[1][100:])
    assert was_best.mean() == pytest.approx(0.8, abs=4 * np.sqrt(0.16 / len(was_best)))


def test_the_result_says_when_planning_chose_the_policy():
    taxi = envs.gym("Taxi-v4")
    planned, by_q = (mcdist.control(taxi, episodes=3000, lookahead=lookahead) for lookahead in (None, False))
    assert planned.lookahead and planned.planned_states >= not_best_by_q(planned) > 0
    assert f"In {planned.planned_states} states" in planned.verdict and "greedy policy" not in repr(planned)
    assert not_best_by_q(by_q) == by_q.planned_states == 0 and "lookahead" not in repr(by_q)
    assert (planned.settings["lookahead"], by_q.settings["lookahead"]) == (True, False)


def test_methods_are_compared_without_the_planner_unless_it_is_asked_for():
    settings = {"baseline": "q_learning", "episodes": 2000}
    plain, planned = (mcdist.control(maze(WALLS), **settings, lookahead=lookahead) for lookahead in (None, True))
    alone = mcdist.control(maze(WALLS), method="q_learning", episodes=2000, lookahead=False)
    assert [one.lookahead for one in (*plain.methods(), *planned.methods())] == [False, False, True, True]
    assert plain.baseline["steps"] == alone.steps != planned.baseline["steps"]


def test_safe_has_no_lookahead():
    with refused("lookahead does not apply"):
        mcdist.control(DATA / "clinic.csv", lookahead=True)


@pytest.mark.parametrize(("name", "words"), json.loads((EARLIER / "commands.json").read_text()).items())
def test_a_run_from_before_lookahead_goes_on_under_its_rules(name, words):
    words = [*words.split(), "out=out", "report=false"]
    shutil.copytree(EARLIER / name / "stopped", ".", dirs_exist_ok=True)
    assert main.run([*words, f"lookahead={name != 'default'}"]) == 1
    with pytest.MonkeyPatch.context() as patch:
        stop_after(patch, 1)
        assert main.run(words) == 130
    assert main.run(words) == 0
    resumed, whole = answer("out"), answer(EARLIER / name / "finished")
    assert mcdist.load("out").executor["resumed"] == 4 and len(resumed["notes"]) == (name != "default")
    assert (resumed["tables"], resumed["exact"]) == (whole["tables"], whole["exact"])
    shutil.rmtree("out")
    shutil.copytree(EARLIER / name / "finished", "out")
    stored = Path("out/result.json").read_text()
    assert main.run(words) == 0 and Path("out/result.json").read_text() == stored


@pytest.mark.parametrize("make", [envs.blackjack, envs.blackjack_cards])
def test_where_no_state_recurs_the_result_claims_no_lookahead(make):
    result = mcdist.control(make(), episodes=1000)
    assert result.settings["lookahead"] and not result.lookahead and "lookahead" not in repr(result)
