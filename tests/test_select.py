"""`select` as users call it. test_race.py holds its rule to the guarantee."""

import csv
import functools
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, answer, near, refused
from test_resume import stop_after

import mcdist
from mcdist import envs
from mcdist.cli import main
from mcdist.run import progress

SIZES = {"order": [2, 4, 6, 8, 10]}
PRICE = [1]


def day(state, order, rng):
    demand = rng.integers(0, 11)
    sold = min(order, demand)
    return state, 2.5 * sold - order, True, {"sold": sold, "demand": demand}


def buy(state, order):
    return order


def stall(**more):
    return mcdist.Simulator(reset=lambda rng: 0, step=day, **more)


def profit(order):
    return np.mean([2.5 * min(order, demand) - order for demand in range(11)])


def stick(state, at):
    return "stick" if state[0] >= at else "hit"


def push(observation, lean):
    return int(observation[2] + lean * observation[3] > 0)


@pytest.fixture(scope="module")
def cheapest():
    metrics = {"fill": "sold/demand"}
    return mcdist.select(stall(), target=buy, grid=SIZES, tolerance=0.05, metrics=metrics, subject_to={"fill": ">=90%"})


def test_the_winner_meets_its_constraint_and_is_judged_on_other_episodes(cheapest):
    assert (cheapest.best, cheapest.parameters, cheapest.decided) == ("order=8", {"order": 8}, True)
    assert cheapest.contenders == ["order=8"]
    assert near(cheapest.estimates["weighted"], profit(8)) and near(cheapest.metrics["fill"], 52 / 55)
    rows = {row["order"]: row for row in cheapest.ranking.to_pylist()}
    assert [rows[order]["status"] for order in SIZES["order"]] == [*["infeasible"] * 3, "best", "beaten"]
    raced = rows[8]["episodes"]
    whole = mcdist.evaluate(stall(), target=functools.partial(buy, order=8), episodes=raced + cheapest.fresh_episodes)
    both = raced * rows[8]["value"] + cheapest.fresh_episodes * cheapest.value
    assert both == pytest.approx(whole.episodes * whole.value, rel=1e-12)


def test_a_row_of_the_ranking_is_what_evaluate_gives_for_as_many_episodes(cheapest):
    row = cheapest.ranking.to_pylist()[1]
    settings = {"target_kwargs": {"order": row["order"]}, "episodes": row["episodes"], "metrics": "sold/demand"}
    alone = mcdist.evaluate(stall(), target=buy, **settings)
    expected = alone.value, alone.estimates["weighted"].stderr, alone.metrics["sold/demand"].value
    assert (row["value"], row["stderr"], row["fill"]) == pytest.approx(expected, rel=1e-12)
    assert sum(cheapest.ranking["episodes"].to_pylist()) == cheapest.episodes


def test_a_selection_is_shown_and_flattened(cheapest):
    assert "Choose order=8" in cheapest.verdict and "fill>=0.9" in cheapest.verdict and "infeasible" in str(cheapest)
    assert list(cheapest.to_pandas().columns) == ["target", "order", "episodes", "value", "stderr", "fill", "status"]
    flat = cheapest.to_dict()
    assert (flat["grid.order"], flat["decided"], flat["value"]) == (8, 1, cheapest.value)
    assert flat["fill"] == cheapest.metrics["fill"].value


@pytest.mark.parametrize("minimize", [False, True])
def test_on_a_table_the_winner_is_within_the_tolerance_of_the_exact_best(minimize):
    settings = {"grid": {"at": np.arange(13, 22)}, "tolerance": 0.003, "minimize": minimize}
    result = mcdist.select(envs.blackjack(), target=stick, **settings)
    exact = result.ranking["exact"].to_pylist()
    assert result.decided and abs(result.exact - (min if minimize else max)(exact)) <= 0.003
    assert result.guaranteed[0] < result.exact < result.guaranteed[1]
    episodes = result.ranking["episodes"].to_pylist()
    assert minimize or episodes[-1] * 10 < episodes[0]


def test_targets_on_a_gymnasium_env():
    agents = {"falls": functools.partial(push, lean=-1), "stands": functools.partial(push, lean=1), "random": "uniform"}
    result = mcdist.select(envs.gym("CartPole-v1"), targets=agents, max_steps=40, episodes=128)
    assert (result.best, result.decided, result.parameters, result.value) == ("stands", True, {}, 40)
    assert result.ranking["status"].to_pylist() == ["best", "beaten", "beaten"]


def test_a_class_is_built_for_each_point():
    class Sticking:
        def __init__(self, at):
            self.at = at

        def __call__(self, state):
            return stick(state, self.at)

    assert mcdist.select(envs.blackjack(), target=Sticking, grid={"at": [21, 16]}).parameters == {"at": 16}


def test_too_few_episodes_leave_contenders():
    result = mcdist.select(stall(compile=False), target=buy, grid={"order": [5, 6, 7, 90]}, episodes=100, tolerance=0)
    assert not result.decided and sorted(result.contenders) == ["order=5", "order=6", "order=7"]
    assert max(result.ranking["episodes"].to_pylist()) == 100 and "Raise episodes" in result.verdict


def test_no_candidate_meets_the_constraints():
    result = mcdist.select(stall(), target=buy, grid={"order": [2, 4]}, subject_to={"sold": [">=4", "<=5"]}, out="out")
    assert (result.best, result.value, result.interval, result.decided) == (None, None, None, True)
    assert "None of the 2 candidates meets" in str(mcdist.load("out")) and result.to_dict()["contenders"] == 0


def test_a_metric_that_never_varies_does_not_show_a_bound_of_0():
    bounds = {"min:sold": "<=0"}
    result = mcdist.select(stall(), target=buy, grid={"order": [0, 0.0]}, subject_to=bounds, episodes=5000)
    assert not (result.decided or result.shown_feasible)


def test_points_of_any_kind_are_ranked_and_drawn():
    def stake(state, status, value):
        return "hit" if status == "<b>$x$" and state[0] < (value or 0) else "stick"

    points = [{"status": "<b>$x$", "value": 16}, {"status": 7, "value": None}, {"status": "<b>$x$", "value": 20.5}]
    result = mcdist.select(envs.blackjack(), target=stake, grid=points, out="out")
    assert result.parameters == points[0] and result.ranking["grid_value"].to_pylist() == [16, None, 20.5]
    assert "<b>" not in Path("out/report.html").read_text() and Path("out/effort.png").exists()
    assert answer(mcdist.load("out")) == answer(result)


def priced(state, order):
    return order * PRICE[0] if order == 10 else order


RESUMED = {
    "a table": (envs.blackjack, {"target": stick, "grid": {"at": range(13, 19)}, "shard_size": 5000}),
    "a simulator": (stall, {"target": buy, "grid": SIZES, "subject_to": {"sold": ">=4"}, "shard_size": 3000}),
}


@pytest.mark.parametrize("name", RESUMED)
def test_a_race_continues_to_the_same_bits(name):
    env, settings = RESUMED[name]
    expected = answer(mcdist.select(env(), **settings, workers=1))
    settings = {**settings, "out": "out", "report": False}
    for merges in (2, 9, 5):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            stop_after(patch, merges)
            mcdist.select(env(), **settings, workers=3)
    result = mcdist.select(env(), **settings)
    assert answer(result) == answer("out") == expected and result.executor["resumed"] == 16


def test_a_race_does_not_continue_after_its_last_candidate_has_changed():
    settings = {"target": priced, "grid": SIZES, "shard_size": 2048, "out": "out"}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 12)
        mcdist.select(stall(), **settings)
    with pytest.MonkeyPatch.context() as patch, refused("cannot continue"):
        patch.setitem(globals(), "PRICE", [0.5])
        mcdist.select(stall(), **settings)


def test_a_sweep_of_races_from_the_command_line(capsys):
    words = "-m task=select target=test_select:stick grid.at=range(14,21,2) seed=0,1 out=out report=false"
    assert main.run([*words.split(), "subject_to.length=<=3"]) == 0
    rows = list(csv.DictReader(Path("out/summary.csv").read_text().splitlines()))
    assert [(row["best"], row["grid.at"]) for row in rows] == [("at=16", "16")] * 2
    assert mcdist.load("out/1").settings["grid"] == {"at": [14, 16, 18, 20]}


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({}, "needs candidates"),
        ({"targets": ["optimal"]}, "at least two"),
        ({"targets": ["optimal", "uniform"], "grid": {"at": [1, 2]}}, "one target"),
        ({"grid": {"at": [1, 2]}}, "function or a class"),
        ({"target": stick, "grid": {"at": 3}}, "must list its values"),
        ({"target": stick, "grid": [1, 2]}, "list of dicts"),
        ({"target": stick, "grid": {"at": [15, 15]}}, "at=15 twice"),
        ({"target": stick, "grid": {"at": range(10**12)}}, "100,000"),
        ({"target": stick, "grid": dict.fromkeys("abcdef", range(100))}, "1,000,000,000,000 candidates"),
        ({"target": stick, "grid": {"at": [15, 16]}, "target_kwargs": {"at": 3}}, "in both"),
        ({"target": stick, "grid": {"at": [15, "x"]}}, "With at=x"),
        ({"target": stick, "grid": {"at": [15, 16]}, "subject_to": {"length": 3}}, "must be a bound"),
        ({"target": stick, "grid": {"at": [15, 16]}, "subject_to": {"lenght": "<3"}}, "Did you mean length"),
        ({"target": stick, "grid": {"at": [15, 16]}, "episodes": 1}, "episodes=2"),
    ],
)
def test_mistakes_are_named(settings, pattern):
    with refused(pattern):
        mcdist.select(envs.blackjack(), **settings)


def test_data_and_a_false_range_are_refused():
    with refused("needs an env"):
        mcdist.select(DATA / "clinic.csv", targets=["uniform", DATA / "clinic_policy.csv"])
    with refused("outside return_range"):
        mcdist.select(stall(), target=buy, grid=SIZES, return_range=[0, 100])


def test_progress_is_of_each_round_and_reaches_its_end(monkeypatch):
    cover, shown = progress.Progress.cover, []

    def noting(self, begin, end, label=""):
        shown.append((self.done, begin, end, label))
        cover(self, begin, end, label)

    monkeypatch.setattr(progress.Progress, "cover", noting)
    result = mcdist.select(stall(), target=buy, grid=SIZES, tolerance=0.05)
    done, begins, ends, labels = zip(*shown[1:], strict=True)
    assert done == begins == (0, *ends[:-1]) and ends[-1] == result.episodes
    assert labels[0] == "Round 1, 5 of 5 candidates" and len(labels) == result.rounds


def test_a_winner_on_the_edge_of_the_grid_is_pointed_out():
    inside, edge = (
        mcdist.select(stall(), target=buy, grid={"order": orders}, tolerance=0.05)
        for orders in ([2, 6, 10], np.linspace(0.1, 0.4, 4))
    )
    assert not inside.notes and edge.notes == [
        "The winner has the grid's highest order, so a higher one may be better still."
    ]
    assert edge.ranking["target"].to_pylist() == ["order=0.4", "order=0.3", "order=0.2", "order=0.1"]
