"""The estimators, and the tallies that a set of them needs."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Recurrence(NamedTuple):
    """A setting of the backward pass in `returns`."""

    leak: float | None = None
    variate: bool = False


WEIGHTED = ("weighted", "weighted_discounting_aware")  # these divide by the sum of d, the rest by the count
BY_STEP = "weighted_per_decision"


def recurrence(estimator: str, gamma: float) -> Recurrence:
    if estimator.endswith("discounting_aware"):
        return Recurrence(1.0 - gamma)
    if estimator in ("per_decision", "doubly_robust"):
        return Recurrence(1.0, estimator == "doubly_robust")
    return Recurrence()


class Slot(NamedTuple):
    """One tally: records by key."""

    kind: str  # moments, sequential (constant step size), by_step, or paired
    target: int
    scope: str  # start (keyed by segment) or cells
    estimator: str
    visits: str = "first"


@dataclass(frozen=True)
class Request:
    """What to tally from each block."""

    estimators: tuple[str, ...] = ("weighted",)
    on_policy: tuple[bool, ...] = (True,)  # by target
    gamma: float = 1.0
    values: str = "start"
    visits: tuple[str, ...] = ("first",)
    step_size: float | None = None
    recurs: bool = True  # whether an episode may visit a state twice
    start_state: int | None = None  # the only one, which every-visit start values need
    paired: bool = False  # the last target is the behavior, for the others to be compared with
    extremes: bool = False  # keep the lowest and highest return
    folds: bool = False  # keep even and odd episodes apart: a cell is 2 * pair + parity
    q_hat: tuple[np.ndarray, ...] = ()  # by target: [parity that it serves, state, action]

    def slot(self, target: int, scope: str, estimator: str, visits: str = "first") -> Slot:
        """The tally that answers for an estimator. Estimators that coincide share one."""
        if self.on_policy[target] and estimator != "doubly_robust":
            estimator = "weighted"
        elif self.gamma == 1 and estimator.endswith("discounting_aware"):
            estimator = "weighted" if estimator in WEIGHTED else "ordinary"
        if not self.recurs or (scope == "start" and self.start_state is None):
            visits = "first"
        kind = "sequential" if self.step_size else "by_step" if estimator == BY_STEP else "moments"
        return Slot(kind, target, scope, estimator, visits)

    def weights(self, target: int, scope: str) -> Slot:
        """The first-visit weighted tally, by which every estimate's weights are judged."""
        return Slot("moments", target, scope, "weighted")

    @functools.cached_property
    def slots(self) -> list[Slot]:
        slots = []
        for target in range(len(self.on_policy)):
            baseline = self.paired and target == len(self.on_policy) - 1
            for scope in ("start",) if self.values == "start" or baseline else ("start", "cells"):
                names = ("weighted",) if baseline else self.estimators
                asked = [self.slot(target, scope, name, visits) for name in names for visits in self.visits]
                slots += [self.weights(target, scope), *asked]
                if baseline and BY_STEP in self.estimators:
                    slots.append(Slot("by_step", target, scope, BY_STEP))
                if self.paired and scope == "start" and not baseline:
                    slots += [s._replace(kind="paired") for s in asked if (s.kind, s.visits) == ("moments", "first")]
        return list(dict.fromkeys(slots))
