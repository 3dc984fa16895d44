"""Probabilities and ratios that depend only on the state and action, and so can be looked up."""

import functools
from collections.abc import Sequence

import numpy as np

from mcdist.core.episodes import Outcomes, look_up

KEPT_RATIOS = 1 << 23  # of a block, whose segments each ask for every target's again


def ratio_table(target: np.ndarray, behavior: np.ndarray) -> np.ndarray:
    return np.divide(target, behavior, out=np.zeros(target.shape), where=behavior > 0)


def off_policy(targets: Sequence[np.ndarray | None], behavior: np.ndarray) -> list[np.ndarray | None]:
    """The targets, with None for each that is the behavior. Tables are the same policy only if they are equal."""
    return [None if target is None or np.array_equal(target, behavior) else target for target in targets]


class PairPolicies:
    """The behavior and the targets, as tables by state and action. A target is None where it is the behavior."""

    def __init__(self, behavior: np.ndarray, targets: Sequence[np.ndarray | None], changing: bool = False) -> None:
        self.behavior, self.targets, self.changing = behavior, targets, changing

    @functools.cached_property
    def ratios(self) -> list[np.ndarray | None]:
        return [None if target is None else ratio_table(target, self.behavior) for target in self.targets]

    @functools.cached_property
    def log_ratio_bound(self) -> float:
        """No ratio other than 0 lies beyond 2 to the power of plus or minus this."""
        if self.changing:
            return np.inf
        logs = (np.log2(ratios[ratios > 0]) for ratios in self.ratios if ratios is not None)
        return max((float(np.abs(each).max(initial=0)) for each in logs), default=0.0)


class PairOutcomes(Outcomes):
    """Outcomes whose probabilities are looked up by their pairs.

    `behavior` is given by step where the table does not hold throughout, as with exploring starts.
    """

    def __init__(
        self, pair: np.ndarray, reward: np.ndarray, policies: PairPolicies, behavior: np.ndarray | None = None
    ) -> None:
        self.states, self.actions = policies.behavior.shape
        self.pair = pair
        self.reward = reward
        self.policies = policies
        self.by_step = behavior
        self.log_ratio_bound = policies.log_ratio_bound if behavior is None else np.inf

    def behavior(self) -> np.ndarray:
        return look_up(self.policies.behavior, self.pair) if self.by_step is None else self.by_step

    def target(self, index: int) -> np.ndarray | None:
        table = self.policies.targets[index]
        return None if table is None else look_up(table, self.pair)

    def ratio(self, index: int) -> np.ndarray | None:
        if index not in self._ratios and len(self._ratios) * len(self.pair) > KEPT_RATIOS:
            self._ratios.clear()  # or a thousand targets would each keep an array by step
        return super().ratio(index)

    def _ratio(self, index: int) -> np.ndarray | None:
        if self.by_step is not None or self.policies.changing:
            return super()._ratio(index)
        table = self.policies.ratios[index]
        return None if table is None else look_up(table, self.pair)
