"""Action values as a function of a log's features: fitted Q evaluation (Le, Voloshin and Yue, 2019).

Q(x, a) is regressed on R + gamma V(x'), with V(x) the sum of target(a | x) Q(x, a), again and again. It starts from
the logged returns, so that whatever lies beyond ROUNDS steps is valued as the behavior left it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.estimators.base import Fitting
from mcdist.estimators.sample import steps_of, take_sample
from mcdist.estimators.terms import backward
from mcdist.policies import models

ROUNDS = 10


@dataclass(eq=False)
class FittedQ:
    by_fold: list[list[Any]]  # a regressor for each action
    timed: bool  # whether the step is the last feature, as it tells how many are left

    def __call__(self, rows: LogRows) -> np.ndarray:
        """By [row, action]."""
        assert rows.features is not None
        x = np.column_stack([rows.features, steps_of(rows)]) if self.timed else rows.features
        q, fold = np.empty((len(x), len(self.by_fold[0]))), models.folds(rows)
        for number in np.unique(fold):
            q[fold == number] = _predict(self.by_fold[number], x[fold == number])
        return q


def fit_q(given: Any, fitting: Fitting) -> list[FittedQ]:
    """For each target. With one step an episode, all have the same."""
    targets, facts = fitting.row_policies, fitting.facts
    sample = take_sample(fitting, targets if facts.recurs else ())
    parts = [models.Sample(*(column[rows] for column in sample)) for rows in models.training_rows(sample)]
    if not facts.recurs:
        by_fold = [_regress(given, part.features, part.action, part.reward, facts.actions) for part in parts]
        return [FittedQ(by_fold, timed=False)] * len(targets)
    return [
        FittedQ([_iterate(given, part, part.targets[:, target], facts.gamma) for part in parts], timed=True)
        for target in range(len(targets))
    ]


def _iterate(given: Any, sample: models.Sample, target: np.ndarray, gamma: float) -> list[Any]:
    x, actions = np.column_stack([sample.features, sample.step]), target.shape[1]
    goes_on = np.roll(sample.step, -1) > 0
    regressors = _regress(given, x, sample.action, _logged_returns(sample, gamma), actions)
    for _ in range(min(ROUNDS, sample.step.max())):
        value = (target * _predict(regressors, x)).sum(axis=1)
        gain = sample.reward + gamma * goes_on * np.roll(value, -1)
        regressors = _regress(given, x, sample.action, gain, actions)
    return regressors


def _logged_returns(sample: models.Sample, gamma: float) -> np.ndarray:
    """From each row on."""
    episode = ((sample.step == 0).cumsum() - 1).astype(np.uint32)
    steps = backward.Steps(episode, np.arange(len(episode), dtype=np.uint32), sample.reward)
    gains = np.empty(len(episode))
    backward.on_policy(steps, gamma, np.empty(episode[-1] + 1), gains)
    return gains


def _regress(given: Any, x: np.ndarray, action: np.ndarray, y: np.ndarray, actions: int) -> list[Any]:
    """An action that no row has gets the mean of all."""
    mean = models.regressor(given, x[:1], y.mean(keepdims=True))
    taken = (action == number for number in range(actions))
    return [models.regressor(given, x[rows], y[rows]) if rows.any() else mean for rows in taken]


def _predict(regressors: list[Any], x: np.ndarray) -> np.ndarray:
    return np.column_stack([models.predicted(regressor, "predict", x) for regressor in regressors])
