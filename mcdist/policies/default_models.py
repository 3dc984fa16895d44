"""The models that mcdist fits where the user gives none: the better of a linear one and boosted trees."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.core.features import Features

ScikitModel = Any  # anything with scikit-learn's methods
Loss = Callable[[ScikitModel, np.ndarray, np.ndarray], float]
MOST_CATEGORIES = 255  # that scikit-learn's trees take. Rarer ones are pooled


def classifier(features: Features, action: np.ndarray, held_out: np.ndarray) -> ScikitModel:
    """It takes `features.numbers()`."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    def loss(model: ScikitModel, x: np.ndarray, y: np.ndarray) -> float:
        return float(log_loss(y, model.predict_proba(x), labels=model.classes_))

    return _better(LogisticRegression(max_iter=1000), HistGradientBoostingClassifier, features, action, held_out, loss)


def regressor(features: Features, outcome: np.ndarray, held_out: np.ndarray) -> ScikitModel:
    """It takes `features.numbers()`."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import Ridge

    def loss(model: ScikitModel, x: np.ndarray, y: np.ndarray) -> float:
        return float(np.square(model.predict(x) - y).mean())

    return _better(Ridge(), HistGradientBoostingRegressor, features, outcome, held_out, loss)


def _better(
    linear: ScikitModel, boosting: type, features: Features, y: np.ndarray, held_out: np.ndarray, loss: Loss
) -> ScikitModel:
    """The linear model or the trees, whichever has the smaller loss on the rows held out."""
    x = features.numbers()
    is_text = np.array([not feature.is_number for feature in features.columns])
    linear = _encoding_for(linear, is_text).fit(x[~held_out], y[~held_out])
    trees = _fitted_trees(boosting, x, y, held_out, is_text)
    if loss(trees, x[held_out], y[held_out]) < loss(linear, x[held_out], y[held_out]):
        return trees
    return linear.fit(x, y)


def _encoding_for(linear: ScikitModel, is_text: np.ndarray) -> ScikitModel:
    """A column for each text, and the mean for a missing number, beside a column that marks it."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    if not is_text.any():
        return make_pipeline(numbers, linear)
    texts = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((numbers, ~is_text), (texts, is_text)), linear)


def _fitted_trees(
    boosting: type, x: np.ndarray, y: np.ndarray, held_out: np.ndarray, is_text: np.ndarray
) -> ScikitModel:
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder

    trees = boosting(max_leaf_nodes=8, l2_regularization=1.0, early_stopping=True, n_iter_no_change=5, random_state=0)
    if not is_text.any():
        return trees.fit(x[~held_out], y[~held_out], X_val=x[held_out], y_val=y[held_out])
    texts = OrdinalEncoder(max_categories=MOST_CATEGORIES, handle_unknown="use_encoded_value", unknown_value=np.nan)
    encoder = make_column_transformer((texts, is_text), remainder="passthrough")
    x = encoder.fit_transform(x)  # which puts the texts first
    trees.set_params(categorical_features=np.arange(is_text.sum()))
    trees.fit(x[~held_out], y[~held_out], X_val=x[held_out], y_val=y[held_out])
    return make_pipeline(encoder, trees)
