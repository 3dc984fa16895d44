"""margin, fail_if and to_dict, with which mcdist guards a build."""

import pickle
import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st
from test_cli import mcdist as command
from test_deciding import result_of
from verdicts import returns_like

import mcdist
from mcdist import envs
from mcdist.results.record import flat_names


def apart_by(gain, **more):
    """The standard error of the difference is 0.014."""
    noise = returns_like("Gaussian")
    return result_of([noise, noise + gain], 10_000, **more)


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(
    ("gain", "verdict", "fails_on"),
    [
        (0.5, "better", []),
        (0.25, "undecided", []),
        (-0.1, "same", []),
        (-0.25, "undecided", ["maybe_worse"]),
        (-0.5, "worse", ["maybe_worse", "worse"]),
    ],
)
def test_a_margin_sets_the_verdict_and_the_check(gain, verdict, fails_on, minimize):
    settings = {"gain": -gain if minimize else gain, "minimize": minimize, "margin": 0.25}
    for fail_if in ("maybe_worse", "worse"):
        if fail_if in fails_on:
            with pytest.raises(mcdist.CheckFailed, match=f"fail_if={fail_if} fails for arm 1") as raised:
                apart_by(**settings, fail_if=fail_if)
            result = raised.value.result
        else:
            result = apart_by(**settings, fail_if=fail_if)
        assert result.targets["arm 1"].verdict == verdict and result.to_dict()["failed"] == (fail_if in fails_on)


def test_a_policy_that_has_not_changed_passes_and_one_without_bounds_does_not():
    assert result_of([[1.0], [1.0]], 20, fail_if="maybe_worse").failed == []
    assert result_of([[1.0], [1.0]], 20, margin=0.1).targets["arm 1"].verdict == "same"
    with pytest.raises(AssertionError) as raised:
        result_of([[1.0], [1.0]], 2, fail_if="maybe_worse")
    assert pickle.loads(pickle.dumps(raised.value)).result.failed == ["arm 1"]


@pytest.mark.parametrize("setting", [{"margin": 1}, {"fail_if": "worse"}])
def test_a_check_needs_a_comparison(setting):
    with refused("is about a comparison, so it needs targets"):
        mcdist.evaluate(envs.blackjack(), **setting)


def test_the_command_writes_its_files_and_exits_with_3_each_time(capsys):
    words = "targets=[optimal,uniform] episodes=1e4 fail_if=worse report=false out=out"
    assert (command(words), command(words)) == (3, 3)
    assert mcdist.load("out").failed == ["uniform"] and "fails for uniform" in capsys.readouterr().out


def test_a_sweep_runs_every_job_and_exits_with_3():
    words = "-m targets=[optimal,uniform] episodes=1e4 fail_if=worse"
    assert command(f"{words} margin=0,1 out=sweep") == 3
    summary = pd.read_csv("sweep/summary.csv").query("target == 'uniform' and estimator == 'weighted'")
    assert summary[["verdict", "failed"]].values.tolist() == [["worse", True], ["same", False]]
    assert Path("sweep/report.html").read_text().count("<td>fails</td>") == 1
    assert command(f"{words} margin=0,-1 report=false out=mistaken") == 1


def test_to_dict_has_flat_names_and_numbers():
    result = apart_by(0.5)
    flat, gain = result.to_dict(), result.targets["arm 1"].difference["weighted"]
    assert [flat["arm 1/difference_low"], flat["arm 1/difference_high"]] == gain.interval
    assert (flat["value"], flat["episodes"], flat["arm 1/better"], flat["arm 0/best"]) == (result.value, 10_000, 1, 0)
    for task in (mcdist.evaluate, mcdist.control, mcdist.study):
        result = task(envs.blackjack(), episodes=100)
        assert result.to_dict()["value"] == result.value and {*map(type, result.to_dict().values())} == {float}


@given(st.lists(st.text("a_/.:<=( 2"), unique=True))
def test_any_names_of_targets_stay_apart_in_signs_that_trackers_take(names):
    flat = flat_names(names)
    assert len(set(flat)) == len(names) and all(re.fullmatch(r"\w[\w .-]*", name) for name in flat)
