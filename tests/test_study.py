import polars as pl
import pytest
from helpers import ALL, MAIN, answer, refused, saved_rows, values_of

import mcdist
from mcdist import envs
from mcdist.store import spool


def test_figure_5_3():
    result = mcdist.study(envs.blackjack(), **MAIN, runs=10_000, checkpoints=[1, 10, 100, 1000, 10_000])
    weighted = {1: 0.19233, 10: 0.51401, 100: 0.09004, 1000: 0.00948, 10_000: 0.00096}
    for row in result.curves.to_pylist():
        simulated = row["estimator"] == "weighted"
        expected = weighted[row["episodes"]] if simulated else 10.156213 / row["episodes"]
        assert abs(row["mse"] - expected) < 4 * row["mse_stderr"] + 0.01 * expected * simulated


def test_first_and_every_visit_on_the_self_loop():
    mse = {1: 42.67, 3: 26.1, 10: 12.38, 30: 5.07, 100: 1.65}
    result = mcdist.study(envs.self_loop(), visits="both", estimators=["ordinary"], runs=50_000, checkpoints=list(mse))
    for row in result.curves.to_pylist():
        n, every = row["episodes"], row["visits"] == "every"
        assert abs(row["bias"] + 9 / (n + 1) * every) < 4 * row["bias_stderr"]
        assert abs(row["mse"] - (mse[n] if every else 90 / n)) < 4 * row["mse_stderr"] + 0.01 * mse[n] * every


@pytest.mark.parametrize("more", [{"estimators": ALL}, {"step_size": 0.01}])
def test_the_first_run_is_evaluate(more):
    settings = {**MAIN, "gamma": 0.9, "seed": 3, **more}
    runs = pl.from_arrow(
        mcdist.study(envs.blackjack(), **settings, runs=3, checkpoints=[77, 20_000], shard_size=3001).runs
    )
    for n in (77, 20_000):
        estimates = mcdist.evaluate(envs.blackjack(), **settings, episodes=n).estimates
        rows = runs.filter(run=0, episodes=n).to_dicts()
        assert [row["value"] for row in rows] == pytest.approx([e.value for e in estimates.values()], abs=1e-12)
        assert [row["stderr"] for row in rows] == pytest.approx([e.stderr for e in estimates.values()], abs=1e-12)
    assert runs.filter(episodes=20_000, estimator="ordinary")["value"].n_unique() == 3


def test_workers_and_spooling_change_nothing(monkeypatch):
    settings = {**MAIN, "runs": 50, "episodes": 1000, "shard_size": 777}
    expected = answer(mcdist.study(envs.blackjack(), **settings, workers=1))
    monkeypatch.setattr(spool, "PART_ROWS", 100)
    assert answer(mcdist.study(envs.blackjack(), **settings, workers=3)) == expected
    mcdist.study(envs.blackjack(), **settings, out="out", report=False)
    assert answer("out") == expected


def test_a_simulator_is_judged_against_a_given_truth():
    settings = {"runs": 200, "checkpoints": [1000]}
    assert mcdist.study(envs.blackjack_cards(), **settings).curves["mse"].null_count == 2
    row = mcdist.study(envs.blackjack_cards(), **settings, truth=-0.353554).curves.to_pylist()[0]
    assert abs(row["bias"]) < 4 * row["bias_stderr"] and row["coverage"] > 0.89


def test_runs_of_a_gymnasium_env():
    settings = {
        "target": [0.6, 0.4],
        "behavior": "uniform",
        "estimators": ["weighted", "doubly_robust"],
        "episodes": 50,
    }
    result = mcdist.study(envs.gym("Blackjack-v1"), **settings, runs=3, checkpoints=[50])
    values = result.runs["value"].to_pylist()
    assert values[:2] == pytest.approx(list(values_of(mcdist.evaluate(envs.gym("Blackjack-v1"), **settings)).values()))
    assert len(set(values)) == 6 and "<img" in result._repr_html_()


def test_a_saved_study_says_which_run():
    mcdist.study(envs.blackjack(), runs=3, episodes=5, save="saved")
    assert pl.from_arrow(saved_rows("saved")).filter(step=0)["run"].to_list() == [0] * 5 + [1] * 5 + [2] * 5


def test_limits():
    with refused("limited to"):
        mcdist.study(envs.blackjack(), runs=1e9, episodes=1e9)
