"""Logs that cannot answer are doubted, with the rows or the setting at fault, and sound ones are not."""

import re

import numpy as np
import pandas as pd
import pytest
from diagnostics import BOTH, FAULTY, FITTED, ONE_STEP, SOUND, XZ, clicks, outcome, randomised, stale, users
from helpers import answer, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier
from test_resume import stop_after

import mcdist
from mcdist.estimators.diagnostics import sample
from mcdist.estimators.diagnostics.covariates import Condition, Covariate, Covariates
from mcdist.estimators.diagnostics.dependence import design_effect

NEW = {"columns": ONE_STEP, "targets": {"new": "action:new"}}
LINEAR = FITTED | {"behavior": LogisticRegression(), "q_hat": LinearRegression()}


def rng(seed=0):
    return np.random.default_rng(seed)


def faulty(name):
    return FAULTY[name].log(rng())


@pytest.mark.parametrize("name", [name for name, case in SOUND.items() if not case.is_slow])
def test_a_sound_log_keeps_its_interval(name):
    assert not any(outcome(SOUND[name], seed)[1] for seed in range(3))


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("1.4% never treated, by one feature", r"x is at most -2\.2"),
        ("the same, where the other feature sways the action", r"z is at least 2\.2"),
        ("2.5% never treated, by two features", r"x is at most -1.* and z is at least 1|z is at least 1.* and x is at"),
        ("2.4% never treated, by their sum", r"[xz] \+ (0\.[89]|1)\d* [xz] is at most -2\.[6-9]"),
    ],
)
def test_a_group_that_was_never_treated_withholds_the_verdict(name, where):
    result = mcdist.evaluate(faulty(name), **NEW, **XZ, **LINEAR)
    assert result.targets["new"].verdict == "undecided" and result.interval is None
    assert re.search(f"never took the action 1 where ({where})", result.verdict)


def test_only_a_target_that_goes_into_the_hole_is_doubted():
    log = faulty("1.4% never treated, by one feature").assign(careful=lambda log: 1 * (log.x > -2.2))
    targets = {"careful": "action:careful", "sometimes": [0.5, 0.5], "function": mcdist.batched(lambda x: x[:, 1] < 9)}
    result = mcdist.evaluate(log, columns=ONE_STEP, targets=targets, **XZ, **LINEAR)
    assert [bool(each.estimates["doubly_robust"].interval) for each in result.targets.values()] == [True, False, False]


@pytest.mark.parametrize(("ward", "where"), [("icu", "ward is icu"), (None, "ward is missing")])
def test_a_category_that_was_never_treated(ward, where):
    log = randomised(rng()).assign(ward=rng(1).choice(["a", "b"], 10_000))
    log.loc[:199, ["ward", "action"]] = ward, 0
    result = mcdist.evaluate(log, **NEW, features=["x", "ward"], behavior_estimated=True, **BOTH)
    assert f"{where} (2% of its rows)" in result.estimates["doubly_robust"].withheld


def test_a_state_that_lacks_the_action_of_a_column():
    log = randomised(rng()).assign(state=lambda log: np.where(log.x < -2, "frail", "fit"))
    log.loc[log.state == "frail", "action"] = 0
    result = mcdist.evaluate(log, **NEW, behavior="estimate")
    assert "the state is frail" in result.estimates["weighted"].withheld


def test_a_hole_that_the_target_never_reaches_is_no_doubt():
    """Only the action 0 leads to the rows that are never treated, and the target does not take it."""
    first, second = rng().integers(2, size=(2, 5000))
    second[first == 0] = 0
    x = np.column_stack([np.zeros(5000), np.where(first, 1, -1)]).ravel()
    log = {"episode": np.arange(10_000) // 2, "x": x, "action": np.column_stack([first, second]).ravel()}
    log |= {"reward": rng(1).normal(size=10_000), "behavior_prob": np.where(x < 0, 1, 0.5)}
    assert mcdist.evaluate(log, target=[0, 1], features=["x"]).interval


def test_probabilities_that_a_feature_contradicts():
    result = mcdist.evaluate(stale(0.65)(rng()), **NEW, **XZ, return_range=[0, 1], quantiles=[0.5], by="new")
    new = result.targets["new"]
    assert new.verdict == "undecided"
    assert new.guaranteed is new.guaranteed_difference is new.quantiles[0.5].interval is None
    assert re.search(r"contradicts its own probabilities. Where x is at (most|least)", result.verdict)
    assert "contradicts" in result.segments["withheld"][0].as_py()
    assert not any("mean weight" in note for note in result.notes)


def test_probabilities_that_the_states_contradict():
    result = mcdist.evaluate(faulty("a tenth off, by state"), columns=ONE_STEP, target=[0, 1])
    assert "Where the state is" in result.estimates["weighted"].withheld


def test_counts_are_judged_as_the_repeated_log_is():
    log = stale(0.65)(rng()).assign(x=lambda log: log.x.round(1), behavior_prob=lambda log: log.behavior_prob.round(2))
    counted = log.drop(columns="z").value_counts().reset_index()
    settings = {"target": "action:new", "features": ["x"]}
    reason = mcdist.evaluate(log, columns=ONE_STEP, **settings).estimates["weighted"].withheld
    assert "contradicts" in reason
    assert reason in mcdist.evaluate(counted, columns=ONE_STEP | {"count": "count"}, **settings).verdict


def test_estimators_that_disagree_have_no_interval():
    log = faulty("5 points off by the sign of x·z, with both estimators")
    settings = NEW | XZ | BOTH | {"return_range": [-3, 3]}
    result = mcdist.evaluate(log, **settings, q_hat=KNeighborsRegressor(20))
    assert result.targets["new"].verdict == "undecided" and result.guaranteed is None
    assert all("standard errors apart" in estimate.withheld for estimate in result.estimates.values())


def test_a_poorly_fitted_behavior_is_named_beside_doubly_robust():
    log = faulty("5 points off by the sign of x·z, with both estimators")
    result = mcdist.evaluate(log, **NEW, **XZ, **BOTH, behavior=LogisticRegression(), q_hat=KNeighborsRegressor(20))
    assert result.interval and "fitted probabilities are poor" in result.verdict


def test_a_model_that_the_weights_contradict_has_no_interval():
    """The second reward follows the first action, which the state does not hold."""
    first, second = rng().integers(2, size=(2, 4000))
    reward = np.column_stack([0 * first, first + rng(1).normal(size=4000)]).ravel()
    log = {"episode": np.arange(8000) // 2, "state": np.arange(8000) % 2, "reward": reward, "behavior_prob": 0.5}
    log["action"] = np.column_stack([first, second]).ravel()
    result = mcdist.evaluate(log, target=[0, 1], estimators=["weighted", "model_based"])
    assert result.interval[0] < 1 < result.interval[1] and result.estimates["model_based"].interval is None


@pytest.mark.parametrize("header", ["user_id", "Patient", "sessionId"])
@pytest.mark.parametrize("form", ["frame", "csv"])
def test_users_who_recur_stop_the_run(header, form):
    log = users(rng(), taste=0.15, count=200).rename(columns={"user_id": header})
    if form == "csv":
        log.assign(**{header: "u" + log[header].astype(str)}).sample(frac=1, random_state=0).to_csv(log := "log.csv")
    with refused(f"column {header} recurs.*columns.cluster={header} .*columns.cluster=null"):
        mcdist.evaluate(log, **NEW)


def test_either_setting_answers_for_users_who_recur():
    log = users(rng(), taste=0.15, count=200)
    errors = {}
    for cluster in (None, "user_id"):
        result = mcdist.evaluate(log, columns=ONE_STEP | {"cluster": cluster}, target="action:new")
        errors[cluster] = result.estimates["weighted"].stderr
    unnamed = mcdist.evaluate(log.drop(columns="user_id"), columns=ONE_STEP, target="action:new")
    assert errors[None] == unnamed.estimates["weighted"].stderr < errors["user_id"] / 1.3


def test_users_are_watched_on_policy_and_where_only_some_files_have_them(tmp_path):
    log = pd.DataFrame({"user": np.arange(2000) // 20}).assign(reward=lambda log: log.user % 2)
    (tmp_path / "days").mkdir()
    log.to_csv("days/1.csv", index=False)
    log.drop(columns="user")[:100].assign(note=1).to_csv("days/2.csv", index=False)
    with refused("column user recurs"):
        mcdist.evaluate("days", columns=ONE_STEP)


def test_the_episodes_own_id_and_blank_users_are_no_clusters():
    log = users(rng(), taste=0.15, rows=2, count=2000)
    assert mcdist.evaluate(log, columns={"episode": "user_id"}, target="action:new").interval
    assert mcdist.evaluate(log.assign(user_id=np.nan), **NEW).interval


def test_a_sample_finds_the_same_however_the_log_is_run(monkeypatch):
    monkeypatch.setattr(sample, "USUAL_ROWS", 10_000)
    log, settings = stale(0.8)(rng()), NEW | XZ | {"shard_size": 3000}
    whole = mcdist.evaluate(log, **settings, workers=1)
    assert "contradicts" in whole.verdict
    assert whole.verdict == mcdist.evaluate(log, **settings | {"shard_size": 777}, workers=3).verdict
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 3)
        mcdist.evaluate(log, **settings, out="out", report=False)
    assert answer(mcdist.evaluate(log, **settings, out="out", report=False)) == answer(whole)


def test_a_sample_scales_the_pairs_of_a_user_up(monkeypatch):
    monkeypatch.setattr(sample, "USUAL_ROWS", 10_000)
    with refused(r"about (1\.[6-9]|2|2\.[0-3]) times"):  # 1.9 in the whole log
        mcdist.evaluate(users(rng(), taste=0.15), columns=ONE_STEP, target="action:new")


def with_a_new_action(rows, advised):
    """The logged actions pay 0.3 and 0.5. The new policy takes 1, but in `advised` rows 2, which was never logged."""
    action = rng().integers(2, size=rows)
    reward = 1 * (rng(1).random(rows) < 0.3 + 0.2 * action)
    log = pd.DataFrame({"x": np.arange(rows), "action": action, "reward": reward, "behavior_prob": 0.5})
    return log.assign(new=np.where(log.x < advised, 2, 1))


@pytest.mark.parametrize("form", ["column", "function", "classifier"])
def test_a_few_rows_of_a_new_action_give_bounds_and_their_count(form):
    log = with_a_new_action(200_000, 6000)
    target = {
        "column": "action:new",
        "function": mcdist.batched(lambda x: np.where(x[:, 0] < 6000, 2, 1)),
        "classifier": mcdist.greedy(DecisionTreeClassifier().fit(log[["x"]][:9000], log.new[:9000])),
    }[form]
    result = mcdist.evaluate(log, columns=ONE_STEP, targets={"new": target}, features=["x"], return_range=[0, 1])
    new = result.targets["new"]
    assert (new.unsupported_rows, new.unsupported_mass, new.verdict) == (6000, pytest.approx(0.03), "better")
    for low, high in (new.guaranteed, *(estimate.interval for estimate in new.estimates.values())):
        assert 0.44 < low < 0.97 * 0.5 and 0.97 * 0.5 + 0.03 < high < 0.55
    low, high = new.difference["weighted"].interval
    assert low < 0.085 and high > 0.115
    assert "In 6,000 of the 200,000 rows, new may take" in result.verdict


def test_a_new_action_can_leave_the_verdict_open_and_its_parts_without_intervals():
    log = with_a_new_action(20_000, 900).assign(reward=lambda log: log.reward + 5 * (log.x == 999), half=lambda log: 1)
    result = mcdist.evaluate(log, **NEW, by="half", quantiles=[0.5])
    new = result.targets["new"]
    assert new.verdict == "undecided" and new.episodes_needed is None
    assert "900 rows" in new.quantiles[0.5].withheld and "900 rows" in result.segments["withheld"][0].as_py()
    assert "Give return_range" in result.verdict


def test_the_bounds_weigh_a_later_step_by_the_way_to_it():
    """The behavior seldom comes to where the target takes the new action, and the target always does."""
    first = 1 * (rng().random(20_000) < 0.05)
    log = {"episode": np.arange(40_000) // 2, "action": np.column_stack([first, 0 * first]).ravel()}
    log["behavior_prob"] = np.column_stack([np.where(first, 0.05, 0.95), 0 * first + 0.9]).ravel()
    log |= {"reward": 0.5 * rng(1).random(40_000), "p_0": np.tile([0, 0.9], 20_000), "p_1": np.tile([1, 0], 20_000)}
    log["p_2"] = np.tile([0, 0.1], 20_000) * np.repeat(first, 2)
    log["p_0"] = 1 - log["p_1"] - log["p_2"]
    log["behavior_prob"][1::2] = np.where(first, 0.999, 1)
    low, high = mcdist.evaluate(log, target="probs:p_", return_range=[0, 1]).interval
    assert 0.19 < high - low < 0.26


def test_rare_clicks_have_a_narrow_guarantee_under_a_least_probability():
    settings = {"columns": ONE_STEP, "target": "action:new", "return_range": [0, 1]}
    log = clicks(rng(), 300_000, 0.005)
    low, high = mcdist.evaluate(log, **settings, min_behavior_prob=0.02).guaranteed
    assert low <= 0.005 <= high <= 0.012 < 0.1 < mcdist.evaluate(log, **settings).guaranteed[1]
    low, high = mcdist.evaluate(log.assign(reward=1 - log.reward), **settings, min_behavior_prob=0.02).guaranteed
    assert 0.988 <= low <= 0.995 <= high


@pytest.mark.parametrize(("steps", "chance"), [(1, 0.02), (1, 0.0185), (2, 0.1)])
def test_the_narrowed_guarantee_covers(steps, chance):
    """Only an episode that takes the rare action throughout can pay. 0.0185 is logged as 0.02."""
    settings = {"target": [0, 1], "return_range": [0, 1], "min_behavior_prob": chance, "confidence": 0.5}
    intervals = []
    for seed in range(60):
        action = 1 * (rng(seed).random((5000, steps)) < chance)
        reward = action.all(axis=1, keepdims=True) * (rng(seed + 99).random((5000, 1)) < 0.05) / steps + 0 * action
        log = {"episode": np.arange(action.size) // steps, "action": action.ravel(), "reward": reward.ravel()}
        log["behavior_prob"] = np.where(log["action"], round(chance + 1e-9, 2), 1 - round(chance + 1e-9, 2))
        intervals.append(mcdist.evaluate(log, **settings).guaranteed)
    low, high = np.array(list(filter(None, intervals))).T
    assert len(high) >= 57 and high.max() < 0.6
    assert ((low > 0.05) | (high < 0.05)).sum() <= 3  # it may miss in half of them


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"min_behavior_prob": 0.03}, "row 1, column behavior_prob: 0.02 is below min_behavior_prob=0.03"),
        ({"min_behavior_prob": 0}, "min_behavior_prob"),
        ({"behavior": "estimate"}, "min_behavior_prob speaks of"),
        ({"behavior_estimated": True}, "min_behavior_prob speaks of"),
    ],
)
def test_a_least_probability_that_cannot_hold_is_refused(changes, message):
    with refused(message):
        mcdist.evaluate(clicks(rng(), 1000, 0.1), **NEW | {"min_behavior_prob": 0.02} | changes)


def test_a_least_probability_is_for_logs():
    with refused("min_behavior_prob"):
        mcdist.evaluate(mcdist.envs.blackjack(), episodes=100, min_behavior_prob=0.1)


@settings(deadline=None, max_examples=40, derandomize=True)
@given(st.lists(st.floats(-1e9, 1e9) | st.sampled_from([0.0, 1.0, np.nan]), min_size=1, max_size=400))
def test_bins_keep_the_order_of_their_numbers_and_conditions_sum_their_rows(numbers):
    numbers = np.array(numbers)
    covariate = Covariate.of_numbers("x", numbers)
    is_missing = np.isnan(numbers)
    assert ((covariate.bins >= covariate.ordered) == is_missing).all()
    assert (np.diff(covariate.bins[~is_missing][np.argsort(numbers[~is_missing])].astype(int)) >= 0).all()
    everyone, covariates = np.arange(len(numbers)), Covariates([covariate], np.ones(len(numbers)))
    sums = covariates.by_condition(covariates.by_bin(everyone, 1.0 * everyone))
    expected = [covariates.meeting(Condition(*each), everyone).sum() for each in covariates.conditions]
    assert sums.total.tolist() == expected


@settings(deadline=None, max_examples=40, derandomize=True)
@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 3), st.integers(1, 4)), min_size=2, max_size=30))
def test_the_design_effect_of_counts_is_that_of_the_repeated_terms(rows):
    terms, group, times = np.array(rows).T
    repeated = design_effect(1.0 * terms.repeat(times), group.repeat(times), np.ones(times.sum()))
    assert design_effect(1.0 * terms, group, 1.0 * times) == pytest.approx(repeated)


@pytest.mark.parametrize("share", [1, 0.05])
def test_three_copies_of_each_term_triple_the_variance_whatever_share_was_sampled(share):
    terms = np.tile([-1.0, 1.0], 50)
    assert design_effect(terms, np.arange(100), np.full(100, 3.0), share).factor == pytest.approx(3)
