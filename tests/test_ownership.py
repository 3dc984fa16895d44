"""mcdist replaces only what it wrote, and only once the replacement is whole."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import answer, refused, saved_rows
from test_resume import stop_after

import mcdist
from mcdist import envs
from mcdist.cli import main


def evaluate(**more):
    usual = {"episodes": 2000, "shard_size": 300, "out": "out", "report": False}
    return mcdist.evaluate(envs.blackjack(), **usual | more)


def solve(**more):
    return mcdist.solve(envs.blackjack(), **{"out": "out", "report": False} | more)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def interrupted(**settings):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 3)
        evaluate(**settings)


def as_released():
    """Rewrite the folder's record as version 0.1 kept it."""
    file = Path("out/.mcdist/run.json")
    names = ["result.json", "report.html", "comparison.png", "convergence.png", "values.png", "policy.csv"]
    names += ["curves.parquet", "values.parquet", "snapshots.parquet"]
    file.write_text(json.dumps({"format": 1, "identity": json.loads(file.read_text())["identity"], "files": names}))
    if (page := Path("out/report.html")).exists():  # which ended in its table of settings
        page.write_text(page.read_text().replace("</div>\n</html>", "</table>\n</html>"))


@pytest.mark.parametrize("released", [False, True])
def test_a_users_files_under_our_names_outlive_an_overwrite(released):
    evaluate()
    if released:
        as_released()
    theirs = ["report.html", "values.png", "snapshots.parquet", "policy.csv", ".partial-notes", ".mcdist/notes.txt"]
    for name in theirs:
        Path("out", name).write_text("mine")
    assert evaluate(seed=1, overwrite=True).settings["seed"] == 1
    with refused("report.html, values.png, which mcdist did not write"):
        evaluate(seed=2, overwrite=True, report=True)
    assert [Path("out", name).read_text() for name in theirs] == ["mine"] * len(theirs)


@pytest.mark.parametrize("released", [False, True])
def test_an_edited_file_is_the_users(released):
    solve()
    if released:
        as_released()
    policy = Path("out/policy.csv")
    policy.write_text(edited := policy.read_text().replace("hit", "stick", 1))
    os.utime(policy, (later := policy.stat().st_mtime + 1, later))
    with refused("policy.csv.*has changed since"):
        solve(gamma=0.9, overwrite=True)
    evaluate(overwrite=True)
    assert policy.read_text() == edited and not Path("out/values.parquet").exists()


def test_a_released_folder_opens_resumes_and_is_overwritten():
    interrupted()
    as_released()
    first = evaluate(report=True)
    assert first.executor["resumed"] == 3
    as_released()
    assert evaluate().seconds == first.seconds and evaluate().curves == first.curves
    solve(overwrite=True)
    assert sorted(contents("out")) == ["policy.csv", "result.json", "values.parquet"]


def test_drawing_a_finished_run_spares_a_users_picture():
    evaluate()
    Path("out/convergence.png").write_text("mine")
    evaluate(report=True)
    assert Path("out/convergence.png").read_text() == "mine" and Path("out/report.html").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "out/policy.csv"},
        {"target": Path("link.csv")},
        {"behavior": "out/../out/policy.csv", "behavior_epsilon": 0.5},
        {"targets": {"best": "out/policy.csv", "even": "uniform"}},
    ],
)
def test_a_run_keeps_its_input(settings):
    solve()
    Path("link.csv").symlink_to("out/policy.csv")
    before = contents("out")
    with refused("This run reads policy.csv"):
        solve(target="link.csv", overwrite=True)
    assert contents("out") == before
    evaluate(**settings, overwrite=True)
    assert contents("out")["policy.csv"] == before["policy.csv"]


def test_a_result_and_its_episodes_stay_until_the_new_ones_are_whole():
    first = evaluate(save="saved")
    before = contents("out"), contents("saved")
    interrupted(save="saved", seed=1, episodes=1500, overwrite=True)
    assert (contents("out"), contents("saved")) == before
    assert evaluate(save="saved").seconds == first.seconds and mcdist.evaluate("saved").episodes == 2000
    second = evaluate(save="saved", seed=1, episodes=1500, overwrite=True)
    assert second.executor["resumed"] == 3
    assert answer("out") == answer(evaluate(save="whole", seed=1, episodes=1500, out=None))
    assert saved_rows("saved") == saved_rows("whole")
    assert {path.name for path in Path("saved").iterdir()} == {path.name for path in Path("whole").iterdir()}


@pytest.mark.parametrize("name", ["episodes-000000000000000.arrow", "episodes-000000000000000.parquet", "_problem.npz"])
def test_a_users_file_among_episodes_is_kept(name):
    evaluate(save="saved", out=None)
    Path("saved", name).write_text("mine")
    before = contents("saved")
    with refused(f"{name}, which mcdist did not write"):
        evaluate(save="saved", out=None, seed=1, overwrite=True)
    assert contents("saved") == before


@pytest.mark.parametrize("again", [{}, {"seed": 1, "overwrite": True}, {"out": None}])
@pytest.mark.parametrize("place", ["saved", "saved/.mcdist-new"])
@pytest.mark.parametrize("name", ["episodes-000000000001500.arrow", "_problem.npz"])
def test_another_runs_file_among_unfinished_episodes_is_kept(name, place, again):
    evaluate(save="good", out=None, seed=5, target="uniform")
    if place != "saved":
        evaluate(save="saved", out=None, seed=9)
    interrupted(save="saved", overwrite=True)
    theirs = Path("good", name).replace(Path(place, name)).read_bytes()
    with refused(f"{name}, which mcdist did not write|holds the episodes of another run"):
        evaluate(save="saved", **{"overwrite": place != "saved"} | again)
    assert Path(place, name).read_bytes() == theirs


def test_unfinished_episodes_are_replaced_and_leave_nothing_behind():
    interrupted(save="saved")
    evaluate(save="saved", seed=1, episodes=100, overwrite=True)
    evaluate(save="whole", seed=1, episodes=100, out=None)
    assert {path.name for path in Path("saved").iterdir()} == {path.name for path in Path("whole").iterdir()}


@pytest.mark.parametrize("again", [{}, {"seed": 1, "overwrite": True}])
def test_what_an_earlier_versions_unfinished_run_did_not_list_is_set_aside(again):
    evaluate(save="good", out=None, seed=5)
    evaluate(save="same", out=None)
    interrupted(save="saved")
    manifest = Path("saved/_manifest.json")
    manifest.write_text(json.dumps({k: v for k, v in json.loads(manifest.read_text()).items() if k != "receipts"}))
    for receipt in Path("saved").glob(".mcdist-wrote-*"):
        receipt.unlink()
    ahead, theirs = "episodes-000000000001200.arrow", "episodes-000000000001500.arrow"
    Path("same", ahead).replace(Path("saved", ahead))
    content = Path("good", theirs).replace(Path("saved", theirs)).read_bytes()
    result = evaluate(save="saved", **again)
    aside = [path.read_bytes() for path in Path("saved/_unlisted").iterdir()]
    assert content in aside and "saved/_unlisted" in result.notes[0] and len(saved_rows("saved")) == result.steps
    assert again or (len(aside), result.executor["resumed"]) == (1, 3)


def test_a_table_of_the_users_under_a_name_that_a_released_result_lists():
    solve()
    as_released()
    pq.write_table(mine := pa.table({"state": [1], "value": [2.0]}), "out/values.parquet")
    evaluate(overwrite=True)
    assert pq.read_table("out/values.parquet") == mine


def test_a_result_never_shows_another_runs_rows():
    evaluate()
    reopened = evaluate()
    evaluate(seed=1, overwrite=True)
    with refused("replaced since"):
        reopened.tables["curves"]


SWEEP = ["-m", "task=solve", "gamma=0.5,1", "report=false", "out=sweep"]


def test_a_sweep_replaces_its_summary_but_not_an_edited_one(capsys):
    assert main.run(SWEEP) == 0
    Path("sweep/.mcdist-sweep").write_text("")  # as version 0.1 left it
    assert main.run(SWEEP) == 0 and main.run(SWEEP) == 0
    summary = Path("sweep/summary.csv")
    summary.write_text(edited := summary.read_text() + "my note\n")
    assert main.run([*SWEEP, "overwrite=true"]) == 1
    assert summary.read_text() == edited and "has changed since" in capsys.readouterr().err


def test_one_job_does_not_delete_the_input_of_the_next(capsys):
    assert main.run(SWEEP) == 0
    assert main.run(["-m", "target=uniform,sweep/0/policy.csv", "episodes=10", "out=sweep", "overwrite=true"]) == 1
    assert Path("sweep/0/policy.csv").exists() and "This sweep reads" in capsys.readouterr().err


def test_only_rays_own_session_folders_are_refused():
    assert evaluate(out="session_1").episodes == evaluate(out="session_2026-01-02/a").episodes == 2000
    with refused("Ray's temporary folder"):
        evaluate(out="ray/session_2026-01-02_09-30-00_123456_789/logs")
