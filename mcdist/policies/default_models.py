"""The models that mcdist fits where the user gives none: a linear one, or boosted trees if those do better."""

from typing import Any

import numpy as np

from mcdist.core.features import Features

ScikitModel = Any  # anything with scikit-learn's methods
MOST_CATEGORIES = 255  # that scikit-learn's trees take. Rarer ones are pooled
TREES = {
    "learning_rate": 0.2,
    "max_leaf_nodes": 8,
    "l2_regularization": 1.0,
    "early_stopping": True,
    "n_iter_no_change": 5,
    "random_state": 0,
}


class DefaultModel:
    """Fits one thing in each fold. The first fold tries both kinds, and the others take the one that did better."""

    def __init__(self) -> None:
        self.takes_trees: bool | None = None

    def linear(self) -> ScikitModel:
        raise NotImplementedError

    def trees(self) -> ScikitModel:
        raise NotImplementedError

    def loss(self, model: ScikitModel, x: np.ndarray, y: np.ndarray) -> float:
        raise NotImplementedError

    def fit(self, features: Features, y: np.ndarray, held_out: np.ndarray) -> ScikitModel:
        """A model of `features.numbers()`. The rows `held_out` stop the trees, and choose between the kinds."""
        x = features.numbers()
        linear = _Encoded(self.linear(), features)
        is_seen = ~np.isnan(x[~held_out]).all(axis=0)  # scikit-learn's trees fail on a column without any value
        if self.takes_trees is False or not is_seen.any():
            return linear.fit(x, y)
        trees = _fitted_trees(self.trees(), x, y, held_out, linear.is_text, is_seen)
        if self.takes_trees is None:
            linear.fit(x[~held_out], y[~held_out])
            self.takes_trees = self.loss(trees, x[held_out], y[held_out]) < self.loss(linear, x[held_out], y[held_out])
        return trees if self.takes_trees else linear.fit(x, y)


class DefaultClassifier(DefaultModel):
    def linear(self) -> ScikitModel:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(max_iter=1000)

    def trees(self) -> ScikitModel:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier(**TREES)

    def loss(self, model: ScikitModel, x: np.ndarray, y: np.ndarray) -> float:
        """The log loss. The actions count from 0, and the model knows them all."""
        chances = model.predict_proba(x)[np.arange(len(y)), y]
        return float(-np.log(np.maximum(chances, np.finfo(float).eps)).mean())


class DefaultRegressor(DefaultModel):
    def linear(self) -> ScikitModel:
        from sklearn.linear_model import Ridge

        return Ridge()

    def trees(self) -> ScikitModel:
        from sklearn.ensemble import HistGradientBoostingRegressor

        return HistGradientBoostingRegressor(**TREES)

    def loss(self, model: ScikitModel, x: np.ndarray, y: np.ndarray) -> float:
        return float(np.square(model.predict(x) - y).mean())


class _Encoded:
    """A linear model on standard scores, with a column for each text, and one that marks each number that is missing.

    scikit-learn's pipeline for this checks its input at every stage, which takes longer than the model does.
    """

    def __init__(self, model: ScikitModel, features: Features) -> None:
        self.model = model
        self.is_text = np.array([not feature.is_number for feature in features.columns])
        self.texts = [len(feature.texts) for feature in features.columns if not feature.is_number]

    def fit(self, x: np.ndarray, y: np.ndarray) -> "_Encoded":
        numbers = np.ma.masked_invalid(x[:, ~self.is_text].T.copy())
        self.mean = numbers.mean(axis=1).filled(0)
        spread = numbers.std(axis=1).filled(0)
        self.spread = np.where(spread > 1e-12 * np.abs(self.mean), spread, 1)  # or else it is constant
        self.is_marked = np.ma.getmaskarray(numbers).any(axis=1)
        self.model.fit(self._encoded(x), y)
        return self

    def _encoded(self, x: np.ndarray) -> object:
        from scipy import sparse

        scores = ((x[:, ~self.is_text] if self.texts else x) - self.mean) / self.spread
        is_missing = np.isnan(scores)
        scores[is_missing] = 0
        if self.is_marked.any():
            scores = np.hstack([scores, is_missing[:, self.is_marked]])
        if not self.texts:
            return scores
        columns = [sparse.csr_array(scores)]
        for texts, places in zip(self.texts, x[:, self.is_text].T, strict=True):
            columns.append(sparse.eye_array(texts + 1, format="csr")[np.nan_to_num(places, nan=texts).astype(int)])
        return sparse.hstack(columns, format="csr")

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.model.classes_)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.predict(self._encoded(x)))

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.predict_proba(self._encoded(x)))


def _fitted_trees(
    trees: ScikitModel, x: np.ndarray, y: np.ndarray, held_out: np.ndarray, is_text: np.ndarray, is_seen: np.ndarray
) -> ScikitModel:
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder

    if is_seen.all() and not is_text.any():
        return trees.fit(x[~held_out], y[~held_out], X_val=x[held_out], y_val=y[held_out])
    texts = OrdinalEncoder(max_categories=MOST_CATEGORIES, handle_unknown="use_encoded_value", unknown_value=np.nan)
    encoder = make_column_transformer((texts, is_text & is_seen), ("passthrough", ~is_text & is_seen))
    x = encoder.fit_transform(x)  # which puts the texts first
    trees.set_params(categorical_features=(is_text & is_seen).sum() > np.arange(x.shape[1]))
    trees.fit(x[~held_out], y[~held_out], X_val=x[held_out], y_val=y[held_out])
    return make_pipeline(encoder, trees)
