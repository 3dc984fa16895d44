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
from mcdist.policies.default_models import ScikitModel

ROUNDS = 10
STEP = "step"  # the name of that feature


@dataclass(eq=False)
class FittedQ:
    by_fold: list[list[FittedModel]]  # a regressor for each action
    takes_step: bool  # as a last feature, since it tells how many steps are left

    def __call__(self, rows: LogRows) -> np.ndarray:
        """The action values by [row, action]."""
        assert rows.features is not None
        features = rows.features.with_column(STEP, steps_of(rows)) if self.takes_step else rows.features
        fold = folds(rows)
        q = np.empty((len(features), len(self.by_fold[0])))
        for number in np.unique(fold):
            q[fold == number] = _predict(self.by_fold[number], features[fold == number])
        return q


def fit_q(given: ScikitModel | None, fitting: Fitting) -> list[FittedQ]:
    """A Q for each target. With one step an episode, all have the same."""
    targets, facts = fitting.row_policies, fitting.facts
    if not facts.recurs:
        parts = training_rows(fitting).outside_each_fold()
        by_fold = [_regress(given, part.features, part.action, part.reward, facts.actions) for part in parts]
        return [FittedQ(by_fold, takes_step=False)] * len(targets)
    parts = training_rows(fitting, targets).outside_each_fold()
    return [
        FittedQ([_iterate(given, part, part.targets[:, target], facts.gamma) for part in parts], takes_step=True)
        for target in range(len(targets))
    ]


def _iterate(given: ScikitModel | None, rows: TrainingRows, target: np.ndarray, gamma: float) -> list[FittedModel]:
    features = rows.features.with_column(STEP, rows.step)
    actions = target.shape[1]
    goes_on = np.roll(rows.step, -1) > 0
    regressors = _regress(given, features, rows.action, _logged_returns(rows, gamma), actions)
    for _ in range(min(ROUNDS, rows.step.max())):
        value = (target * _predict(regressors, features)).sum(axis=1)
        gain = rows.reward + gamma * goes_on * np.roll(value, -1)
        regressors = _regress(given, features, rows.action, gain, actions)
    return regressors


def _logged_returns(rows: TrainingRows, gamma: float) -> np.ndarray:
    """The return from each row on."""
    episode = ((rows.step == 0).cumsum() - 1).astype(np.uint32)
    steps = backward.Steps(episode, np.arange(len(episode), dtype=np.uint32), rows.reward)
    gains = np.empty(len(episode))
    backward.on_policy(steps, gamma, np.empty(episode[-1] + 1), gains)
    return gains


def _regress(
    given: ScikitModel | None, features: Features, action: np.ndarray, gain: np.ndarray, actions: int
) -> list[FittedModel]:
    """A regressor for each action. An action that no row has gets the mean of all."""
    mean = fit_regressor(given, features[:1], gain.mean(keepdims=True))
    taken = (action == number for number in range(actions))
    return [fit_regressor(given, features[rows], gain[rows]) if rows.any() else mean for rows in taken]


def _predict(regressors: list[FittedModel], features: Features) -> np.ndarray:
    return np.column_stack([regressor(features) for regressor in regressors])
