"""Models get a log's columns as they are: text, categories and missing values too."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from features import FEATURES, ONE_STEP, by_age, confounded_log
from helpers import near, refused
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC

import mcdist

COLUMNS = ["ward", "age", "visits", "smoker"]


def clinic(rows=4000):
    """The icu and those of unknown age are treated more, and do worse. Treating everyone is worth 0.5 - 1 - 0.4."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"ward": rng.choice(["icu", "general", "Süd, 2"], rows), "age": rng.normal(60, 9, rows)})
    log = log.assign(visits=rng.integers(5, size=rows), smoker=rng.random(rows) < 0.3)
    log.loc[rng.random(rows) < 0.2, "age"] = np.nan
    risk = 1.5 * (log.ward == "icu") + log.age.isna()
    chance = 1 / (1 + np.exp(0.5 - risk))
    log["action"] = 1 * (rng.random(rows) < chance)
    log["behavior_prob"] = np.where(log.action, chance, 1 - chance)
    return log.assign(reward=0.5 * log.action - 2 * risk + rng.normal(size=rows))


def encoding(model):
    numbers = SimpleImputer(add_indicator=True), make_column_selector(dtype_include="number")
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["ward"]), numbers), model)


def written(log, form):
    if form == "csv":
        log.to_csv("log.csv", index=False, na_rep="NA")
    elif form == "semicolons":
        log.to_csv("log.csv", index=False, sep=";", decimal=",")
    elif form == "parquet":
        log.to_parquet("log.parquet", row_group_size=700)
    frames = {"pandas": lambda: log, "polars": lambda: pl.from_pandas(log), "parquet": lambda: "log.parquet"}
    return frames.get(form, lambda: "log.csv")()


class Recorder(BaseEstimator):
    """A target that was fitted on a frame, and keeps the longest that it is shown."""

    classes_ = (0, 1)

    def __init__(self, names):
        self.feature_names_in_, self.shown = list(names), ()

    def predict_proba(self, x):
        self.shown = max(self.shown, x, key=len)
        return np.full((len(x), 2), 0.5)


def shown(data, names, **settings):
    recorder = Recorder(names)
    mcdist.evaluate(data, target=recorder, features=list(names), **{"columns": ONE_STEP, "workers": 1} | settings)
    return recorder.shown


@pytest.mark.parametrize("form", ["pandas", "polars", "csv", "semicolons", "parquet"])
def test_a_pipeline_as_the_target_gets_what_pandas_would_give_it(form):
    log = clinic()
    model = encoding(LogisticRegression()).fit(log[COLUMNS[::-1]], log.reward > -1)
    chance = model.predict_proba(log[COLUMNS[::-1]])[np.arange(len(log)), log.action]
    result = mcdist.evaluate(written(log, form), columns=ONE_STEP, target=model, features=COLUMNS)
    assert result.estimates["ordinary"].value == pytest.approx((chance / log.behavior_prob * log.reward).mean())


@pytest.mark.parametrize("form", ["pandas", "parquet", "saved"])
def test_types_and_the_order_of_categories_are_kept(form):
    log = clinic(600).assign(zip="01234", note=["NA", None, "None"] * 200)
    log["ward"] = pd.Categorical(log.ward, ["icu", "unused", "general", "Süd, 2"], ordered=True)
    log["band"] = pd.Categorical(log.visits, [4, 3, 2, 1, 0]) if form != "parquet" else 1  # which keeps only text's
    names = [*COLUMNS, "zip", "note", "band"]
    data = written(log, form) if form != "saved" else "saved"
    if form == "saved":
        shown(log, names, save="saved")
    pd.testing.assert_frame_equal(shown(data, names), log[names])


@settings(deadline=None, max_examples=25, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.none() | st.text(max_size=3), st.none() | st.floats(-1e9, 1e9)), max_size=20))
def test_any_texts_and_numbers_come_back(cells):
    log = pd.DataFrame([("a", 0.5), ("b", 1.5), *cells], columns=["text", "number"])
    log = log.assign(action=np.arange(len(log)) % 2, reward=1, behavior_prob=0.5)
    pd.testing.assert_frame_equal(shown(log, ["text", "number"]), log[["text", "number"]])


@pytest.mark.parametrize("own", [True, False])
def test_behavior_and_q_are_fitted_on_text_and_missing_values(own):
    models = {"behavior": encoding(LogisticRegression(max_iter=500)), "q_hat": encoding(LinearRegression())}
    settings = {"columns": ONE_STEP, "features": COLUMNS, "target": [0, 1], "estimators": ["doubly_robust"]}
    result = mcdist.evaluate(clinic(), **settings, **models if own else {"behavior": "estimate"})
    assert near(result.estimates["doubly_robust"], -0.9, errors=3) and result.estimates["doubly_robust"].stderr < 0.05


@pytest.mark.parametrize("features", [[*COLUMNS, "dose"], ["age", "dose"], ["dose"]])
def test_a_feature_may_be_missing_in_all_the_rows_of_an_action(features):
    log = clinic(600).assign(dose=lambda log: np.where(log.action, np.nan, log.visits), reward=lambda log: log.action)
    result = mcdist.evaluate(log, columns=ONE_STEP, features=features, target=[0, 1], estimators=["doubly_robust"])
    assert result.value == pytest.approx(1)


def test_a_function_need_not_know_of_another_targets_new_action():
    log = clinic(1000).assign(new=[2] + [1] * 999)
    halves = mcdist.batched(lambda x: np.full((len(x), 2), 0.5))
    result = mcdist.evaluate(log, columns=ONE_STEP, features=["age"], targets=[halves, "uniform", "action:new"])
    function, uniform, new = result.targets.values()
    assert function.estimates == uniform.estimates and (function.unsupported_rows, new.unsupported_rows) == (None, 1)


def test_a_regressor_gets_the_step_by_name():
    log = confounded_log(0, 300, steps=2)
    by_name = make_pipeline(make_column_transformer(("passthrough", [*FEATURES, "step"])), LinearRegression())
    by_place = make_pipeline(FunctionTransformer(lambda x: x[:, :3]), LinearRegression())
    settings = {"features": FEATURES, "target": by_age, "estimators": ["doubly_robust"], "behavior": "estimate"}
    values = [mcdist.evaluate(log, **settings, q_hat=model).value for model in (by_name, by_place)]
    assert values[0] == pytest.approx(values[1])


def test_a_model_that_takes_no_text_gets_categories():
    class Boosted(Recorder):
        __module__ = "lightgbm.sklearn"

    model = Boosted(["ward"])
    mcdist.evaluate(clinic(100), columns=ONE_STEP, target=model, features=["ward"])
    assert list(model.shown.ward.cat.categories) == ["Süd, 2", "general", "icu"]


def test_a_function_gets_a_frame_only_where_there_is_text():
    log = clinic(500)
    expected = (((log.ward == "icu") == log.action) * log.reward / log.behavior_prob).mean()
    log = log.assign(icu=np.where(log.ward == "icu", "yes", "no"))
    model = LogisticRegression(C=1e6).fit(pd.DataFrame({"icu": [0, 1]}), [0, 1])
    for target, features in [
        (mcdist.batched(lambda x: x["ward"] == "icu"), ["age", "ward"]),
        (mcdist.batched(lambda x: x[:, 1] > 0), ["age", "icu"]),
        (mcdist.greedy(model), ["icu"]),
    ]:
        result = mcdist.evaluate(log, columns=ONE_STEP, target=target, features=features)
        assert result.estimates["ordinary"].value == pytest.approx(expected)


def test_a_stray_word_among_numbers_is_refused_by_its_row():
    log = clinic(200).astype({"age": object})
    log.loc[7, "age"] = "sixty"
    with refused("row 9, column age: 'sixty' is not a finite number"):
        mcdist.evaluate(written(log, "csv"), columns=ONE_STEP, target=[0, 1], features=["age"])


def test_a_model_that_cannot_take_the_columns_says_why():
    with refused("(?s)Fitting LogisticRegression failed.*could not convert string"):
        mcdist.evaluate(clinic(200), columns=ONE_STEP, target=[0, 1], features=["ward"], behavior=LogisticRegression())


def test_a_classifier_is_said_to_be_sampled_and_greedy_is_not():
    x, action = np.random.default_rng(0).integers(2, size=(2, 2000))
    log = pd.DataFrame({"x": x, "action": action, "reward": 1.0 * (x == action), "behavior_prob": 0.5})
    model, settings = LogisticRegression(C=0.01).fit(x[:, None], x), {"columns": ONE_STEP, "features": ["x"]}
    sampled = mcdist.evaluate(log, target=model, **settings)
    assert "predict_proba" in sampled.verdict and sampled.value < 0.9
    for each in (model, LinearSVC().fit(log[["x"]], x)):
        chosen = mcdist.evaluate(log, target=mcdist.greedy(each), **settings)
        assert chosen.value == 1 and "predict_proba" not in chosen.verdict
    with refused("greedy takes a fitted model that has predict, not the class LinearSVC"):
        mcdist.greedy(LinearSVC)


def test_greedy_plays_an_env():
    game = mcdist.envs.blackjack()
    states = pd.DataFrame({name: game.space.states.columns[name].to_pylist() for name in ("dealer", "sum")})
    model = LogisticRegression(C=1e4).fit(states, np.where(states["sum"] >= 20, "stick", "hit"))
    assert mcdist.solve(game, target=mcdist.greedy(model)).value == mcdist.solve(game, target="stick_20").value
    assert "predict_proba" in mcdist.evaluate(game, target=model, episodes=100).verdict


@pytest.mark.parametrize("more", [{}, {"shard_size": 97, "by": "old"}, {"columns": {"cluster": "family"}}])
def test_counts_with_fitted_models_equal_the_repeated_log(more):
    log = confounded_log(0, 300, steps=2)
    log = log.assign(n=log.episode % 5, family=log.episode % 71, old=log.age > 0)
    copies = pd.concat(log.assign(episode=log.episode * 5 + copy)[log.n > copy] for copy in range(5))
    settings = {"targets": [by_age], "features": FEATURES, "estimators": ["weighted", "doubly_robust"]}
    settings |= {"behavior": LogisticRegression(), "q_hat": LinearRegression(), **more}
    whole = mcdist.evaluate(copies, **settings)
    counted = mcdist.evaluate(log, **settings | {"columns": more.get("columns", {}) | {"count": "n"}})
    assert counted.episodes == whole.episodes == 600
    for ours, theirs in zip(counted.rows(), whole.rows(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-12)


def test_counts_that_are_too_many_to_fit_on_are_refused():
    log = confounded_log(0, 100).assign(n=1e9)
    with refused("stands for 100,000,000,000 rows"):
        mcdist.evaluate(log, columns={"count": "n"}, features=FEATURES, behavior="estimate", target=by_age)
