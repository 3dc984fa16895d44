"""What a run asks of its episodes, and the tally that answers each question."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcdist.core.metrics import aggregates_of
from mcdist.estimators.base import ClusterSlot, EpisodesSlot, Estimator, Fitting, HistogramSlot, Slot
from mcdist.estimators.constant_step import ConstantStep
from mcdist.estimators.diagnostics.diagnosis import Diagnosis
from mcdist.estimators.difference import Difference
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.metrics import MetricMean
from mcdist.estimators.tallies.averages import StartMoments
from mcdist.estimators.terms.facts import EpisodeFacts
from mcdist.estimators.training_rows import training_rows
from mcdist.policies.base import Policy
from mcdist.policies.features import FittedBehavior
from mcdist.problems.sampling import Sampling
from mcdist.run.totals import Request, Totals
from mcdist.settings.groups import EstimateSettings


@dataclass(frozen=True)
class Questions:
    """Each estimator's answer for each target, under the settings."""

    estimators: tuple[Estimator, ...]
    settings: EstimateSettings
    facts: EpisodeFacts
    sampling: Sampling
    reference: int | None = None  # the target that differences are taken from, if any are
    metrics: tuple[MetricMean, ...] = ()
    per_episode: bool = False
    diagnostics: Request | None = None  # what to keep of a log, to test it by
    diagnoses: Mapping[int, Diagnosis] = field(default_factory=dict)  # by target, once it has been tested

    @property
    def on_policy(self) -> tuple[bool, ...]:
        """Whether each target plays its own episodes."""
        return self.sampling.source.on_policy

    @property
    def targets(self) -> int:
        return len(self.sampling.exact)

    @property
    def behavior(self) -> int | None:
        """The behavior's number, which follows those of the targets, if they are compared with it."""
        return self.targets if len(self.on_policy) > self.targets else None

    @property
    def compares_targets(self) -> bool:
        """Whether differences are taken from one of several targets, and not from the behavior."""
        return self.reference not in (None, self.behavior) and self.targets > 1

    @property
    def visits(self) -> tuple[str, ...]:
        return ("first", "every") if self.settings.visits == "both" else (self.settings.visits or "first",)

    @property
    def clustered(self) -> bool:
        return "cluster" in self.sampling.further_columns

    @functools.cached_property
    def of_segment(self) -> "Questions":
        """What is asked of each segment."""
        settings = replace(self.settings, values="start", quantiles=None, by=None)
        return replace(self._of_a_part(), settings=settings)

    @functools.cached_property
    def of_metrics(self) -> "Questions":
        """The metrics stand as its estimators, since each is estimated as a start value is."""
        plain = replace(self.settings, values="start", visits=None, step_size=None, quantiles=None, return_range=None)
        return replace(self._of_a_part(), estimators=self.metrics, settings=plain, metrics=())

    def _of_a_part(self) -> "Questions":
        diagnoses = {target: diagnosis.of_a_part() for target, diagnosis in self.diagnoses.items()}
        return replace(self, per_episode=False, diagnostics=None, diagnoses=diagnoses)

    def episode_rows(self, target: int) -> Slot:
        return EpisodesSlot(target, "start", WEIGHTED, aggregates=aggregates_of(each.metric for each in self.metrics))

    def slot(self, target: int, scope: str, estimator: Estimator, visits: str | None = None) -> Slot:
        """The tally that answers for an estimator. Estimators that coincide share one."""
        estimator = estimator.simplest(self.on_policy[target], self.facts.gamma)
        if self.settings.step_size:
            estimator = ConstantStep(estimator, self.settings.step_size)
        if not self.facts.recurs or (scope == "start" and self.facts.start_state is None):
            visits = "first"
        return Slot(target, scope, estimator, visits or self.visits[0])

    def weights(self, target: int, scope: str = "start") -> Slot:
        """The first-visit weighted tally, by which every estimate's weights are judged."""
        return Slot(target, scope, WEIGHTED)

    def guarantee(self, target: int) -> Slot:
        uncertainty = self.sampling.uncertainty
        estimator = (uncertainty and uncertainty.rounding) or WEIGHTED
        return Slot(target, "start", estimator.simplest(self.on_policy[target], self.facts.gamma))

    def bounded_guarantee(self, target: int) -> Slot | None:
        """The tally that narrows the guaranteed interval, where a target's weights have a bound."""
        bound = self.sampling.uncertainty and self.sampling.uncertainty.weight_bound
        if not bound or self.on_policy[target] or self.settings.return_range is None:
            return None
        return Slot(target, "start", bound.estimator)

    def distribution(self, target: int) -> Slot:
        return HistogramSlot(target, "start", WEIGHTED)

    def by_cluster(self, slot: Slot) -> Slot | None:
        """The tally that gives a slot's error under clusters, if it is a ratio of sums over episodes."""
        if self.clustered and slot.visits == "first" and isinstance(slot.tally(self.facts), StartMoments):
            return ClusterSlot(slot.target, "start", slot.estimator)
        return None

    def compared_with(self, estimator: Estimator) -> Slot:
        """What an estimator's difference is taken from: the behavior's mean return, or its own estimate of a target."""
        assert self.reference is not None
        is_behavior = self.reference == self.behavior and estimator.is_of_return and not estimator.solves_a_model
        return self.weights(self.reference) if is_behavior else self.slot(self.reference, "start", estimator)

    def difference(self, target: int, estimator: Estimator) -> Slot | None:
        """The tally of the differences themselves, where both estimates are plain means."""
        if not self.facts.apart or self.reference in (None, target):
            return None
        own, other = self.slot(target, "start", estimator), self.compared_with(estimator)
        if all(self.on_policy[s.target] and s.estimator.is_plain_mean and s.visits == "first" for s in (own, other)):
            return Slot(target, "start", Difference(own.estimator, other.estimator))
        return None

    def pairing(self, target: int, estimator: Estimator) -> list[Slot]:
        """The tallies that give the error of a difference. Only first visits, averaged, have any."""
        own = self.slot(target, "start", estimator)
        if self.reference in (None, target) or self.settings.step_size or own.visits != "first" or self.clustered:
            return []
        difference = self.difference(target, estimator)
        return [difference] if difference else estimator.pairing(own, self.compared_with(estimator))

    def _slots(self) -> list[Slot]:
        """Checkpoints hold the tallies in this order."""
        slots = [] if self.behavior is None else [self.weights(self.behavior)]
        for target in range(self.targets):
            slots += [self.weights(target), *self._asked(target, "start"), self.guarantee(target)]
            slots += filter(None, [self.bounded_guarantee(target)])
            slots += [slot for estimator in self.estimators for slot in self.pairing(target, estimator)]
            if self.settings.values != "start":
                slots += [self.weights(target, self.settings.values), *self._asked(target, self.settings.values)]
            if self.settings.quantiles is not None:
                slots.append(self.distribution(target))
        if self.reference is not None:
            slots += map(self.compared_with, self.estimators)
        slots += filter(None, [self.by_cluster(slot) for slot in slots])
        return sorted(dict.fromkeys(slots), key=lambda slot: slot.target)

    def _asked(self, target: int, scope: str) -> list[Slot]:
        return [self.slot(target, scope, estimator, visits) for estimator in self.estimators for visits in self.visits]

    @functools.cached_property
    def request(self) -> Request:
        uncertainty = self.sampling.uncertainty
        has_gaps = uncertainty is not None and any(uncertainty.unsupported)
        extremes = self.settings.return_range is not None or has_gaps
        of_segment = self.of_segment.request if self.settings.by else None
        slots = self._slots()
        if self.metrics:
            slots = list(dict.fromkeys([*slots, *self.of_metrics._slots()]))
        if self.per_episode:
            slots += map(self.episode_rows, range(self.targets))
        return Request(self.facts, slots, self.reference, extremes, self.settings.warmup, of_segment, self.diagnostics)

    def _fitting(self, first_pass: Callable[[Request, int], Totals]) -> Fitting:
        """`first_pass` tallies a request over at most so many of the first episodes."""

        def summaries(slots: Sequence[Slot], most: int) -> list[np.ndarray]:
            totals = first_pass(Request(self.facts, slots, warmup=self.settings.warmup), most)
            return [totals[slot] for slot in slots]

        features = self.sampling.uncertainty.features if self.sampling.uncertainty else ()
        return Fitting(self.facts, self.targets, self.on_policy, self.sampling.row_policies, features, summaries)

    def fitted(self, first_pass: Callable[[Request, int], Totals], behavior: Policy | None = None) -> "Questions":
        """These questions with their estimators fitted. A behavior is fitted first, as they need its weights."""
        fitting = self._fitting(first_pass)
        if isinstance(behavior, FittedBehavior):
            behavior.fit(training_rows(fitting))
        return replace(self, estimators=tuple(estimator.fitted(fitting) for estimator in self.estimators))
