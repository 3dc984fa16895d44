"""Models of a log's features, cross-fitted: no row is scored by a model that saw its episode or cluster."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.errors import McdistError
from mcdist.io.usercode import load_object, user_code

FOLDS = 4
FEWEST_ROWS = 20  # to fit a model on; fewer get their mean
HELD_OUT = 5  # one row in so many chooses between mcdist's own two models


class Sample(NamedTuple):
    """Rows to fit on: whole episodes, one after another, each in time order."""

    fold: np.ndarray
    step: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    features: np.ndarray
    targets: np.ndarray  # [row, target, action], for the targets asked for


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
    return (scrambled(~units(rows).astype(np.int64)) * FOLDS).astype(np.int64)


def recognise_model(setting: str, given: Any, own: str, method: str) -> Any:
    """The user's estimator, or None for the word `own`, which leaves the choice to mcdist."""
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise McdistError("Fitting on features needs scikit-learn: pip install 'mcdist[features]'.") from None
    if isinstance(given, str) and given == own:
        return None
    given = load_object(given) if isinstance(given, str) else given
    with user_code(f"Building {setting}"):
        model = given() if inspect.isclass(given) else given
    if not (hasattr(model, "fit") and hasattr(model, method)):
        raise McdistError(f"{setting} must be {own}, or a scikit-learn estimator with fit and {method}.")
    return model


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _one_thread(kinds: Sequence[str] = ("openmp", "blas")) -> Any:
    """On a busy machine, a model's own threads spend their time waiting for each other. They also reorder its sums."""
    return _thread_pools().select(user_api=list(kinds)).limit(limits=1)


def _fit(given: Any, x: np.ndarray, y: np.ndarray) -> Any:
    """A fitted copy. Seeds that are unset become 0, so that a run can be repeated."""
    from sklearn.base import clone

    with user_code(f"Fitting {type(given).__name__}"), _one_thread():
        model = clone(given)
        unset = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
        return model.set_params(**dict.fromkeys(unset, 0)).fit(x, y)


def _better(
    linear: Any, trees: type, x: np.ndarray, y: np.ndarray, held: np.ndarray, loss: Callable[..., float]
) -> Any:
    """A linear model or boosted trees, whichever does better on the rows held out."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    linear = make_pipeline(StandardScaler(), linear)
    trees = trees(max_leaf_nodes=8, l2_regularization=1.0, early_stopping=True, n_iter_no_change=5, random_state=0)
    with _one_thread():
        linear.fit(x[~held], y[~held])
        trees.fit(x[~held], y[~held], X_val=x[held], y_val=y[held])
        return trees if loss(trees, x[held], y[held]) < loss(linear, x[held], y[held]) else linear.fit(x, y)


def classifier(given: Any, x: np.ndarray, action: np.ndarray) -> Any:
    from sklearn.dummy import DummyClassifier
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    held, firsts = np.arange(len(x)) % HELD_OUT == 0, np.unique(action, return_index=True)[1]
    held[firsts] = False  # so that every action is learned
    if len(x) < FEWEST_ROWS or len(firsts) == 1 or not held.any():
        return DummyClassifier().fit(x, action)
    if given is not None:
        return _fit(given, x, action)

    def loss(model: Any, x: np.ndarray, y: np.ndarray) -> float:
        return float(log_loss(y, model.predict_proba(x), labels=model.classes_))

    return _better(LogisticRegression(max_iter=1000), HistGradientBoostingClassifier, x, action, held, loss)


def regressor(given: Any, x: np.ndarray, y: np.ndarray) -> Any:
    from sklearn.dummy import DummyRegressor
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import Ridge

    if len(x) < FEWEST_ROWS:
        return DummyRegressor().fit(x, y)
    if given is not None:
        return _fit(given, x, y)

    def loss(model: Any, x: np.ndarray, y: np.ndarray) -> float:
        return float(np.square(model.predict(x) - y).mean())

    return _better(Ridge(), HistGradientBoostingRegressor, x, y, np.arange(len(x)) % HELD_OUT == 0, loss)


def predicted(model: Any, method: str, x: np.ndarray) -> np.ndarray:
    with user_code(f"The model {type(model).__name__}"), _one_thread(["openmp"]):  # the limit of BLAS is not by thread
        answers = np.asarray(getattr(model, method)(x), float)
    if not np.isfinite(answers).all():
        raise McdistError(f"The model {type(model).__name__} predicted a number that is not finite.")
    return answers


def training_rows(sample: Sample) -> list[np.ndarray]:
    """For each fold, the rows of all the others."""
    if (sample.fold == sample.fold[0]).all():
        raise McdistError("The log has too few episodes or clusters to fit a model on some and score the others.")
    return [np.flatnonzero(sample.fold != fold) for fold in range(FOLDS)]
