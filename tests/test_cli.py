import json
import os
import re
import shlex
import subprocess
import sys
from html import unescape
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest
import yaml
from helpers import COMMAND, DATA, answer

from mcdist.cli import arguments, main
from mcdist.cli.help import help_text


def mcdist(words):
    return main.run(shlex.split(words))


def result(folder="out"):
    return json.loads(Path(folder, "result.json").read_text(), parse_constant=pytest.fail)


def test_the_main_job_imports_neither_ray_nor_matplotlib_unless_needed():
    words = [sys.executable, "-X", "importtime", "-m", "mcdist", "experiment=blackjack_100m", "report=false"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "Exact value: -0.277204" in done.stdout and re.search(
        r"ordinary +-0\.277.*\n +weighted +-0\.277", done.stdout
    )
    assert "/100M" in done.stderr and not re.search(r"\| +(ray|matplotlib)$", done.stderr, re.MULTILINE)
    assert len(list(Path("outputs").glob("*/*/result.json"))) == 1


SHORTENED = {
    "blackjack_100m": ("episodes=1e4", ["comparison", "convergence", "weights"]),
    "figure_5_1": ("episodes=2e4", ["comparison", "convergence", "values"]),
    "figure_5_2": ("episodes=1e4", ["learning", "policy"]),
    "figure_5_3": ("runs=20 episodes=100", ["bias", "coverage", "error", "runs"]),
    "figure_5_4": ("episodes=1e3", ["bias", "coverage", "error", "runs"]),
    "first_vs_every_visit": ("runs=100", ["bias", "coverage", "error", "runs"]),
    "gym_blackjack": ("episodes=500", ["learning", "policy"]),
    "sepsis_coverage": ("runs=5 episodes=300", ["bias", "coverage", "error", "runs"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("preset", arguments.choices("experiment"))
def test_every_preset_runs_and_its_page_reproduces_it(preset):
    words, pictures = SHORTENED[preset]
    assert mcdist(f"experiment={preset} {words} out=out") == 0
    assert sorted(path.stem for path in Path("out").glob("*.png")) == pictures
    page = Path("out/report.html").read_text()
    assert page.count("data:image/png") == len(pictures) and "http" not in re.sub(r'src="[^"]*"', "", page)
    command = unescape(re.search("<code>mcdist (.*)</code>", page)[1])
    assert mcdist(f"{command} out=again report=false") == 0 and answer("again") == answer("out")


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "task=solve",
        "task=solve env=gym env.id=CliffWalking-v1 values=actions",
        "env=gym env.id=FrozenLake-v1 +env.kwargs.map_name=8x8 env.kwargs.is_slippery=false values=actions "
        "max_steps=null episodes=1_000",
        "task=control env=gym env.id=FrozenLake-v1 episodes=1",
        "episodes=1 values=states targets=[optimal,stick_20] estimators=[weighted_discounting_aware,doubly_robust]",
        "task=study runs=1 episodes=1 env=blackjack_cards",
        "experiment=blackjack_100m episodes=3 estimators=[weighted_per_decision] start=[21,1,false]",
    ],
)
def test_odd_runs_still_get_a_page(words):
    assert mcdist(f"{words} out=out") == 0 and Path("out/report.html").exists() and result()["format"] == 1


def test_paths_with_spaces_accents_and_commas():
    Path("é (1), x=2").mkdir()
    Path("é (1), x=2/l'été.csv").write_text((DATA / "clinic.csv").read_text().replace("episode", "n° patient"))
    words = [
        "data=é (1), x=2/l'été.csv",
        "columns.episode=n° patient",
        f"targets=[{DATA}/clinic_policy.csv,uniform]",
        "out=ré sultat",
    ]
    assert main.run(words) == 0 and len(result("ré sultat")["targets"]) == 2


@pytest.mark.slow
def test_a_users_module_and_its_changes():
    Path("my_policy.py").write_text("def bold(state):\n    return 'hit' if state[0] < 18 else 'stick'\n")
    words = [*COMMAND, "target=my_policy:bold", "episodes=100", "out=out", "report=false"]
    assert subprocess.run(words, capture_output=True).returncode == 0
    Path("my_policy.py").write_text("def bold(state):\n    return 'hit' if state[0] < 19 else 'stick'\n")
    assert "have changed" in subprocess.run(words, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("words", "pattern"),
    [
        ("episods=3", "Did you mean episodes"),
        ("+typo=3", "Unknown setting 'typo'"),
        ("env=blakjack", "Did you mean blackjack"),
        ("experiment=figure_53", "Did you mean figure_5_3"),
        ("task=evalute", "Did you mean evaluate"),
        ("env.natural=win", "Did you mean naturals"),
        ("env=gym", "needs env.id"),
        ("episodes=-1", "episodes must be a whole number"),
        ("episodes=lots", "episodes must be a number"),
        ("episodes 10", "should be setting=value"),
        ("--episodes 10", "without dashes"),
        ("discount=0.9", "Did you mean gamma"),
        ("env=Taxi-v4", "env=gym env.id=Taxi-v4"),
        ("env=shop:make", "env=python env.factory=shop:make"),
        ("seed=1,2", "add -m"),
        ("start=[13,2", "cannot be read"),
        ("start=[33,2,true]", r"Unknown state.*\[sum,dealer,usable_ace\]"),
        ("data=nowhere.csv", "no file or folder nowhere.csv"),
        ("target=nowhere.csv", "no file or folder nowhere.csv"),
        ("target=nowhere:f", "no module nowhere"),
        ("columns.epsiode=x", "Did you mean episode"),
        ("report=maybe", "true or false"),
        ("out=/dev/null/x", "could not be read or written"),
    ],
)
def test_a_mistake_gets_one_short_message(words, pattern, capsys):
    assert mcdist(words) == 1
    message = capsys.readouterr().err
    assert re.search(pattern, message) and message.count("\n") == 1 and len(message) < 400
    assert not list(Path().iterdir())


def test_a_sweep_survives_a_failing_job():
    assert (
        mcdist(
            "env=gym -m env.id=Taxi-v4 target=optimal behavior_epsilon=0.1,7 seed=0,1 episodes=1e3 out=sweep "
            "save=saved report=false"
        )
        == 1
    )
    summary = pl.read_csv("sweep/summary.csv")
    assert summary.columns[:7] == ["job", "behavior_epsilon", "seed", "estimator", "value", "stderr", "exact"]
    assert summary["job"].to_list() == [0, 0, 1, 1, 2, 3] and "between 0 and 1" in summary["error"][-1]
    assert (
        summary["value"][2] == result("sweep/1")["estimates"]["ordinary"]["value"]
        and Path("saved/1/_manifest.json").exists()
    )


def test_a_sweeps_page_says_why_a_job_failed():
    assert mcdist("-m task=solve env=self_loop gamma=1,7 out=sweep") == 1
    assert "<p>Job 1 failed: gamma must be between 0 and 1" in Path("sweep/report.html").read_text()


def test_a_sweep_over_tasks_and_envs():
    assert (
        mcdist(
            "-m task=evaluate,study,control,solve env=self_loop,blackjack episodes=100 runs=3 out=sweep report=false"
        )
        == 0
    )
    assert pl.read_csv("sweep/summary.csv").select("task", "env").n_unique() == 8


def test_help_lists_every_setting_in_two_screens():
    text = help_text()
    names = [*arguments.KEYS, *arguments.choices("env"), *arguments.choices("experiment")]
    assert [name for name in names if name not in text] == [] and text.count("\n") < 60


def test_the_version_is_mcdists(capsys):
    assert mcdist("--version") == 0 and capsys.readouterr().out == f"mcdist {version('mcdist')}\n"


@pytest.mark.parametrize(
    ("typed", "given"),
    [
        ("no", "false"),
        ("On", "true"),
        ("yes,off", "true,false"),
        ("choice(yes, no)", "choice(true,false)"),
        ("{on:off,b:[no,north]}", "{on:false,b:[false,north]}"),
        ("'no'", "'no'"),
        ("rules:on", "rules:on"),
        ("tag(log,interval(0.1,1))", "tag(log,interval(0.1,1))"),
    ],
)
def test_yes_and_no_are_booleans_for_the_users_code(typed, given):
    assert arguments.Arguments(["-m", f"env.kwargs.x={typed}"]).overrides == [f"++env.kwargs.x={given}"]


def test_no_turns_slipping_off():
    assert mcdist("task=solve env=gym env.id=FrozenLake-v1 env.kwargs.is_slippery=no out=out report=false") == 0
    assert result()["optimal"] == 1


@pytest.mark.parametrize(("sweep", "job"), [("", ""), ("-m", "/0")])
def test_chdir_enters_out_and_paths_keep_their_meaning(sweep, job, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = f"noting{len(job)}"
    Path(f"{module}.py").write_text(
        "import mcdist, pathlib\ndef make():\n    pathlib.Path('note').touch()\n    return mcdist.envs.blackjack()\n"
    )
    assert mcdist("task=solve out=solved report=false") == 0
    words = f"env=python env.factory={module}:make target=solved/policy.csv episodes=10 out=out save=saved report=false"
    assert mcdist(f"{sweep} hydra.job.chdir=true {words}") == 0
    assert result(f"out{job}")["exact"] == pytest.approx(result("solved")["optimal"])
    assert Path(f"out{job}/note").exists() and Path(f"saved{job}/_manifest.json").exists()


OPTUNA = "-m hydra/sweeper=optuna hydra.sweeper.direction=maximize hydra.sweeper.sampler.seed=0 report=false out=sweep"


@pytest.mark.slow
def test_optuna_optimises_a_setting():
    words = "'target_epsilon=interval(0,1)' 'target=choice(optimal,stick_20)' episodes=1e5 hydra.sweeper.n_trials=20"
    assert mcdist(f"{OPTUNA} {words}") == 0
    rows = pl.read_csv("sweep/summary.csv").filter(estimator="weighted")
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert len(rows) == 20 and best["best_value"] == rows["value"].max()
    assert best["best_params"]["target"] == "optimal" and best["best_params"]["target_epsilon"] < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(("gammas", "some_finish"), [("choice(1,7)", True), ("interval(2,3)", False)])
def test_optuna_outlives_failing_jobs(gammas, some_finish):
    assert mcdist(f"{OPTUNA} 'gamma={gammas}' episodes=100 hydra.sweeper.n_trials=6") == 1
    summary = pl.read_csv("sweep/summary.csv")
    assert summary["job"].n_unique() == 6 and summary["error"].is_null().any() == some_finish


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_has_had_enough_is_no_error(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run([*COMMAND, "--help"], stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_help_does_not_wait_for_numba():
    words = [sys.executable, "-X", "importtime", "-m", "mcdist", "--help"]
    assert "numba" not in subprocess.run(words, capture_output=True, text=True, check=True).stderr
