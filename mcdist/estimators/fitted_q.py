"""Action values as a function of a log's features: fitted Q evaluation (Le, Voloshin and Yue, 2019).

Q(x, a) is regressed on R + gamma V(x'), with V(x) the sum of target(a | x) Q(x, a), again and again. It starts from
the logged returns, so that whatever lies beyond ROUNDS steps is valued as the behavior left it.
"""

from dataclasses import dataclass

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.features import Features
from mcdist.estimators.base import Fitting
from mcdist.estimators.terms import backward
from mcdist.estimators.training_rows import steps_of, training_rows
from mcdist.policies.crossfit import FittedModel, TrainingRows, fit_regressor, folds
from mcdist.policies.default_models import DefaultRegressor, ScikitModel

ROUNDS = 10
STEP = "step"  # the name of that feature


@dataclass(eq=False)
class FittedQ:
    by_fold: list[list[FittedModel]]  # a regressor for each action
    takes_step: bool  # as a last feature, since it tells how many steps are left

    def at(self, rows: LogRows, wanted: np.ndarray) -> np.ndarray:
        """The action values by [row, action], or 0 where they are not `wanted`."""
        assert rows.features is not None
        features = rows.features.with_column(STEP, steps_of(rows)) if self.takes_step else rows.features
        fold = folds(rows)
        q = np.zeros(wanted.shape)
        for number, regressors in enumerate(self.by_fold):
            _predict(regressors, features, wanted & (fold == number)[:, None], q)
        return q


def fit_q(given: ScikitModel | None, fitting: Fitting) -> list[FittedQ]:
    """A Q for each target. With one step an episode, all have the same."""
    targets, facts = fitting.row_policies, fitting.facts
    if not facts.recurs:
        models = _unfitted(given, facts.actions)
        parts = training_rows(fitting).outside_each_fold()
        by_fold = [_regress(models, part.features, part.action, part.reward) for part in parts]
        return [FittedQ(by_fold, takes_step=False)] * len(targets)
    parts = training_rows(fitting, targets).outside_each_fold()
    fitted = []
    for target in range(len(targets)):
        by_round = [_unfitted(given, facts.actions) for _ in range(ROUNDS + 1)]
        by_fold = [_iterate(by_round, part, part.targets[:, target], facts.gamma) for part in parts]
        fitted.append(FittedQ(by_fold, takes_step=True))
    return fitted


def _unfitted(given: ScikitModel | None, actions: int) -> list[ScikitModel]:
    """A model for each action, to be fitted in every fold."""
    return [DefaultRegressor() if given is None else given for _ in range(actions)]


def _iterate(
    by_round: list[list[ScikitModel]], rows: TrainingRows, target: np.ndarray, gamma: float
) -> list[FittedModel]:
    features = rows.features.with_column(STEP, rows.step)
    follows = rows.step > 0  # an episode's first row is no row's next
    wanted = (target > 0) & follows[:, None]
    regressors = _regress(by_round[0], features, rows.action, _logged_returns(rows, gamma))
    for models in by_round[1 : rows.step.max() + 1]:
        q = np.zeros(target.shape)
        _predict(regressors, features, wanted, q)
        gain = rows.reward + gamma * np.roll((target * q).sum(axis=1), -1)
        regressors = _regress(models, features, rows.action, gain)
    return regressors


def _logged_returns(rows: TrainingRows, gamma: float) -> np.ndarray:
    """The return from each row on."""
    episode = ((rows.step == 0).cumsum() - 1).astype(np.uint32)
    steps = backward.Steps(episode, np.arange(len(episode), dtype=np.uint32), rows.reward)
    gains = np.empty(len(episode))
    backward.on_policy(steps, gamma, np.empty(episode[-1] + 1), gains)
    return gains


def _regress(models: list[ScikitModel], features: Features, action: np.ndarray, gain: np.ndarray) -> list[FittedModel]:
    """A regressor for each action. An action that no row has gets the mean of all."""
    regressors = []
    for number, model in enumerate(models):
        rows = np.flatnonzero(action == number)
        if len(rows):
            regressors.append(fit_regressor(model, features[rows], gain[rows]))
        else:
            regressors.append(fit_regressor(model, features[:1], gain.mean(keepdims=True)))
    return regressors


def _predict(regressors: list[FittedModel], features: Features, wanted: np.ndarray, q: np.ndarray) -> None:
    """Fill in `q` where it is wanted. A target that takes one action needs one prediction a row, of however many."""
    for action, regressor in enumerate(regressors):
        rows = np.flatnonzero(wanted[:, action])
        if len(rows):
            q[rows, action] = regressor(features[rows])
