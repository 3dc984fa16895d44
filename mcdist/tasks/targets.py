"""From the settings to a request for tallies, and from the tallies to what is said of each target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.clusters import NOT_FOR_CLUSTERS, allow_for_clusters, influence
from mcdist.estimators.gate import Figures, Why, few_weights_dominate, figures, mean_weight_is_off
from mcdist.estimators.guaranteed import AnyStop
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.kinds import BUILT_IN
from mcdist.estimators.moments import WITH_WEIGHT
from mcdist.estimators.reading import Reading
from mcdist.estimators.request import Request
from mcdist.estimators.totals import Counts, Totals
from mcdist.exact.answers import Exact
from mcdist.exact.values import policy_values
from mcdist.problems.base import Sampling
from mcdist.problems.source import Needs
from mcdist.results.estimates import NO_RARE_RETURNS, TRUE_ESTIMATE, Estimate, TargetValue
from mcdist.settings.groups import EstimateSettings

NOT_ROBUST = "The behavior's probabilities are fitted, so only doubly_robust, with a fitted q_hat, can have one."
CUT_HERE = "Some episodes were cut, so these returns mix horizons. Set max_steps=null, or raise it."


def needs_of(settings: EstimateSettings, estimators: tuple[Estimator, ...], saving: bool) -> Needs:
    states = saving or settings.values != "start" or any(estimator.reads_states for estimator in estimators)
    needs = Needs(settings.values, settings.by_visit, states, settings.use_model, settings.return_range)
    counting = [estimator.solves_a_model for estimator in estimators]
    return replace(needs, probabilities=not all(counting), next_states=any(counting))


def make_request(
    sampling: Sampling,
    estimators: tuple[Estimator, ...],
    settings: EstimateSettings,
    gamma: float,
    reference: int | None = None,
) -> Request:
    """Differences are taken from the target `reference`, or else from the behavior if the source has it as a target."""
    source, doubts, process = sampling.source, sampling.doubts, sampling.origin.process
    visits = ("first", "every") if settings.visits == "both" else (settings.visits or "first",)

    def exact_q() -> list[np.ndarray]:
        if process is None:
            raise McdistError("q_hat=exact needs a table of the problem.")
        tables = map(source.policy, range(len(sampling.exact)))
        return [policy_values(process.model, table, gamma, process.max_steps).q for table in tables]

    estimators = tuple(estimator.configured(settings, exact_q) for estimator in estimators)
    if "every" in visits and settings.values == "start" and source.recurs and source.start_state is None:
        raise McdistError("visits=every averages the visits to one state. Give start=STATE, or values=states.")
    if any(estimator.solves_a_model for estimator in estimators) and not source.players[0].has_states:
        raise McdistError("model_based needs states: a log's columns.state, env.state_of, or a simulator's states.")
    compared = len(source.on_policy) > len(sampling.exact)
    request = Request(
        estimators=estimators,
        on_policy=source.on_policy,
        gamma=gamma,
        actions=len(source.actions),
        recurs=source.recurs,
        start_state=source.start_state,
        counted_steps=sampling.counted_steps,
        values=settings.values,
        visits=visits,
        step_size=settings.step_size,
        compared=compared,
        apart=source.players[0] is not source,
        reference=len(sampling.exact) if compared and reference is None else reference,
        quantiles=settings.quantiles is not None,
        extremes=settings.return_range is not None or bool(doubts and any(doubts.unsupported)),
        guarantor=(doubts and doubts.rounding) or WEIGHTED,
        limit=None if sampling.horizon else sampling.origin.max_steps,
        columns=sampling.further_columns,
        row_policies=sampling.row_policies,
        cell_pairs=source.cell_pairs,
    )
    for slot in request.slots if "count" in request.columns else ():
        if slot.visits != "first" or not slot.estimator.tally(slot).heeds_repeats:
            what = slot.name if slot.scope == "start" and slot.visits == "first" else "values by visit"
            raise McdistError(f"columns.count cannot be used with {what}. Give the log with each episode repeated.")
    return request


def is_outside(value: float, return_range: list[float]) -> bool:
    low, high = return_range
    slack = 1e-9 * max(abs(low), abs(high))
    return bool(value < low - slack or value > high + slack)


def check_range(counts: Counts, return_range: list[float] | None) -> None:
    if return_range is None:
        return
    low, high = return_range
    for value in (counts.lowest, counts.highest):
        if is_outside(value, return_range):
            raise McdistError(
                f"An episode has the return {value:.9g}, outside return_range=[{low:g},{high:g}]. Widen the range."
            )


def nullable(values: Any) -> Any:
    return pa.array(values, mask=~np.isfinite(values))


def targets_of(
    sampling: Sampling, request: Request, settings: EstimateSettings, stop: AnyStop | None = None
) -> dict[str, "Target"]:
    return {
        name: Target(
            number,
            exact,
            sampling,
            request,
            settings.return_range or exact.return_range,
            settings.confidence,
            stop or AnyStop(),
        )
        for number, (name, exact) in enumerate(sampling.exact.items())
    }


@dataclass
class Target:
    """Reads one target's estimates off the tallies, and decides which intervals to give."""

    number: int
    exact: Exact
    sampling: Sampling
    request: Request
    return_range: Any
    confidence: float
    stop: AnyStop

    @property
    def unsupported(self) -> float | None:
        return self.sampling.doubts.unsupported[self.number] if self.sampling.doubts else None

    @property
    def behavior_estimated(self) -> bool:
        return self.sampling.doubts is not None and self.sampling.doubts.estimated

    def guaranteed(self, records: Any, sides: int = 1, ended: bool = True) -> np.ndarray | None:
        """[low, high] for each record, or NaN. `records` is by slot; `sides` intervals are to hold together."""
        if self.return_range is None or self.behavior_estimated or self.request.clustered:
            return None
        target, miss = self.number, (1 - self.confidence) / sides
        slot = self.request.guarantee(target)
        if ended:
            bounds = self.stop.at_the_end(slot, records[slot], self.return_range, miss)
        else:
            bounds = self.stop.on_the_way(records[slot], self.return_range, miss)
        if self.sampling.doubts:
            # Rare large weights can leave the mean below 1. Otherwise a mean that is off shows false probabilities.
            weights = figures(records[self.request.weights(target)])
            may_be_tail = few_weights_dominate(weights) & (weights.mean_weight < 1)
            bounds[mean_weight_is_off(weights) & ~may_be_tail & (weights.count >= 50)] = np.nan
        return bounds

    def read(self, totals: Totals, slot: Slot, records: np.ndarray, weights: Figures) -> Reading:
        counts, variances = totals.counts, self.exact.variances if slot.scope == "start" else self.exact.cell_variances
        reading = totals.tallies[slot].read(records, weights, variances, self.confidence)
        if slot.scope == "start" and self.return_range:
            reading.impossible = is_outside(reading.value[-1], self.return_range)
        if slot.scope == "start" and slot.visits == "first" and self.request.on_policy[slot.target]:
            if slot.estimator.is_plain_mean:
                reading.allow_small_samples()
        if self.sampling.doubts and self.sampling.doubts.modelled and not self.request.on_policy[slot.target]:
            reading.veto(not (slot.estimator.is_robust or slot.estimator.solves_a_model), NOT_ROBUST)
        if self.request.clustered:
            self.allow_for_clusters(reading, totals, slot)
        if slot.scope == "start" and slot.visits == "every":
            reading.veto(counts.truncated > 0 and self.sampling.horizon is None, CUT_HERE)
        if (mass := self.unsupported) and not slot.estimator.solves_a_model:
            low, high = self.return_range or (counts.lowest, counts.highest)
            reach = min(mass * counts.steps / counts.episodes, 1) * (max(high, 0) - min(low, 0))
            reading.veto(
                self.behavior_estimated | (reach >= reading.error),
                f"The target puts {mass:.2%} of its probability on actions never logged in their state, which could "
                f"move the value by {reach:.3g}, a standard error or more. Log those actions, or use a target that "
                "avoids them.",
            )
        return reading

    def allow_for_clusters(self, reading: Reading, totals: Totals, slot: Slot, minus: Slot | None = None) -> None:
        """Give a reading the error of a slot's estimate, or of that minus another's."""
        weights, own, other = (
            self.request.by_cluster(s) for s in (self.request.weights(self.number), slot, minus or slot)
        )
        if not (weights and own and other):
            return reading.veto(True, NOT_FOR_CLUSTERS)
        terms = influence(totals[own]) - influence(totals[other]) if minus else influence(totals[own])
        return allow_for_clusters(reading, terms, totals[weights])

    def start_slots(self) -> dict[str, Slot]:
        return {e.name: self.request.slot(self.number, "start", e) for e in self.request.estimators}

    def starts(self, totals: Totals) -> dict[str, Reading]:
        weights = figures(totals[self.request.weights(self.number)])
        return {name: self.read(totals, slot, totals[slot], weights) for name, slot in self.start_slots().items()}

    def estimate(self, name: str, reading: Reading) -> Estimate:
        if withheld := reading.withheld(0):
            return Estimate(reading.value[0], withheld=withheld, assumes=reading.assumes, impossible=reading.impossible)
        assumptions = [] if self.exact.variances else [NO_RARE_RETURNS]
        if self.behavior_estimated:
            assumptions.append(TRUE_ESTIMATE)
        if reading.assumes:
            assumptions = [reading.assumes]
        if name not in BUILT_IN:
            assumptions.append("Your estimator is taken to have no bias. A study can measure that.")
        interval, assumes = list(reading.interval[:, 0]), " ".join(assumptions) or None
        return Estimate(reading.value[0], reading.error[0], interval, None, assumes, reading.impossible)

    def doubt_of_weights(self, totals: Totals) -> str | None:
        """Why the weighted episodes cannot be taken for the target's own, if they cannot."""
        if self.request.on_policy[self.number]:
            return None
        reading = self.weighted(totals)
        is_about_returns = reading.verdict[0] in (Why.NO_SPREAD, Why.TAILS) and not any(w[0] for w, _ in reading.vetoes)
        return None if is_about_returns else reading.withheld(0)

    def weighted(self, totals: Totals) -> Reading:
        slot = self.request.weights(self.number)
        return self.read(totals, slot, totals[slot], figures(totals[slot]))

    def value(self, totals: Totals) -> TargetValue:
        weights = figures(totals[self.request.weights(self.number)])
        return TargetValue(
            exact=self.exact.value,
            estimates={name: self.estimate(name, reading) for name, reading in self.starts(totals).items()},
            guaranteed=given(self.guaranteed(totals)),
            return_range=self.return_range,
            effective_episodes=weights.effective[0],
            share_with_weight=totals[self.request.weights(self.number)][0, WITH_WEIGHT] / weights.count[0],
            mean_weight=weights.mean_weight[0],
            largest_weight_share=weights.largest_share[0],
            unsupported_mass=self.unsupported,
        )


def given(bounds: np.ndarray | None) -> list[float] | None:
    return None if bounds is None or np.isnan(bounds[0]).any() else list(bounds[0])
