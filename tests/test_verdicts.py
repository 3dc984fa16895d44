"""What a result concludes, and the page that says so."""

import html
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import DATA
from test_cli import mcdist as command

import mcdist
from mcdist import envs
from mcdist.report import pictures


def trial(seed, episodes, gains):
    """One choice among arms, at random. An arm's reward is its gain plus noise."""
    rng = np.random.default_rng(seed)
    arms = rng.integers(len(gains), size=episodes)
    reward = np.take(gains, arms) + rng.normal(size=episodes)
    columns = {"state": np.zeros(episodes, int), "action": arms, "reward": reward}
    return pa.table({"episode": np.arange(episodes), **columns, "behavior_prob": np.full(episodes, 1 / len(gains))})


def arms(count):
    return {f"arm {arm}": {0: arm} for arm in range(count)}


@pytest.mark.slow
def test_without_a_real_difference_few_runs_name_a_winner_among_many_targets():
    runs, named = 200, 0
    for seed in range(runs):
        result = mcdist.evaluate(trial(seed, 4000, [0] * 8), targets=arms(8))
        named += any(target.verdict != "undecided" for target in result.targets.values())
    assert named / runs < 0.05 + 2 * (0.05 * 0.95 / runs) ** 0.5


@pytest.mark.parametrize(("minimize", "verdicts"), [(False, ["worse", "better"]), (True, ["better", "worse"])])
def test_the_summary_leads_with_a_verdict_on_every_target(minimize, verdicts):
    result = mcdist.evaluate(trial(0, 4000, [0, 1]), targets=arms(2), minimize=minimize)
    assert [target.verdict for target in result.targets.values()] == verdicts
    first, second = repr(result).splitlines()[:2]
    assert re.match(rf"arm 0 is {verdicts[0]} than .*, by 0\.\d\d\d ", first) and f"arm 1 is {verdicts[1]}" in second


def test_the_episodes_said_to_be_needed_do_settle_it():
    settings = {"targets": arms(2), "compare_to": "arm 0"}
    target = mcdist.evaluate(trial(3, 1000, [0, 0.1]), **settings).targets["arm 1"]
    seen, total = target.difference["weighted"].value, 1000 + target.episodes_needed
    assert target.verdict == "undecided"
    results = [mcdist.evaluate(trial(seed, total, [0, seen]), **settings) for seed in range(60)]
    settled = np.mean([result.targets["arm 1"].verdict != "undecided" for result in results])
    assert abs(settled - 0.8) < 3 * (0.8 * 0.2 / 60) ** 0.5


def test_the_warning_about_confounding_is_part_of_the_verdict():
    log = trial(0, 4000, [0, 1]).drop_columns("behavior_prob")
    result = mcdist.evaluate(log, targets=arms(2), behavior="estimate", out="out")
    verdict = re.search('<div class="verdict">(.*?)</div>', Path("out/report.html").read_text())[1]
    assert "confounding" in verdict and repr(result).count("confounding") == 1


def test_the_share_with_any_weight_in_example_5_4():
    result = mcdist.evaluate(envs.blackjack(), behavior="uniform", target="stick_20", start=(13, 2, True), episodes=1e6)
    assert abs(result.share_with_weight - 0.1415) < 4 * (0.1415 * 0.8585 / 1e6) ** 0.5


@pytest.mark.parametrize(("kind", "start"), [("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_pictures_for_a_paper(kind, start):
    mcdist.evaluate(envs.blackjack(), episodes=100, out="out", plot_format=kind)
    assert Path(f"out/comparison.{kind}").read_bytes().startswith(start) and not list(Path("out").glob("*.png"))


def test_names_stay_text_on_the_page_and_in_a_notebook():
    name = '<script>alert("x")</script>'
    result = mcdist.evaluate(DATA / "clinic.csv", targets={name: "uniform"}, out="out")
    for text in (Path("out/report.html").read_text(), result._repr_html_()):
        assert "<script" not in text and html.escape(name) in text


def test_the_page_lists_only_the_settings_that_were_given():
    assert command("episodes=100 seed=3 out=out") == 0
    settings = Path("out/report.html").read_text().split("To reproduce it")[1]
    assert "<td>seed</td><td>3</td>" in settings and "null" not in settings and "gamma" not in settings


def test_a_sweep_has_a_page_with_the_value_against_what_was_swept():
    assert command("-m episodes=1000 target_epsilon=0,0.5,1 report=false hydra.sweep.dir=quiet") == 0
    assert command("-m episodes=1000 target_epsilon=0,0.5,1 hydra.sweep.dir=swept") == 0
    text = Path("swept/report.html").read_text()
    assert text.count("<tr>") == 4 and "target_epsilon" in text and text.count("data:image/png") == 1
    assert not Path("quiet/report.html").exists()


@pytest.mark.parametrize(
    ("problem", "settings", "has_command"),
    [
        (envs.self_loop, {"gamma": 0.5}, True),
        (lambda: {"name": "gym", "id": "FrozenLake-v1"}, {"target": [0.1, 0.2, 0.3, 0.4]}, True),
        (lambda: DATA / "clinic.csv", {"targets": {"a": "uniform"}}, True),
        (lambda: envs.blackjack(naturals="win"), {}, False),
        (lambda: envs.gym("FrozenLake-v1"), {}, False),
        (envs.self_loop, {"target": lambda state: 0}, False),
        (envs.self_loop, {"targets": {"the usual": "uniform"}}, False),
        (lambda: trial(0, 100, [0, 1]), {}, False),
    ],
)
def test_the_page_shows_a_command_only_if_that_repeats_the_run(problem, settings, has_command, monkeypatch):
    monkeypatch.setattr(pictures, "encoded", lambda result: {})
    result = mcdist.evaluate(problem(), **settings, episodes=2, out="out")
    text = Path("out/report.html").read_text()
    shown = re.search("<code>mcdist (.*)</code>", text)
    assert bool(shown) == has_command == ("Call mcdist.evaluate" not in text)
    if shown:
        assert command(f"{html.unescape(shown[1])} out=again") == 0
        assert mcdist.load("again").rows() == result.rows()


def test_a_scripts_functions_go_by_their_own_names():
    script = {"__name__": "__main__"}
    exec("def hit(state): return 'hit'\nstick = lambda state: 'stick'", script)
    result = mcdist.evaluate(envs.blackjack(), targets=[script["hit"], script["stick"]], episodes=1000)
    assert result.verdict.startswith("The policy is better than hit,") and "__main__" not in repr(result)
