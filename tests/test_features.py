"""Logs with features: targets by row, and cross-fitted models."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from features import FEATURES, ONE_STEP, by_age, confounded_log, logged_rule, true_value
from helpers import COMMAND, answer, near, refused
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier
from test_resume import stop_after

import mcdist
from mcdist.estimators import training_rows

ROBUST = {"features": FEATURES, "estimators": ["doubly_robust"]}
LINEAR = {**ROBUST, "behavior": LogisticRegression(), "q_hat": LinearRegression()}


def of_logged_action(policy, log):
    return policy(log[FEATURES].to_numpy())[np.arange(len(log)), log.action]


def with_probabilities(log):
    return log.assign(behavior_prob=of_logged_action(logged_rule, log))


def test_every_form_of_a_target_gives_its_own_weights():
    log = with_probabilities(confounded_log(0, 2000, steps=2))
    model = LogisticRegression().fit(log[["age", "severity"]], np.where(log.age > log.severity, "treat", "wait"))
    named = log.assign(action=np.where(log.action, "treat", "wait"), advice=np.where(log.age > 0, "treat", "wait"))
    named[["p_wait", "p_treat"]] = by_age(log[FEATURES].to_numpy())
    named["chance"] = of_logged_action(by_age, log)
    chances = {
        "probs:p_": named.chance,
        "prob:chance": named.chance,
        mcdist.batched(lambda x: by_age(x)[:, ::-1]): named.chance,  # actions are in sorted order
        "action:advice": named.advice == named.action,
        mcdist.batched(lambda x: np.where(x[:, 1] > 0, "treat", "wait")): named.advice == named.action,
        model: model.predict_proba(log[["age", "severity"]])[np.arange(len(log)), 1 - log.action],
    }
    result = mcdist.evaluate(named, targets=dict(enumerate(chances)), features=FEATURES, target_epsilon=0.1)
    for target, chance in zip(result.targets.values(), chances.values(), strict=True):
        weight = ((0.9 * chance + 0.05) / log.behavior_prob).groupby(log.episode).prod()
        assert target.estimates["ordinary"].value == pytest.approx(
            (weight * log.groupby("episode").reward.sum()).mean()
        )


@pytest.mark.parametrize("settings", [{}, LINEAR, {"target_epsilon": 0.1}])
def test_a_target_on_an_action_that_was_never_logged_is_refused(settings):
    log = with_probabilities(confounded_log(0, 500))
    log["advice"] = np.where(log.age > 1, 2, 1)
    log = log.assign(p_0=0.0, p_1=1.0 * (log.advice == 1), p_2=1.0 * (log.advice == 2))
    for target in ("action:advice", "probs:p_", LogisticRegression().fit(log[FEATURES], log.advice)):
        with refused("action 2, which the log never took. The log's actions are 0, 1"):
            mcdist.evaluate(log, target=target, **{"features": FEATURES} | settings)


def test_an_action_that_is_named_but_has_no_chance_changes_nothing():
    log = with_probabilities(confounded_log(0, 500)).assign(p_0=0.3, p_1=0.7)
    assert mcdist.evaluate(log.assign(p_2=0), target="probs:p_").value == mcdist.evaluate(log, target="probs:p_").value


def test_an_envs_action_that_was_never_logged_is_refused():
    log = pd.DataFrame({"sum": 15, "dealer": 5, "usable_ace": False, "action": "stick", "reward": [1, -1]})
    with refused("action hit, which the log never took"):
        mcdist.evaluate(log.assign(behavior_prob=0.5, advice="hit"), columns=ONE_STEP, target="action:advice")


@pytest.mark.parametrize(("logged", "advised"), [(int, bool), (bool, int), (bool, bool)])
def test_booleans_match_zero_and_one(logged, advised):
    log = with_probabilities(confounded_log(0, 500))
    expected = (((log.age > 0) == log.action) * log.reward / log.behavior_prob).mean()
    log = log.assign(action=log.action.astype(logged), advice=(log.age > 0).astype(advised))
    targets = [
        "action:advice",
        DecisionTreeClassifier().fit(log[["age"]], log.advice),
        mcdist.batched(lambda x: (x[:, 1] > 0).astype(advised)),
        mcdist.batched(lambda x: np.column_stack([x[:, 1] <= 0, x[:, 1] > 0])),
    ]
    result = mcdist.evaluate(log, targets=targets, features=FEATURES)
    assert [x.estimates["ordinary"].value for x in result.targets.values()] == pytest.approx([expected] * 4)


def test_booleans_do_not_match_three_actions():
    log = pd.DataFrame({"action": [0, 1, 2], "reward": 1, "behavior_prob": 0.3, "advice": [True, False, True]})
    with refused("actions false, true, which the log never took. The log's actions are 0, 1, 2"):
        mcdist.evaluate(log, columns=ONE_STEP, target="action:advice")


def test_a_model_without_features_is_told_to_give_them():
    log = with_probabilities(confounded_log(0, 200))
    with refused("^A fitted model.*features="):
        mcdist.evaluate(log, target=LogisticRegression().fit(log[FEATURES], log.action))


@pytest.mark.parametrize("width", [1, 2])
def test_continuous_actions_leave_only_the_logged_behavior(width):
    actions = np.random.default_rng(0).random((100, width), np.float32)
    log = {"actions": actions, "rewards": np.ones(100), "terminals": np.ones(100), "action_logp": np.full(100, -2)}
    assert mcdist.evaluate(log).value == 1
    assert mcdist.evaluate(log | {"target_prob": np.full(100, 0.1)}).value == pytest.approx(1)
    with refused("continuous.*only the logged behavior"):
        mcdist.evaluate(log, target="uniform")
    assert mcdist.evaluate(log | {"actions": actions.round() + 0.5}, target="uniform").value == pytest.approx(1)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([2, 1], "row 2, column when: the episode goes back in time"),
        ([1, 1], "two rows with this value"),
        (["01/31/2024 02:00", "01/31/2024 03:00"], "row 1, column when: .*ISO.*2024-01-31 09:30:00"),
    ],
)
def test_times_that_give_no_order_are_refused_for_what_they_are(times, message):
    log = pd.DataFrame({"when": times, "action": 0, "reward": 1, "behavior_prob": 1, "terminated": [False, True]})
    with refused(message):
        mcdist.evaluate(log, columns={"time": "when"})


def test_a_list_column_counts_as_its_entries():
    log = with_probabilities(confounded_log(0, 500))
    listed = log.assign(state=log[FEATURES].to_numpy().tolist())
    settings = {"target": by_age, **LINEAR}
    assert mcdist.evaluate(listed, **settings | {"features": "state"}).value == mcdist.evaluate(log, **settings).value


def test_a_state_that_never_recurs_is_no_gap_for_a_fitted_behavior():
    log = confounded_log(0).assign(state=lambda log: log.episode)
    assert mcdist.evaluate(log, target="uniform", **LINEAR).interval


def test_the_guarantee_allows_for_a_rounded_column_of_any_name():
    log = with_probabilities(confounded_log(0)).assign(chance=lambda log: of_logged_action(by_age, log).round(2))
    usual = mcdist.evaluate(log, columns={"target_prob": "chance"}, return_range=[-30, 30])
    named = mcdist.evaluate(log, target="prob:chance", return_range=[-30, 30])
    assert named.guaranteed == usual.guaranteed
    assert any("rounded" in note for note in named.notes)


def test_a_target_in_columns_needs_no_features_for_doubly_robust():
    log = with_probabilities(confounded_log(0, 2000)).assign(state=lambda log: 1 * (log.age > 0))
    by_column = mcdist.evaluate(log, target="action:state", estimators=["doubly_robust"])
    assert by_column.interval == pytest.approx(
        mcdist.evaluate(log, target={0: 0, 1: 1}, estimators=["doubly_robust"]).interval
    )


@pytest.mark.slow
def test_doubly_robust_covers_under_confounding():
    truth = true_value(1, 500_000)
    results = [mcdist.evaluate(confounded_log(seed, 3000), target=by_age, **LINEAR) for seed in range(40)]
    assert sum(bool(r.interval) and r.interval[0] <= truth <= r.interval[1] for r in results) >= 34  # 38 are expected
    blind = mcdist.evaluate(confounded_log(0, 20_000), target={"*": 1}, behavior="estimate").estimates["weighted"]
    assert not near(blind, 0.5 - np.sqrt(2 / np.pi))


def test_the_default_models_find_a_rule_that_is_not_linear():
    def extremes(features):
        treat = np.where(np.abs(features[:, 0]) > 1, 0.8, 0.3)
        return np.column_stack([1 - treat, treat])

    result = mcdist.evaluate(confounded_log(0, 8000, policy=extremes), target={"*": 1}, behavior="estimate", **ROBUST)
    assert near(result.estimates["doubly_robust"], 0.5 - np.sqrt(2 / np.pi), errors=3)
    assert result.behavior_estimated


def test_fitted_q_is_exact_where_the_regression_is():
    """Nothing varies but the actions, so the right Q leaves each episode its true value."""
    rng, parts, level = np.random.default_rng(0), [], np.zeros(300)
    for step in range(3):
        action = rng.integers(2, size=300)
        clock = {f"at_{t}": level * (t == step) for t in range(3)} | {f"is_{t}": 1 * (t == step) for t in range(3)}
        parts.append(pd.DataFrame({"episode": range(300), "step": step, "action": action, "reward": level, **clock}))
        level = level + action
    log = pd.concat(parts).assign(behavior_prob=0.5)
    settings = {"features": list(clock), "estimators": ["doubly_robust"], "q_hat": LinearRegression(), "gamma": 0.5}
    result = mcdist.evaluate(log, targets={"often": [0.2, 0.8], "never": [1, 0]}, **settings)
    assert result.value == pytest.approx(0.5 * 0.8 + 0.25 * 1.6)
    assert result.targets["never"].estimates["doubly_robust"].value == pytest.approx(0, abs=1e-9)


class Leaky(BaseEstimator):
    """Gives a wild answer for any unit, the first feature, that it was fitted on."""

    fitted_on = []  # noqa: RUF012

    def fit(self, x, y):
        self.seen_, self.classes_ = x[:, 0], np.unique(y)
        self.fitted_on.append(x[:, 0])
        return self

    def predict_proba(self, x):
        return self.predict(x)[:, None] + [0.5, 0.5]

    def predict(self, x):
        return 1e6 * np.isin(x[:, 0], self.seen_)


@pytest.mark.parametrize(("unit", "columns"), [("episode", {}), ("user", {"cluster": "user"})])
def test_no_row_is_scored_by_a_model_that_saw_its_unit(unit, columns):
    log = confounded_log(0, 600, steps=2).assign(user=lambda log: log.episode % 37)
    settings = {"target": "uniform", "features": [unit], "columns": columns, "by": "user", "shard_size": 250}
    result = mcdist.evaluate(log, behavior=Leaky(), q_hat=Leaky(), estimators=["doubly_robust"], **settings)
    assert result.value == pytest.approx(log.reward.sum() / 600)


def test_the_sample_is_bounded_and_spread_over_the_log(monkeypatch):
    monkeypatch.setattr(training_rows, "MOST_ROWS", 400)
    monkeypatch.setattr(Leaky, "fitted_on", [])
    for shard_size in (300, 5000):
        log = confounded_log(0, 2000, steps=2)
        mcdist.evaluate(log, target="uniform", features=["episode"], behavior=Leaky(), shard_size=shard_size)
    half = len(Leaky.fitted_on) // 2
    one, other = (np.concatenate(folds) for folds in (Leaky.fitted_on[:half], Leaky.fitted_on[half:]))
    assert np.array_equal(one, other)
    assert len(np.unique(one)) == 200
    assert abs(np.unique(one).mean() - 1000) < 4 * 2000 / np.sqrt(12 * 200)


@pytest.mark.parametrize("fitted", [{"behavior_estimated": True}, {"behavior": LogisticRegression()}])
def test_fitted_probabilities_leave_only_doubly_robust_an_interval(fitted):
    log = with_probabilities(confounded_log(0))
    settings = {"targets": [by_age], "features": FEATURES, "return_range": [-30, 30], "quantiles": [0.5]}
    settings |= {"estimators": ["weighted", "doubly_robust"], "q_hat": LinearRegression()}
    known, result = mcdist.evaluate(log, **settings), mcdist.evaluate(log, **settings, **fitted)
    assert known.guaranteed and known.estimates["weighted"].interval
    (target,) = result.targets.values()
    assert target.guaranteed is target.guaranteed_difference is target.quantiles[0.5].interval is None
    assert "are fitted" in target.estimates["weighted"].withheld
    assert target.difference["weighted"].interval is None
    assert result.interval == target.estimates["doubly_robust"].interval is not None
    assert "confounding" in result.verdict
    assert mcdist.evaluate(log, **settings | {"q_hat": "zero"}, **fitted).interval is None


def test_an_impossible_estimate_never_leads():
    log = pd.DataFrame({"action": [1] * 550 + [0] * 450, "reward": 1.0, "behavior_prob": 0.5})
    log.loc[::50, "reward"] = 0
    settings = {"target": {"*": 1}, "columns": ONE_STEP, "return_range": [0, 1]}
    result = mcdist.evaluate(log, **settings)
    assert result.estimates["ordinary"].interval and not result.estimates["weighted"].interval
    assert [row["impossible"] for row in result.rows()] == [True, False]
    assert result.value == result.estimates["weighted"].value
    assert "(impossible)" in str(result)
    alone = mcdist.evaluate(log, estimators=["ordinary"], **settings)
    assert alone.value is alone.interval is None
    assert "is worth between" in alone.verdict


def test_models_depend_on_neither_workers_nor_resuming():
    log = confounded_log(0, 600, steps=2)
    settings = {**LINEAR, "target": by_age, "q_hat": RandomForestRegressor(2, max_depth=3), "shard_size": 100}
    expected = answer(mcdist.evaluate(log, workers=1, **settings))
    settings |= {"out": "out", "report": False}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 3)
        mcdist.evaluate(log, **settings)
    with refused("now come out differently"):
        mcdist.evaluate(log, **settings | {"q_hat": RandomForestRegressor(2, max_depth=2)})
    resumed = mcdist.evaluate(log, workers=3, **settings)
    assert (resumed.executor["resumed"], answer(resumed)) == (3, expected)
    assert mcdist.evaluate(log, **settings | {"behavior": LogisticRegression(C=1e-3)}).value != resumed.value


@pytest.mark.slow
def test_the_command_takes_models_by_name():
    log = confounded_log(0, 500).assign(advice=1)
    log.to_csv("log.csv", index=False)
    models = ["behavior=sklearn.linear_model:LogisticRegression", "q_hat=sklearn.linear_model:LinearRegression"]
    words = ["data=log.csv", "features=[severity,age]", "target=action:advice", "estimators=[doubly_robust]"]
    subprocess.run([*COMMAND, *words, *models, "out=out", "report=false"], check=True)
    assert mcdist.load("out").value == pytest.approx(mcdist.evaluate(log, target={"*": 1}, **LINEAR).value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"behavior": LogisticRegression()}, "a classifier with features"),
        ({"estimators": ["doubly_robust"], "q_hat": DummyRegressor()}, "Name them with features"),
        ({"features": FEATURES, "behavior": LinearRegression()}, "with fit and predict_proba"),
        ({"features": FEATURES, "behavior": LogisticRegression(C=-1)}, "Fitting LogisticRegression failed"),
        (
            {"features": FEATURES, "behavior": "estimate", "columns": {"cluster": "step"}},
            "too few episodes or clusters",
        ),
        ({"features": FEATURES, "target": lambda x: 1}, "marked with mcdist.batched"),
        ({"features": FEATURES, "target": mcdist.batched(lambda x: x)}, "2 probabilities that sum to 1"),
        ({"features": FEATURES, "target": mcdist.batched(lambda x, rng: 1)}, "cannot take rng"),
        ({"features": FEATURES, "target": mcdist.batched(lambda x: np.random.rand(len(x)) < 0.5)}, "the same answer"),
        ({"features": ["height"]}, "height"),
        ({**ROBUST, "target": "prob:p_0"}, "needs the whole target"),
        ({"target": "prob:age"}, "row .*, column age"),
        ({"target": "probs:q_"}, "No column's name starts with q_"),
        ({"target": "probs:p_"}, "sum to 0.9"),
        ({"target": "probs:r_"}, "needs a column r_1"),
    ],
)
def test_bad_features_and_models_are_refused(settings, message):
    log = with_probabilities(confounded_log(0, 200)).assign(p_0=0.5, p_1=0.4, r_0=1)
    with refused(message):
        mcdist.evaluate(log, **settings)


def test_scikit_learn_is_needed_only_to_fit(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    log = with_probabilities(confounded_log(0, 200))
    assert mcdist.evaluate(log, target=by_age, features=FEATURES).value is not None
    with refused(r"pip install 'mcdist\[features\]'"):
        mcdist.evaluate(log, target=by_age, **ROBUST)


class Renaming(DecisionTreeClassifier):
    """As LightGBM does."""

    def fit(self, x, y):
        return super().fit(x.rename(columns=lambda name: name.replace(" ", "_")), y)


@pytest.mark.parametrize("given_as", ["state", "features"])
@pytest.mark.parametrize(
    "fitted",
    [
        lambda x, y: DecisionTreeClassifier().fit(x, y),
        lambda x, y: DecisionTreeClassifier().fit(x[["age"]], y),
        lambda x, y: mcdist.batched(DecisionTreeClassifier().fit(x, y).predict),
        lambda x, y: Pipeline([("nothing", "passthrough"), ("tree", DecisionTreeClassifier())]).fit(x, y),
        lambda x, y: Renaming().fit(x, y),
    ],
)
def test_a_model_gets_its_columns_in_its_own_order(given_as, fitted):
    age, dose, action = np.random.default_rng(0).integers(2, size=(3, 200))
    log = pd.DataFrame({"age": age, "last dose": dose, "action": action, "reward": action == age, "behavior_prob": 0.5})
    names = {given_as: ["age", "last dose"]}
    settings = {"columns": ONE_STEP | names} if given_as == "state" else {"columns": ONE_STEP, **names}
    result = mcdist.evaluate(log, target=fitted(log[["last dose", "age"]], age), **settings)
    assert result.estimates["weighted"].value == 1


def test_a_model_that_knows_only_some_columns_of_the_state():
    log = pd.DataFrame({"age": [0, 1], "dose": [1, 0], "action": [0, 1], "reward": 1, "behavior_prob": 0.5})
    model = DecisionTreeClassifier().fit(log[["dose", "age"]].rename(columns={"dose": "mg"}), log.action)
    with refused("fitted on the columns mg, age, but a state has age, dose"):
        mcdist.evaluate(log, target=model, columns=ONE_STEP | {"state": ["age", "dose"]})


class Counting(LogisticRegression):
    """Like XGBoost, it needs the classes 0 to k - 1."""

    def fit(self, x, y):
        assert set(y) == set(range(len(set(y))))
        return super().fit(x, y)


def test_an_action_that_some_folds_lack():
    log = confounded_log(0, 400).assign(action=lambda log: 2 * log.action)
    log.loc[0, "action"] = 1
    results = [
        mcdist.evaluate(log, target={"*": 2}, features=FEATURES, behavior=model)
        for model in (Counting(), LogisticRegression())
    ]
    assert results[0].value == results[1].value


@pytest.mark.parametrize("settings", [{"by": "action"}, {"by": "reward"}, {"features": ["age", "action"]}])
def test_what_came_after_the_action_chooses_no_segment_and_fits_no_model(settings):
    with refused("was not known before the action"):
        mcdist.evaluate(with_probabilities(confounded_log(0, 200)), target="uniform", **settings)


def test_a_model_gets_an_envs_state_columns_by_name():
    game = mcdist.envs.blackjack()
    states = pd.DataFrame({name: game.space.states.columns[name].to_pylist() for name in ("dealer", "sum")})
    tree = DecisionTreeClassifier().fit(states, np.where(states["sum"] >= 20, "stick", "hit"))
    assert mcdist.solve(game, target=tree).value == pytest.approx(mcdist.solve(game, target="stick_20").value)


def test_returns_that_never_vary_are_not_scaled_by_the_mean_weight():
    action = np.random.default_rng(0).integers(2, size=2000)
    result = mcdist.evaluate(
        {"action": action, "reward": action, "behavior_prob": 0.5}, target=[0, 1], columns=ONE_STEP
    )
    assert (result.value, result.interval) == (1, None)
