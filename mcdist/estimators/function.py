"""An estimator given as the user's own function of weights and returns."""

from collections.abc import Callable

import numpy as np

from mcdist.errors import UserCodeError
from mcdist.estimators.base import Estimator, checked_terms
from mcdist.estimators.terms import backward
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.passes import Recurrence
from mcdist.estimators.terms.samples import Terms
from mcdist.io.usercode import user_code

ENOUGH_TO_CHECK = 64  # episodes in a block


class FunctionEstimator(Estimator):
    reads_steps = reads_states = False

    def __init__(self, function: Callable[[np.ndarray, np.ndarray], object]) -> None:
        named = function if hasattr(function, "__name__") else getattr(function, "func", type(function))
        self.function = function
        self.name = named.__name__
        self._checked = False

    def by_episode(self, batch: Batch) -> Terms:
        return self._terms(batch.weight, batch.gain)

    def by_visit(self, batch: Batch, scope: str) -> Terms:
        gains = np.empty(len(batch.block.episode))
        backward.on_policy(backward.Steps.of(batch.block), batch.gamma, np.empty(len(batch.block.cut)), gains)
        return self._terms(batch.by_visit(Recurrence(), scope).weights(), gains)

    def _terms(self, weight: np.ndarray, gain: np.ndarray) -> Terms:
        if self._checked:
            return self._call(weight, gain)
        terms = self._call(weight.copy(), gain.copy())
        if len(gain) > 1:
            self._check_apart(weight, gain, terms)
        self._checked = len(gain) >= ENOUGH_TO_CHECK
        return terms

    def _check_apart(self, weight: np.ndarray, gain: np.ndarray, terms: Terms) -> None:
        """Episodes come in blocks of any size, so a mean or a quantile taken inside would make the answer arbitrary."""
        half = len(gain) // 2
        extremes = [slice(i, i + 1) for i in (weight.argmax(), gain.argmax(), gain.argmin())]
        for part in [slice(half), slice(half, None), *extremes]:
            apart = self._call(weight[part].copy(), gain[part].copy())
            together = terms.take(np.arange(len(gain))[part])
            if not np.allclose(apart.plain(), together.plain(), rtol=1e-9, atol=0):
                raise UserCodeError(
                    f"The estimator {self.name} must give each episode's terms from that episode alone. "
                    "To divide by a sum, such as that of the weights, return (X, D)."
                )

    def _call(self, weight: np.ndarray, gain: np.ndarray) -> Terms:
        with user_code(f"The estimator {self.name}"):
            terms = self.function(weight, gain)
        return checked_terms(self.name, terms, len(gain))
