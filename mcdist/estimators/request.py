"""The tallies that a set of estimators and targets needs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.clusters import ByCluster
from mcdist.estimators.distribution import Distribution
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.paired import Difference
from mcdist.estimators.sequential import ConstantStep
from mcdist.estimators.tally import StartMoments
from mcdist.policies.base import RowPolicy

if TYPE_CHECKING:
    from mcdist.estimators.totals import Totals


@dataclass(frozen=True)
class Request:
    """What to tally from each block."""

    estimators: tuple[Estimator, ...]
    on_policy: tuple[bool, ...]  # by target
    gamma: float
    actions: int
    recurs: bool  # whether an episode may visit a state twice
    start_state: int | None = None  # the only one, which every-visit start values need
    counted_steps: int | None = None  # visits count only before this step, if episodes are cut for the discount
    values: str = "start"
    visits: tuple[str, ...] = ("first",)
    step_size: float | None = None
    compared: bool = False  # the last target is the behavior, whose own value is wanted
    apart: bool = False  # each target plays its own episodes
    reference: int | None = None  # the target that differences are taken from, if any are
    quantiles: bool = False
    extremes: bool = False  # keep the lowest and highest return
    guarantor: Estimator = WEIGHTED  # whose tally the guaranteed interval is read from
    limit: int | None = None  # on an episode's steps, where that is part of the problem
    columns: frozenset[str] = frozenset()  # the names of a log's further columns, such as cluster, count and by
    row_policies: tuple[RowPolicy, ...] = ()  # a log's targets
    cell_pairs: np.ndarray | None = field(default=None, compare=False)  # if tables have only the pairs that occur

    @property
    def behavior(self) -> int:
        """Its number among the targets, where they are compared with it."""
        return len(self.on_policy) - 1

    @property
    def clustered(self) -> bool:
        return "cluster" in self.columns

    @functools.cached_property
    def of_segment(self) -> "Request":
        """What to tally for each segment."""
        return replace(self, values="start", quantiles=False, columns=self.columns - {"by"})

    def slot(self, target: int, scope: str, estimator: Estimator, visits: str | None = None) -> Slot:
        """The tally that answers for an estimator. Estimators that coincide share one."""
        estimator = estimator.simplest(self.on_policy[target], self.gamma)
        if self.step_size:
            estimator = ConstantStep(estimator, self.step_size)
        if not self.recurs or (scope == "start" and self.start_state is None):
            visits = "first"
        return Slot(target, scope, estimator, visits or self.visits[0])

    def weights(self, target: int, scope: str = "start") -> Slot:
        """The first-visit weighted tally, by which every estimate's weights are judged."""
        return Slot(target, scope, WEIGHTED)

    def guarantee(self, target: int) -> Slot:
        return Slot(target, "start", self.guarantor.simplest(self.on_policy[target], self.gamma))

    def distribution(self, target: int) -> Slot:
        return Slot(target, "start", Distribution())

    def by_cluster(self, slot: Slot) -> Slot | None:
        """The tally that gives a slot's error under clusters, if it is a ratio of sums over episodes."""
        if self.clustered and slot.visits == "first" and isinstance(slot.estimator.tally(slot), StartMoments):
            return Slot(slot.target, "start", ByCluster(slot.estimator))
        return None

    def compared_with(self, estimator: Estimator) -> Slot:
        """What an estimator's difference is taken from: the behavior's mean return, or its own estimate of a target."""
        assert self.reference is not None
        is_behavior = self.compared and self.reference == self.behavior and not estimator.solves_a_model
        return self.weights(self.reference) if is_behavior else self.slot(self.reference, "start", estimator)

    def difference(self, target: int, estimator: Estimator) -> Slot | None:
        """The tally of the differences themselves, where both estimates are plain means."""
        if not self.apart or self.reference in (None, target):
            return None
        own, other = self.slot(target, "start", estimator), self.compared_with(estimator)
        if all(self.on_policy[s.target] and s.estimator.is_plain_mean and s.visits == "first" for s in (own, other)):
            return Slot(target, "start", Difference(own.estimator, other.estimator))
        return None

    def pairing(self, target: int, estimator: Estimator) -> list[Slot]:
        """The tallies that give the error of a difference. Only first visits, averaged, have any."""
        own = self.slot(target, "start", estimator)
        if self.reference in (None, target) or self.step_size or own.visits != "first" or self.clustered:
            return []
        difference = self.difference(target, estimator)
        return [difference] if difference else estimator.pairing(own, self.compared_with(estimator))

    @functools.cached_property
    def slots(self) -> list[Slot]:
        """Checkpoints hold the tallies in this order."""
        slots = [self.weights(self.behavior)] if self.compared else []
        for target in range(len(self.on_policy) - self.compared):
            slots += [self.weights(target), *self._asked(target, "start"), self.guarantee(target)]
            slots += [slot for estimator in self.estimators for slot in self.pairing(target, estimator)]
            if self.values != "start":
                slots += [self.weights(target, self.values), *self._asked(target, self.values)]
            if self.quantiles:
                slots.append(self.distribution(target))
        if self.reference is not None:
            slots += map(self.compared_with, self.estimators)
        slots += filter(None, [self.by_cluster(slot) for slot in slots])
        return sorted(dict.fromkeys(slots), key=lambda slot: slot.target)

    def _asked(self, target: int, scope: str) -> list[Slot]:
        return [self.slot(target, scope, estimator, visits) for estimator in self.estimators for visits in self.visits]

    @functools.cached_property
    def reads_steps(self) -> bool:
        """False if each episode's weights and return are enough."""
        if self.columns:
            return True
        return bool(self.visit_scopes) or any(slot.estimator.reads_steps for slot in self.slots)

    @functools.cached_property
    def visit_scopes(self) -> set[str]:
        """What terms from each step on are wanted for."""
        return {slot.sampled_by for slot in self.slots} - {"start"}

    def fitted(self, first_pass: Callable[["Request", int], "Totals"]) -> "Request":
        return replace(self, estimators=tuple(estimator.fitted(self, first_pass) for estimator in self.estimators))
