"""Models of a log's features, cross-fitted: no row is scored by a model that saw its episode or cluster."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.features import Features
from mcdist.core.thread_pools import one_thread
from mcdist.errors import McdistError
from mcdist.io.usercode import load_object, user_code
from mcdist.policies.default_models import DefaultModel, ScikitModel
from mcdist.policies.frames import frame_for

FOLDS = 4
FEWEST_ROWS = 20  # to fit a model on; fewer get their mean
HELD_OUT = 5  # one row in so many chooses between mcdist's own two models

Method = Literal["predict", "predict_proba"]


class TrainingRows(NamedTuple):
    """Rows to fit on: whole episodes, one after another, each in time order."""

    fold: np.ndarray
    step: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    features: Features
    targets: np.ndarray  # [row, target, action], for the targets asked for

    def outside_each_fold(self) -> list["TrainingRows"]:
        if (self.fold == self.fold[0]).all():
            raise McdistError("The log has too few episodes or clusters to fit a model on some and score the others.")
        outside = (np.flatnonzero(self.fold != fold) for fold in range(FOLDS))
        return [TrainingRows._make(column[rows] for column in self) for rows in outside]


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """Numbers in [0, 1) that follow no pattern of a log's order (the mixer of SplitMix64)."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return (bits >> 11) * 2.0**-53


def units(rows: LogRows) -> np.ndarray:
    """The number of each row's cluster, or else of its episode."""
    return rows.episode if rows.cluster is None else np.repeat(rows.cluster, rows.lengths)


def folds(rows: LogRows) -> np.ndarray:
    """The fold of each row."""
    return (scrambled(~units(rows).astype(np.int64)) * FOLDS).astype(np.int64)


def recognise_model(setting: str, given: object, default: str, method: Method) -> ScikitModel | None:
    """The user's model, or None for the word `default`, which leaves the choice to mcdist."""
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise McdistError("Fitting on features needs scikit-learn: pip install 'mcdist[features]'.") from None
    if isinstance(given, str) and given == default:
        return None
    named = load_object(given) if isinstance(given, str) else given
    with user_code(f"Building {setting}"):
        model: ScikitModel = named() if inspect.isclass(named) else named
    if not (hasattr(model, "fit") and hasattr(model, method)):
        raise McdistError(f"{setting} must be {default}, or a scikit-learn estimator with fit and {method}.")
    return model


@dataclass(eq=False)
class FittedModel:
    """A model, and the form in which it takes features."""

    model: ScikitModel
    method: Method
    form: Callable[[Features], object] = Features.numbers

    def __call__(self, features: Features) -> np.ndarray:
        name = type(self.model).__name__
        with user_code(f"The model {name}"), one_thread("openmp"):  # the limit of BLAS is not by thread
            answers = np.asarray(getattr(self.model, self.method)(self.form(features)), float)
        if not np.isfinite(answers).all():
            raise McdistError(f"The model {name} predicted a number that is not finite.")
        return answers


def fit_classifier(given: ScikitModel | DefaultModel, features: Features, action: np.ndarray) -> FittedModel:
    """A classifier of the actions, which must count from 0 with no gap, as XGBoost needs them."""
    from sklearn.dummy import DummyClassifier

    first_of_each = np.unique(action, return_index=True)[1]
    held_out = _every_fifth(features)
    held_out[first_of_each] = False  # so that every action is learned
    if len(features) < FEWEST_ROWS or len(first_of_each) == 1 or not held_out.any():
        return FittedModel(DummyClassifier().fit(features.matrix, action), "predict_proba")
    return _fit(given, "predict_proba", features, action, held_out)


def fit_regressor(given: ScikitModel | DefaultModel, features: Features, outcome: np.ndarray) -> FittedModel:
    from sklearn.dummy import DummyRegressor

    if len(features) < FEWEST_ROWS:
        return FittedModel(DummyRegressor().fit(features.matrix, outcome), "predict")
    return _fit(given, "predict", features, outcome, _every_fifth(features))


def _fit(
    given: ScikitModel | DefaultModel, method: Method, features: Features, outcome: np.ndarray, held_out: np.ndarray
) -> FittedModel:
    if not isinstance(given, DefaultModel):
        return _fit_users(given, method, features, outcome)
    with one_thread():
        return FittedModel(given.fit(features, outcome, held_out), method)


def _every_fifth(features: Features) -> np.ndarray:
    return np.arange(len(features)) % HELD_OUT == 0


def _fit_users(given: ScikitModel, method: Method, features: Features, outcome: np.ndarray) -> FittedModel:
    """The user's model, fitted on a frame. One that fails on that, as x[:, 0] does, gets an array of numbers."""
    try:
        return _fit_copy(FittedModel(given, method, functools.partial(frame_for, given)), features, outcome)
    except McdistError as on_frame:
        if not features.are_numbers:
            raise
        try:
            return _fit_copy(FittedModel(given, method), features, outcome)
        except McdistError:
            raise on_frame from None


def _fit_copy(unfitted: FittedModel, features: Features, outcome: np.ndarray) -> FittedModel:
    """A fitted clone of the model. Its seeds that are unset become 0, so that a run can be repeated."""
    from sklearn.base import clone

    with user_code(f"Fitting {type(unfitted.model).__name__}"), one_thread():
        model = clone(unfitted.model)
        unset = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
        model.set_params(**dict.fromkeys(unset, 0))
        fitted = FittedModel(model.fit(unfitted.form(features), outcome), unfitted.method, unfitted.form)
    fitted(features[:FEWEST_ROWS])  # it must take this form to predict too
    return fitted
