"""Verdicts from few episodes, the best of many targets, and which estimate leads."""

import itertools
import math
import re

import numpy as np
import pandas as pd
import pytest
import verdicts
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import jackpot, one_state
from scipy import stats
from verdicts import results, returns_like, steady, wobbly

import mcdist
from mcdist import envs
from mcdist.estimators.intervals.plain import sign_threshold

CARTPOLE = {"executor": "local"}
ONE_STEP = {"columns": {"episode": None}}


def result_of(returns, episodes, **more):
    return next(results(returns, episodes, 1, **more))


def trial(gains, rows=6000):
    """A log of one choice among arms, and a target for each arm."""
    rng = np.random.default_rng(0)
    arm = rng.integers(len(gains), size=rows)
    log = pd.DataFrame({"action": arm, "reward": rng.normal(np.take(gains, arm)), "behavior_prob": 1 / len(gains)})
    return log, {f"arm {arm}": {"*": arm} for arm in range(len(gains))}


def test_five_hundred_against_twenty_two_in_ten_episodes():
    result = mcdist.evaluate(
        envs.gym("CartPole-v1"), targets={"old": steady, "new": "uniform"}, episodes=10, **CARTPOLE
    )
    new = result.targets["new"]
    loss, share = -new.difference["weighted"].value, new.unseen_share
    assert (new.verdict, new.verdict_basis, result.contenders) == ("worse", "sample", ["old"])
    assert (1 - share) ** 10 == pytest.approx(0.05) and share * new.cost_to_reverse == pytest.approx((1 - share) * loss)
    assert "or 96%" in result.verdict and "rarer than 1 in 4" in result.verdict and "cost old 1,400" in result.verdict


def test_eighty_seven_against_twenty_two_in_twenty():
    assert verdicts.on_cartpole(wobbly, 20, runs=10) == 1


def test_five_hundred_in_every_episode_is_no_cause_for_a_warning():
    result = mcdist.evaluate(envs.gym("CartPole-v1"), target=steady, episodes=100, **CARTPOLE)
    assert result.verdict.endswith(
        "scored 500 in all 100 episodes. An outcome rarer than 1 in 34 may not have come up."
    )


@settings(max_examples=30)
@given(st.lists(st.floats(0.01, 100), min_size=6, max_size=12), st.sampled_from([0.8, 0.95]))
def test_whatever_the_sizes_of_the_differences_few_of_their_signs_give_a_verdict(sizes, confidence):
    differences = np.array(list(itertools.product([-1, 1], repeat=len(sizes)))) * sizes
    errors = differences.std(axis=1, ddof=1) / math.sqrt(len(sizes))
    assert np.mean(np.abs(differences.mean(axis=1)) > sign_threshold(len(sizes), confidence) * errors) <= 1 - confidence


@pytest.mark.slow
@pytest.mark.parametrize(("count", "episodes", "runs"), [(2, 10, 150), (2, 100, 150), (6, 20, 50)])
def test_few_runs_name_a_winner_among_targets_that_are_alike(count, episodes, runs):
    assert verdicts.called([returns_like("censored")] * count, episodes, runs) <= 0.05 + 2 * math.sqrt(0.0475 / runs)


def test_a_skewed_return_is_seldom_called_worse_than_its_own_mean():
    returns = returns_like("Pareto(1.5)")
    assert verdicts.called([[returns.mean()], returns], 20, 150) <= 0.05 + 2 * math.sqrt(0.0475 / 150)


def test_returns_that_never_vary_are_decided_from_the_episodes_said_to_be_needed():
    short = result_of([[1.0], [2.0]], 3).targets["arm 1"]
    assert (short.verdict, short.episodes_needed) == ("undecided", 3)
    assert [result_of([[1.0], [2.0]], n).targets["arm 1"].verdict for n in (5, 6)] == ["undecided", "better"]


def test_a_difference_that_seldom_varies():
    """A cover costs 1, and saves 50 once in a thousand. The two values' own errors are over a hundred times theirs."""

    def year(state, cover, rng):
        usual, loss = rng.normal(1000, 200), 50.0 * (rng.random() < 0.001)
        return 0, usual + (1.0 if cover else loss), True

    firm = mcdist.Simulator(reset=lambda rng: 0, step=year, actions=2)
    result = mcdist.evaluate(firm, targets={"none": [1, 0], "cover": [0, 1]}, minimize=True, episodes=30_000)
    low, high = result.targets["cover"].verdict_interval
    assert result.targets["cover"].verdict == "worse" and 0.9 < low < 0.95 < high < 1 and result.best == "none"


def test_returns_that_differ_only_by_their_rounding_are_alike():
    result = result_of([[0.3], [0.1 + 0.2]], 100)
    assert not verdicts.names_a_winner(result) and "equal in all 100 paired episodes" in result.verdict


def test_a_stated_range_must_rule_out_the_outcome_that_would_undo_a_verdict():
    near, far = (result_of([[1.0], [2.0]], 20, return_range=[low, 2]).targets["arm 1"] for low in (0, -100))
    assert (near.verdict, far.verdict) == ("better", "undecided")
    assert result_of([[1.0], [2.0]], 20 + far.episodes_needed, return_range=[-100, 2]).best == "arm 1"


def test_no_verdict_goes_by_a_sample_that_the_table_shows_to_lack_a_jackpot():
    model = one_state("lottery", 2, [(0, 1, 1, True), (1, 1e-6, 1e7, True), (1, 1 - 1e-6, 0, True)])
    result = mcdist.evaluate(model, targets={"keep": [1, 0], "play": [0, 1]}, episodes=100)
    assert result.targets["play"].verdict == "undecided" and len(result.contenders) == 2
    assert "scored" not in mcdist.evaluate(jackpot(), seed=1, episodes=100).verdict


def test_no_verdict_goes_by_a_few_weighted_rows():
    log, targets = trial([0, 100], rows=40)
    result = mcdist.evaluate(log, targets=targets, compare_to="arm 0", **ONE_STEP)
    assert (result.targets["arm 1"].verdict, result.best) == ("undecided", None)
    assert "There are 40 rows, and 50 are needed" in result.verdict


@pytest.mark.parametrize("minimize", [False, True])
def test_many_targets_get_a_few_lines_and_a_sorted_table_and_picture(minimize):
    means = np.random.default_rng(0).permutation([*range(17), 30, 30, 30]) * (-1 if minimize else 1)
    result = result_of([returns_like("Gaussian")[5::10] + mean for mean in means], 200, minimize=minimize)
    values = {name: target.estimates["weighted"].value for name, target in result.targets.items()}
    in_order = sorted(values, key=values.get, reverse=not minimize)
    assert result.contenders == in_order[:3] and result.verdict.startswith(f"{in_order[0]} leads the 20 targets")
    assert len(result.verdict) < 400 and re.findall(r"(?m)^  (arm \d+) ", repr(result)) == in_order
    assert [label.get_text() for label in result.plot().axes[0].get_yticklabels()] == in_order


@pytest.mark.parametrize("minimize", [False, True])
def test_each_number_lies_inside_its_interval_and_has_its_relative_size(minimize):
    log, targets = trial([1, 3])
    result = mcdist.evaluate(log, targets=targets, minimize=minimize, **ONE_STEP)
    found = np.array(re.findall(r"([-\d.]+) \(95% interval \[([-\d.]+), ([-\d.]+)\]", result.verdict), float)
    assert len(found) == 3 and all(low < value < high for value, low, high in found)
    gain = result.targets["arm 1"]
    assert gain.relative_difference == pytest.approx(gain.difference["weighted"].value / log["reward"].mean())
    assert f"or {gain.relative_difference:.0%}." in result.verdict


def test_a_gain_is_no_share_of_a_value_near_zero():
    log, targets = trial([-1, 1])
    assert mcdist.evaluate(log, targets=targets, **ONE_STEP).targets["arm 1"].relative_difference is None


@pytest.mark.parametrize("rows", [60, 6000])
def test_a_log_of_single_steps_speaks_of_rows(rows):
    log, targets = trial([1, 3], rows)
    text = repr(mcdist.evaluate(log, targets=targets, **ONE_STEP))
    assert f"{rows:,} rows" in text and "episode" not in text


def test_only_a_limit_that_stops_some_episodes_is_a_warning():
    endless = one_state("endless", 1, [(0, 0.5, 0, False), (0, 0.5, 1, False)])
    whole, cut = (mcdist.evaluate(env, max_steps=5, episodes=1000).verdict for env in (endless, envs.self_loop()))
    assert whole.endswith("over 5 steps.") and "were stopped" in cut


def test_ordinary_leads_for_a_rare_event_under_a_good_behavior():
    coins = mcdist.Simulator(reset=lambda rng: (0, 0), step=verdicts.toss, actions=2)
    result = mcdist.evaluate(coins, target=[0.75, 0.25], behavior=[0.4, 0.6], episodes=1e5)
    ordinary, truth = result.estimates["ordinary"], stats.binom.sf(29, 50, 0.25)
    assert (
        result.value == ordinary.value == pytest.approx(truth, abs=4 * ordinary.stderr) and ordinary.stderr < truth / 50
    )
    assert result.estimates["weighted"].withheld and "heaviest episodes paid nothing" in result.verdict


def test_a_few_heavy_rows_without_a_click_are_no_rare_event():
    """The target takes an action that was logged 20 times. Its clicks come once in 20, as the other's do."""
    action = np.arange(100_000) < 20
    clicks = ~action & (np.random.default_rng(0).random(100_000) < 0.05)
    log = pd.DataFrame({"action": 1 * action, "reward": 1 * clicks, "behavior_prob": np.where(action, 2e-4, 1 - 2e-4)})
    assert mcdist.evaluate(log, target=[0.02, 0.98], **ONE_STEP).interval is None


def test_a_users_estimator_is_judged_by_its_own_terms():
    def capped(weight, gain):
        return 100 * np.minimum(weight, 4) * gain

    def uncapped(weight, gain):
        return weight * gain

    result = mcdist.evaluate(envs.infinite_variance(), behavior="uniform", estimators=[capped, uncapped], episodes=1e5)
    own = result.estimates["capped"]
    truth = 100 * sum(0.05 * 0.45**loops * min(2 ** (loops + 1), 4) for loops in range(100))
    assert own.value == pytest.approx(truth, abs=4 * own.stderr) and not own.impossible
    assert result.estimates["uncapped"].interval is None


@pytest.mark.parametrize("more", [{}, {"return_range": [0, 1]}, {"columns": {"episode": None, "count": "times"}}])
def test_a_step_size_that_diverges_gives_no_number(more):
    rng = np.random.default_rng(0)
    rare = rng.random(20_000) < 0.01
    chances = {"behavior_prob": np.where(rare, 0.01, 0.99), "target_prob": 1.0 * rare}
    log = pd.DataFrame({"action": 1 * rare, "reward": rng.random(20_000), "times": 2, **chances})
    diverged, stable = (mcdist.evaluate(log, **ONE_STEP | more, step_size=size) for size in (0.012, 0.009))
    assert diverged.value is None and "overshot" in diverged.verdict and 0 < stable.value < 1
