"""From the tallies to what is said of each target."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.estimators.base import Slot
from mcdist.estimators.control_variates import ControlVariates
from mcdist.estimators.diagnostics.diagnosis import Diagnosis
from mcdist.estimators.importance import ORDINARY
from mcdist.estimators.intervals.clusters import NOT_FOR_CLUSTERS, allow_for_clusters, influence
from mcdist.estimators.intervals.figures import Figures, figures
from mcdist.estimators.intervals.gate import may_lack_heavy_weights, mean_weight_is_off
from mcdist.estimators.intervals.guaranteed import ANY_STOP, AnyStop, both
from mcdist.estimators.intervals.quantiles import quantile
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.kinds import BUILT_IN
from mcdist.estimators.tallies import histogram
from mcdist.estimators.tallies.moments import WITH_WEIGHT
from mcdist.exact.answers import Exact
from mcdist.problems.sampling import Sampling
from mcdist.results.estimates import Estimate, Interval, Quantile, TargetValue
from mcdist.run.shard_result import Counts
from mcdist.run.totals import Totals
from mcdist.settings.groups import EstimateSettings
from mcdist.tasks.estimating.questions import Questions

BOUND_SHARE = 0.25  # of the chance of a miss: what the interval from a bound on the weights gets
NO_RARE_RETURNS = "No return is so rare and so large that the sample has missed it."
TRUE_ESTIMATE = "The estimated behavior is the real one."
NO_BIAS = "Your estimator is taken to have no bias. A study can measure that."
NOT_ROBUST = "The behavior's probabilities are fitted, so only doubly_robust with a fitted q_hat has an error bar."
ONLY_WEIGHTS = "Every episode with any weight has the same return, so only the weights vary. Use more episodes."
CUT_HERE = "Some episodes were cut, so these returns mix horizons. Set max_steps=null, or raise it."
UNSUPPORTED = (
    "The target puts {mass:.2%} of its probability on actions never logged in their state, which could move the value "
    "by {reach:.3g}, a standard error or more. Log those actions, or use a target that avoids them."
)


RecordsBySlot = Totals | Mapping[Slot, np.ndarray]


def is_outside(value: float, return_range: list[float] | None) -> bool:
    low, high = return_range or (-np.inf, np.inf)
    slack = 1e-9 * max(abs(low), abs(high))
    return bool(value < low - slack or value > high + slack)


def check_range(counts: Counts, return_range: list[float] | None) -> None:
    for value in (counts.lowest, counts.highest):
        if is_outside(value, return_range):
            bounds = ",".join(f"{end:g}" for end in return_range or ())
            raise McdistError(
                f"An episode has the return {value:.9g}, outside return_range=[{bounds}]. Widen the range."
            )


def nullable(values: np.ndarray) -> pa.Array:
    """A table's column, with null for whatever is unknown or infinite."""
    return pa.array(values, mask=~np.isfinite(values))


def as_interval(bounds: np.ndarray | None) -> Interval | None:
    """The first row of some bounds, unless it is withheld."""
    return None if bounds is None or np.isnan(bounds[0]).any() else list(bounds[0])


def targets_of(questions: Questions, stop: AnyStop = ANY_STOP) -> dict[str, "Target"]:
    """The targets by name. `stop` says how the run came to its end, which the guaranteed interval depends on."""
    confidence = questions.settings.confidence
    numbered = enumerate(questions.sampling.exact.items())
    return {name: Target(number, exact, questions, confidence, stop) for number, (name, exact) in numbered}


@dataclass
class Target:
    """Reads one target's estimates off the tallies, and decides which intervals to give."""

    number: int
    exact: Exact
    questions: Questions
    confidence: float  # the user's, or a stricter one where several intervals must hold together
    stop: AnyStop

    @property
    def sampling(self) -> Sampling:
        return self.questions.sampling

    @property
    def settings(self) -> EstimateSettings:
        return self.questions.settings

    @property
    def return_range(self) -> Interval | None:
        ends = self.settings.return_range or self.exact.return_range
        return None if ends is None else list(ends)

    @property
    def unsupported(self) -> float | None:
        return self.sampling.uncertainty.unsupported[self.number] if self.sampling.uncertainty else None

    @property
    def behavior_estimated(self) -> bool:
        return self.sampling.uncertainty is not None and self.sampling.uncertainty.estimated

    @property
    def diagnosis(self) -> Diagnosis:
        return self.questions.diagnoses.get(self.number, Diagnosis())

    def unsolved(self) -> "Target":
        """This target for another policy or other episodes. Of its exact answers, only the range of returns holds."""
        return replace(self, exact=Exact(return_range=self.exact.return_range))

    def only(self, estimator: str) -> "Target":
        """This target with just one of its estimators."""
        kept = tuple(each for each in self.questions.estimators if each.name == estimator)
        return replace(self, questions=replace(self.questions, estimators=kept))

    def guaranteed(self, records: RecordsBySlot, among: int = 1, ended: bool = True) -> np.ndarray | None:
        """[low, high] for each record, or NaN. `records` is by slot; `among` intervals are to hold together."""
        if self.return_range is None or self.behavior_estimated or self.questions.clustered:
            return None
        if self.diagnosis.are_probabilities_false:
            return None
        slot = self.questions.guarantee(self.number)
        miss = (1 - self.confidence) / among
        interval = self.stop.at_the_end if ended else self.stop.on_the_way
        uncertainty = self.sampling.uncertainty
        bounded = self.questions.bounded_guarantee(self.number)
        if uncertainty and uncertainty.weight_bound and bounded and self.diagnosis.is_covered and not self.unsupported:
            by_bound = uncertainty.weight_bound.interval(records[bounded], self.return_range, BOUND_SHARE * miss)
            bounds = both(by_bound, interval(slot, records[slot], self.return_range, (1 - BOUND_SHARE) * miss))
        else:
            bounds = interval(slot, records[slot], self.return_range, miss)
        if uncertainty:
            weights = self.diagnosis.with_lost_weight(self.weights(records))
            shows_false_probabilities = mean_weight_is_off(weights) & ~may_lack_heavy_weights(weights)
            bounds[shows_false_probabilities & (weights.count >= 50)] = np.nan
        return bounds

    def weights(self, records: RecordsBySlot) -> Figures:
        return figures(records[self.questions.weights(self.number)])

    def is_users(self, slot: Slot) -> bool:
        """Whether a tally is of the user's own estimator."""
        return slot.name not in BUILT_IN and any(slot.name == each.name for each in self.questions.estimators)

    def read(self, totals: Totals, slot: Slot, records: np.ndarray, weights: Figures) -> Reading:
        """A tally's estimates, with every reason to withhold their intervals that the run and its log give."""
        counts, estimator = totals.counts, slot.estimator
        on_policy = self.questions.on_policy[slot.target]
        variances = self.exact.variances if slot.scope == "start" else self.exact.cell_variances
        diagnosis = self.diagnosis if slot.sampled_by == "start" else self.diagnosis.of_a_part()
        if slot.scope == "start":
            weights = diagnosis.with_lost_weight(weights)
        reading = estimator.read(slot, records, weights, variances, self.confidence)
        if self.is_users(slot):  # it may measure anything, so neither the table nor the range speaks of it
            reading.judge_again(truth=None, by_own_terms=True)
        elif slot.scope == "start":
            reading.impossible = math.isfinite(reading.value[-1]) and is_outside(reading.value[-1], self.return_range)
        if slot.sampled_by == "start" and estimator.is_plain_mean:
            reading.allow_small_samples()
        # In a log, a few heavy rows may have paid nothing by chance, as where clicks are rare.
        if slot.sampled_by == "start" and estimator is ORDINARY and not self.sampling.uncertainty:
            reading.allow_rare_event()
        if self.sampling.uncertainty and self.sampling.uncertainty.modelled and not on_policy:
            reading.veto(not (estimator.is_robust or estimator.solves_a_model), NOT_ROBUST)
        if isinstance(estimator, ControlVariates):
            self.check_known_means(reading, totals, estimator)
        if self.questions.clustered:
            self.allow_for_clusters(reading, totals, slot)
        if slot.scope == "start" and slot.visits == "every":
            reading.veto(counts.truncated > 0 and self.sampling.horizon is None, CUT_HERE)
        if not estimator.solves_a_model:
            self.check_support(reading, counts)
        diagnosis.apply(reading, estimator.solves_a_model)
        return reading

    def check_support(self, reading: Reading, counts: Counts) -> None:
        """Withhold an interval if the actions that the log lacks could move its value by a standard error."""
        if mass := self.unsupported:
            low, high = self.return_range or (counts.lowest, counts.highest)
            reach = min(mass * counts.steps / counts.episodes, 1) * (max(high, 0) - min(low, 0))
            reading.veto(self.behavior_estimated | (reach >= reading.error), UNSUPPORTED.format(mass=mass, reach=reach))

    def check_known_means(self, reading: Reading, totals: Totals, estimator: ControlVariates) -> None:
        metrics = {metric.label: metric for metric in self.questions.metrics}
        for known in estimator.known:
            sampled = figures(totals[Slot(self.number, "start", metrics[known.name])])
            if why := known.contradiction(sampled):
                reading.veto(True, why)

    def allow_for_clusters(self, reading: Reading, totals: Totals, slot: Slot, minus: Slot | None = None) -> None:
        """Give a reading the error of a slot's estimate, or of that minus another's."""
        weights = self.questions.by_cluster(self.questions.weights(self.number))
        own = self.questions.by_cluster(slot)
        other = self.questions.by_cluster(minus or slot)
        if not (weights and own and other):
            return reading.veto(True, NOT_FOR_CLUSTERS)
        terms = influence(totals[own]) - influence(totals[other]) if minus else influence(totals[own])
        return allow_for_clusters(reading, terms, totals[weights])

    def start_slots(self) -> dict[str, Slot]:
        return {e.name: self.questions.slot(self.number, "start", e) for e in self.questions.estimators}

    def start(self, totals: Totals, slot: Slot | None = None) -> Reading:
        """The reading of the start value: by the weighted estimator, unless a slot is given."""
        slot = slot or self.questions.weights(self.number)
        return self.read(totals, slot, totals[slot], self.weights(totals))

    def estimate(self, name: str, reading: Reading) -> Estimate:
        """The estimator `name`'s reading, as a result holds it."""
        value, error = reading.value[0], reading.error[0]
        estimate = Estimate(value, withheld=reading.withheld(0), assumes=reading.assumes, rests_on=reading.assumes)
        estimate.impossible = reading.impossible
        estimate.passes_cuts = reading.passes_cuts
        estimate.rare_event = reading.rare_event
        if estimate.withheld:
            estimate.sample_stderr = error if reading.plain_sample() else None
            return estimate
        below, above = reading.reach[:, 0]
        estimate.stderr = error
        estimate.interval = [value - below * error - reading.slack, value + above * error + reading.slack]
        usual = [] if self.exact.variances and name in BUILT_IN else [NO_RARE_RETURNS]
        if self.behavior_estimated:
            usual.append(TRUE_ESTIMATE)
        if name not in BUILT_IN:
            estimate.rests_on = NO_BIAS
            usual.append(NO_BIAS)
        estimate.assumes = reading.assumes or " ".join(usual) or None
        return estimate

    def readings(self, totals: Totals) -> dict[str, Reading]:
        """Each estimator's reading of the start value."""
        readings = {name: self.start(totals, slot) for name, slot in self.start_slots().items()}
        is_known = self.questions.on_policy[self.number] or self.exact.variances
        if {"ordinary", "weighted"} <= readings.keys() and not is_known:
            readings["ordinary"].veto(readings["weighted"].failed_test(0) == "no_spread", ONLY_WEIGHTS)
        return readings

    def estimates(self, totals: Totals) -> dict[str, Estimate]:
        return {name: self.estimate(name, reading) for name, reading in self.readings(totals).items()}

    def doubt_of_weights(self, totals: Totals) -> str | None:
        """Why the weighted episodes cannot be taken for the target's own, if they cannot."""
        if self.questions.on_policy[self.number]:
            return None
        reading = self.start(totals)
        if reading.failed_test(0) in ("no_spread", "tails"):  # which are about the returns
            reading.failures = {}
        return reading.withheld(0) or self.diagnosis.of_a_part().doubt

    def bins(self, totals: Totals) -> np.ndarray:
        """The histogram of the return. It is empty if there is no weight, or more than a float holds."""
        bins = totals[self.questions.distribution(self.number)]
        return bins if np.isfinite(bins[:, [histogram.WEIGHT, histogram.TOTAL]]).all() else bins[:0]

    def quantile(self, totals: Totals, share: float, minimize: bool) -> Quantile:
        doubt = NOT_FOR_CLUSTERS if self.questions.clustered else self.doubt_of_weights(totals)
        if not len(bins := self.bins(totals)):
            return Quantile(withheld=doubt or "The weights are beyond the range of a float.")
        value, tail_mean, interval, episodes = quantile(bins, share, self.confidence, minimize)
        if interval is None and not doubt:
            doubt = f"The effective sample size is {episodes:,.0f}, too few to bound this quantile. Use more episodes."
        return Quantile(value, None if doubt else interval, tail_mean, doubt)

    def value(self, totals: Totals, minimize: bool = False) -> TargetValue:
        weights = self.weights(totals)
        shares = self.settings.quantiles or ()
        return TargetValue(
            exact=self.exact.value,
            estimates=self.estimates(totals),
            guaranteed=as_interval(self.guaranteed(totals)),
            return_range=self.return_range,
            effective_episodes=weights.effective[0],
            share_with_weight=totals[self.questions.weights(self.number)][0, WITH_WEIGHT] / weights.count[0],
            mean_weight=weights.mean_weight[0],
            largest_weight_share=weights.largest_share[0],
            unsupported_mass=self.diagnosis.never_logged_mass or self.unsupported,
            unsupported_rows=self.diagnosis.never_logged_rows or None,
            quantiles={share: self.quantile(totals, share, minimize) for share in shares},
        )
