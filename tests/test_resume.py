"""Stopping inside one process, at every kind of point. test_faults.py stops real ones."""

import contextlib
import errno
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ALL, DATA, MAIN, answer, refused, saved_rows

import mcdist
from mcdist import envs
from mcdist.io.locations import Location
from mcdist.run import progress, session
from mcdist.store.folder import locked


def stop_after(patch, merges):
    """Checkpoint after every merge, and stop after this many."""
    add, seen = progress.Progress.add, []

    def counting(self, episodes):
        add(self, episodes)
        seen.extend([episodes] * bool(episodes))
        if len(seen) == merges:
            raise KeyboardInterrupt

    patch.setattr(session, "CHECKPOINT_SECONDS", 0)
    patch.setattr(progress.Progress, "add", counting)


RUNS = {
    "evaluate": (mcdist.evaluate, envs.blackjack, {**MAIN, "estimators": ALL, "episodes": 5000, "shard_size": 300}),
    "tables": (
        mcdist.evaluate,
        envs.blackjack,
        {"values": "states", "checkpoints": [400], "episodes": 5000, "shard_size": 300},
    ),
    "precision": (mcdist.evaluate, envs.blackjack, {"precision": 0.04, "shard_size": 300}),
    "gymnasium": (
        mcdist.evaluate,
        lambda: envs.gym("Blackjack-v1"),
        {"values": "actions", "estimators": ["doubly_robust"], "episodes": 600, "shard_size": 40},
    ),
    "study": (mcdist.study, envs.blackjack, {**MAIN, "runs": 7, "episodes": 700, "shard_size": 300}),
    "control": (
        mcdist.control,
        lambda: envs.gym("FrozenLake-v1"),
        {"method": "off_policy", "episodes": 900, "shard_size": 30},
    ),
    "focus": (
        mcdist.control,
        envs.blackjack,
        {"method": "exploring_starts", "focus": True, "episodes": 2000, "round_size": 50},
    ),
    "gymnasium control": (
        mcdist.control,
        lambda: envs.gym("Blackjack-v1"),
        {"baseline": "q_learning", "episodes": 300, "shard_size": 40},
    ),
}


@pytest.mark.parametrize("saving", [False, True])
@pytest.mark.parametrize("name", RUNS)
def test_a_run_continues_to_the_same_bits(name, saving):
    task, env, settings = RUNS[name]
    expected = answer(task(env(), **settings, save="whole" if saving else None))
    settings = {**settings, "out": "out", "report": False, "save": "saved" if saving else None}
    for merges in (2, 3, 4):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            stop_after(patch, merges)
            task(env(), **settings, workers=merges)
    result = task(env(), **settings)
    assert answer(result) == answer("out") == expected
    assert result.executor["resumed"] == 9 or (name, saving) == ("focus", False)
    assert not saving or saved_rows("saved") == saved_rows("whole")


def run(**more):
    return mcdist.evaluate(
        envs.blackjack(), **{"episodes": 5000, "shard_size": 300, "out": "out", "report": False, **more}
    )


def test_a_finished_run_is_returned_and_another_refused():
    first = run(values="states")
    again = run(values="states", workers=1, report=True)
    assert again.seconds == first.seconds and again.values == first.values and Path("out/report.html").exists()
    with refused("holds another run: seed was 0"):
        run(values="states", seed=1)
    Path("out/mine.txt").write_text("mine")
    run(seed=1, overwrite=True)
    assert sorted(path.name for path in Path("out").iterdir()) == [
        ".mcdist",
        "curves.parquet",
        "mine.txt",
        "result.json",
    ]


def test_a_users_file_is_never_replaced():
    Path("out").mkdir()
    Path("out/policy.csv").write_text("mine")
    with refused("policy.csv, which mcdist did not write"):
        mcdist.solve(envs.blackjack(), out="out", overwrite=True)
    assert Path("out/policy.csv").read_text() == "mine"


def test_changed_inputs_are_refused():
    text = (DATA / "clinic.csv").read_text()
    Path("log.csv").write_text(text)
    mcdist.evaluate("log.csv", out="out", report=False)
    Path("log.csv").write_text(text.replace("1.25", "1.5"))
    with refused("input files or code have changed"):
        mcdist.evaluate("log.csv", out="out", report=False)


def test_a_checkpoint_of_another_stream_is_refused(monkeypatch):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 3)
        run()
    monkeypatch.setattr("mcdist.problems.source.Source.stream", "another")
    with refused("random stream"):
        run()


def test_two_runs_cannot_share_a_folder():
    with locked(Location.of("out/.mcdist")), refused("Another run is using out"):
        run()


def test_a_full_disk_loses_only_the_shard_being_written(monkeypatch):
    from mcdist.store.shards import ShardWriter

    expected, add = answer(run(out=None)), ShardWriter.add

    def failing(self, block, states):
        add(self, block, states)
        if block.first == 3000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(ShardWriter, "add", failing)
        run(save="saved")
    assert not json.loads(Path("saved/_manifest.json").read_text())["complete"]
    result = run(save="saved")
    assert answer(result) == expected and result.executor["resumed"] == 10


@pytest.mark.parametrize("merges", [3, None])
@pytest.mark.parametrize(
    ("setting", "table", "column"),
    [({"per_episode": True}, "per_episode", "id"), ({"by": ["site"]}, "segments", "site")],
)
def test_running_again_gives_the_names_that_the_log_has_now(setting, table, column, merges, monkeypatch):
    def evaluate(names):
        log = {"episode": names, "site": names, "action": [0] * 60, "reward": list(range(60))}
        return mcdist.evaluate(log, **setting, shard_size=10, executor="local", report=False, out="out")

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        stop_after(patch, merges)
        evaluate(list(range(60)))
    assert Path("out/result.json").exists() == (merges is None)
    names = [f"name {number:02}" for number in range(60)]
    assert evaluate(names).tables[table][column].unique().to_pylist() == names


def log_of_users(users):
    """Forty groups of episodes, each with a mean of its own."""
    rng = np.random.default_rng(0)
    reward = rng.normal(size=40).repeat(100) + 0.1 * rng.normal(size=4000)
    log = {"episode": np.arange(4000), "action": np.zeros(4000, int), "reward": reward}
    return log if users is None else log | {"user_id": users}


def evaluate_users(users, **settings):
    return mcdist.evaluate(log_of_users(users), shard_size=500, executor="local", report=False, **settings)


@pytest.mark.parametrize("merges", [3, None])
@pytest.mark.parametrize("before", [None, np.arange(4000)])
def test_a_log_whose_users_have_changed_is_another_run(before, merges, monkeypatch):
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        stop_after(patch, merges)
        evaluate_users(before, out="out")
    with refused("input files or code have changed"):
        evaluate_users(np.arange(4000) // 100, out="out")
    assert answer(evaluate_users(before, out="out")) == answer(evaluate_users(before))


def test_a_finished_run_from_before_users_were_tested_is_tested_now():
    evaluate_users(np.arange(4000), out="out")
    record = json.loads((file := Path("out/.mcdist/run.json")).read_text())
    del record["identity"]["users"], record["result"]["users"]
    file.write_text(json.dumps(record))
    with refused("user_id recurs"):
        evaluate_users(np.arange(4000) // 100, out="out")
