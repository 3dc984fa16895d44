"""A log that `save` kept gives the answers and the refusals of the log itself, and a sweep reads its log once."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import answer, refused, saved_rows, values_of
from hypothesis import given, settings
from hypothesis import strategies as st
from test_log_parts import TARGET, cut_small, random_log
from test_released import differences
from test_resume import stop_after

import mcdist
from mcdist import envs
from mcdist.cli import main
from mcdist.ingest import read


def ward_log(seed=0, episodes=120):
    """Shuffled, under headers of its own, with a column of each further kind."""
    log = random_log(seed, episodes, ids="p{}".format, shuffled=True)
    number, rng = log.episode.str[1:].astype(int), np.random.default_rng(seed)
    further = {
        "user": "u" + (number % 40).astype(str),
        "n": number % 3,
        "ward": np.where(number % 2, "east", "west"),
        "age": number % 50,
        "blood": list(rng.normal(size=(len(log), 2))),
        "advice": rng.integers(3, size=len(log)),
        "after": log.state.where(rng.random(len(log)) < 0.5),
        **{f"p_{action}": share for action, share in enumerate((0.2, 0.3, 0.5))},
    }
    return log.assign(**further).rename(columns={"episode": "patient", "state": "stage", "action": "care"})


OWN = {"episode": "patient", "state": "stage", "action": "care"}
OLDER = mcdist.batched(lambda x: 1 * (x[:, 0] + x[:, 1] + x[:, 3] > 20))
RUNS = {
    "target_prob": {"return_range": [-99, 99]},
    "a table": {"target": TARGET, "values": "actions", "gamma": 0.9, "save_format": "parquet"},
    "clusters": {"columns": {"cluster": "user"}, "targets": ["uniform", "action:advice", "probs:p_"], "by": ["ward"]},
    "counts": {"columns": {"count": "n"}, "target": TARGET, "behavior": "estimate"},
    "features": {"features": ["age", "blood", "step"], "target": OLDER, "by": ["age"]},
    "a joint state": {"columns": {"state": ["ward", "step"], "step": "step"}, "target": "uniform", "values": "states"},
    "a model": {"columns": {"next_state": "after"}, "target": TARGET, "estimators": ["model_based"], "gamma": 0.9},
}


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_log_gives_the_answers_of_the_log(name):
    run = {**RUNS[name], "columns": OWN | RUNS[name].get("columns", {})}
    saving = mcdist.evaluate(ward_log(), **run, save="saved")
    run.pop("save_format", None)
    expected = answer(mcdist.evaluate(ward_log(), **run))
    assert differences(expected, answer(saving)) == []
    again = mcdist.evaluate("saved", **run)
    del run["columns"]  # which the saved log knows itself
    for found in (answer(again), answer(mcdist.evaluate("saved", **run))):
        found["notes"] = [note for note in found["notes"] if "as the episodes were saved" not in note]
        assert differences(expected, found) == []


@settings(max_examples=8)
@given(st.integers(0, 99), st.booleans())
def test_the_saved_rows_are_the_logs_in_order(seed, shuffled):
    log = random_log(seed, 12, shuffled=shuffled)
    with pytest.MonkeyPatch.context() as patch:
        cut_small(patch)
        mcdist.evaluate(log, save="saved", overwrite=True)
    expected = log.sort_values(["episode", "step"]).assign(episode=lambda rows: rows.episode + 3)
    assert saved_rows("saved").select(list(log)).to_pydict() == expected.to_dict("list")


def test_later_runs_may_ask_other_things():
    log = ward_log()
    mcdist.evaluate(log, columns=OWN | {"cluster": "user"}, save="saved")
    policy = pd.DataFrame({"stage": ["s0", "*"], "care": [1, 2]})  # under the log's own headers
    for columns in ({}, {"cluster": None}):
        expected = mcdist.evaluate(log, columns=OWN | {"cluster": "user"} | columns, target=policy, gamma=0.5)
        found = mcdist.evaluate("saved", columns=columns, target=policy, gamma=0.5, save="again", overwrite=True)
        assert (found.clusters, values_of(found)) == (expected.clusters, pytest.approx(values_of(expected)))
    assert values_of(mcdist.evaluate("again", target=policy)) == pytest.approx(values_of(expected))
    learned = mcdist.control("saved", method="off_policy")
    assert learned.policy == mcdist.control(log, columns=OWN | {"cluster": "user"}, method="off_policy").policy
    with refused("has no column age"):
        mcdist.evaluate("saved", by=["age"])


def test_a_saved_log_promises_no_more_than_the_log():
    log, run = ward_log(), {"columns": OWN, "return_range": [-99, 99]}
    fitted = mcdist.evaluate(log, **run, behavior_estimated=True, save="fitted")
    assert fitted.guaranteed is None and mcdist.evaluate("fitted", **run).guaranteed is None
    mcdist.evaluate(log.drop(columns="target_prob"), **run, by=["care"], save="by_action")
    for header in ("care", "action"):
        with refused(f"by lists {header}, which was not known"):
            mcdist.evaluate("by_action", target="uniform", by=[header])
    mcdist.evaluate(log, columns=OWN | {"count": "n"}, save="counted")
    with refused("Under columns.count they mislead"):
        mcdist.evaluate("counted", episodes=5)
    mcdist.evaluate({"returns": [1.0, 2.0]}, save="returns")
    assert mcdist.evaluate("returns").value == 1.5
    with refused("cannot be discounted"):
        mcdist.evaluate("returns", gamma=0.9)


def test_an_order_that_only_later_runs_need_is_checked():
    log = {"episode": [0, 0], "action": [0, 1], "reward": [1, 2], "created_at": ["2024-01-02", "2024-01-01"]}
    assert mcdist.evaluate(log).value == 3
    with refused("goes back here"):
        mcdist.evaluate(log, save="saved")


@pytest.mark.parametrize("width", [1, 2])
def test_continuous_actions_and_their_densities_are_kept(width):
    rng = np.random.default_rng(0)
    dose = rng.normal(size=(200, width))
    densities = {name: rng.uniform(1, 3, 200) for name in ("behavior_prob", "target_prob")}
    log = {"episode": np.arange(200) // 2, "action": dose, "reward": dose[:, 0], **densities}
    expected = values_of(mcdist.evaluate(log, save="saved"))
    assert values_of(mcdist.evaluate("saved")) == pytest.approx(expected)
    assert np.ravel(saved_rows("saved")["action"].to_pylist()).tolist() == dose.ravel().tolist()


@pytest.mark.parametrize("states", [["1", "2"], [1, 2], [0.5, 2.0], [[1, 0], [0, 1]], [True, False]])
def test_a_function_gets_the_same_states_again(states):
    log, seen = pd.DataFrame({"episode": 0, "state": states, "action": 0, "reward": 1, "behavior_prob": 1}), [{}, {}]
    mcdist.evaluate(log, target=lambda state: seen[0].setdefault(repr(state), 0), save="saved")
    mcdist.evaluate("saved", target=lambda state: seen[1].setdefault(repr(state), 0))
    assert seen[0] == seen[1] and len(seen[0]) == 2


def test_a_log_of_an_envs_states_keeps_its_policies():
    log = mcdist.rollouts(envs.blackjack(), behavior="uniform", episodes=300).read_all()
    expected = values_of(mcdist.evaluate(log, target="stick_20", save="saved"))
    assert values_of(mcdist.evaluate("saved", target="stick_20")) == pytest.approx(expected)


def test_saving_resumes_and_keeps_out_of_its_own_log():
    Path("log").mkdir()
    random_log(0).to_csv("log/rows.csv", index=False)
    run = {"shard_size": 7, "report": False}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        mcdist.evaluate("log", **run, out="out", save="saved")
    assert mcdist.evaluate("log", **run, out="out", save="saved").executor["resumed"] == 2
    mcdist.evaluate("log", **run, save="whole")
    assert saved_rows("saved") == saved_rows("whole")
    random_log(1).to_csv("log/rows.csv", index=False)
    with refused("another run"):
        mcdist.evaluate("log", **run, save="whole")
    for data, save in (("log", "log/saved"), ("saved", "saved")):
        with refused("must lie outside the data"):
            mcdist.evaluate(data, save=save, overwrite=True)
    with refused("only in task=evaluate"):
        mcdist.control("log", save="learned")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("swept", "reads"),
    [
        ("target=uniform,a.csv,b.csv gamma=1,0.9", 1),
        ("blend=[0.5],[1] target=a.csv estimators=[weighted],[per_decision] values=start,states", 1),
        ("gamma=0.9,1,0.8 confidence=0.9,0.99", 2),  # rows, and sums
        ("target=a.csv,new_action.csv estimators=[model_based] gamma=0.9", 2),
    ],
)
def test_a_sweep_reads_its_log_once(swept, reads, monkeypatch):
    random_log(0, shuffled=True).to_csv("log.csv", index=False)
    for name, action in (("a", 0), ("b", 1), ("new_action", 7)):
        Path(f"{name}.csv").write_text(f"state,action\ns0,{action}\n*,2\n")
    done, finish = [], read.refuse_unnamed_limit
    monkeypatch.setattr(read, "refuse_unnamed_limit", lambda *log: done.append(finish(*log)))
    words = ["-m", "data=log.csv", *swept.split(), "report=false"]
    assert main.run([*words, "out=shared"]) == 0 and len(done) == reads
    monkeypatch.setattr(read.reuse, "KEPT_LOGS", 0)
    assert main.run([*words, "out=apart"]) == 0 and len(done) > reads
    for job in Path("apart").glob("[0-9]*"):
        assert answer(Path("shared", job.name)) == answer(job)
    assert main.run([*words, "out=shared"]) == 0  # so sharing changed no run's checksum of its inputs


def test_metrics_of_a_log_and_of_its_saved_form():
    log = random_log(0, shuffled=True).assign(cost=lambda rows: (rows.step + 1.0).where(rows.step != 1))
    metrics = {"cost": "cost", "last": "last:cost", "a step": "reward/length"}
    by_episode = log.sort_values("step").groupby("episode")
    expected = [by_episode.cost.sum().mean(), by_episode.cost.last().mean(), log.reward.mean()]
    for data, save in ((log.drop(columns="target_prob"), "saved"), ("saved", None)):
        result = mcdist.evaluate(data, metrics=metrics, save=save)
        assert [result.metrics[name].value for name in metrics] == pytest.approx(expected)
    with refused("row 1, column state: 's.' is not a finite number"):
        mcdist.evaluate(log, metrics=["state"])
