"""Each target's value minus that of the policy it is compared with, with an error that allows for the pairing."""

import math
from dataclasses import replace

import numpy as np

from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.figures import ALIKE, figures
from mcdist.estimators.intervals.gate import Gate
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.tallies.covariance import PairedTally
from mcdist.results.estimates import Estimate, Interval
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.targets import Target, as_interval

NOT_PAIRED = "A paired error needs visits=first, no step_size, and weights between 2^-128 and 2^128."


def difference_readings(target: Target, other: Target, totals: Totals) -> dict[str, Reading]:
    """The target's value minus the other's, by estimator."""
    return {each.name: _difference(target, other, totals, each) for each in target.questions.estimators}


def differences(target: Target, other: Target, totals: Totals) -> dict[str, Estimate]:
    readings = difference_readings(target, other, totals)
    return {name: target.estimate(name, reading) for name, reading in readings.items()}


def _difference(target: Target, other: Target, totals: Totals, estimator: Estimator) -> Reading:
    questions = target.questions
    slot = questions.slot(target.number, "start", estimator)
    others_slot = questions.compared_with(estimator)
    own, base = target.start(totals, slot), other.start(totals, others_slot)
    if tallied := questions.difference(target.number, estimator):
        return _of_paired_returns(tallied, totals, own, base)
    reading = _subtracted(own, base)
    pairing = questions.pairing(target.number, estimator)
    are_plain = all(questions.on_policy[each.target] and each.estimator is WEIGHTED for each in (slot, others_slot))
    both_are_the_behavior = are_plain and not questions.facts.apart and (pairing or questions.clustered)
    variance = math.nan
    if target.number == other.number or both_are_the_behavior:
        variance = reading.slack = 0.0
    elif questions.clustered:
        target.allow_for_clusters(reading, totals, slot, minus=others_slot)
        return reading
    elif pairing:
        first, last = totals.tallies[pairing[0]], totals.tallies[pairing[-1]]
        assert isinstance(last, PairedTally)
        variance = last.difference_variance(first, (own.error[0], base.error[0]))
    if not reading.withheld(0) and not math.isfinite(variance):
        reading.veto(True, NOT_PAIRED)
    return replace(reading, error=np.array([math.sqrt(max(variance, 0))]))


@np.errstate(invalid="ignore")
def _subtracted(own: Reading, base: Reading) -> Reading:
    """The difference, which is withheld if either side is. It still lacks its error."""
    reading = replace(own, value=own.value - base.value, vetoes=list(own.vetoes), is_plain=False)
    reading.impossible = own.impossible or base.impossible
    reading.slack = own.slack + base.slack
    reading.reach = np.full(own.reach.shape, max(own.reach.max(), base.reach.max()))
    if not own.withheld(0) and (why := base.withheld(0)):
        reading.veto(True, why)
    return reading


def _of_paired_returns(slot: Slot, totals: Totals, own: Reading, base: Reading) -> Reading:
    """Where each policy plays its own episodes, the differences are judged as plain returns are."""
    gaps = figures(totals[slot])
    size = math.hypot(gaps.value[0], gaps.stderr[0] * math.sqrt(gaps.count[0]))
    if size <= ALIKE * abs(own.value[0]):
        gaps = gaps._replace(value=np.zeros(1), stderr=np.zeros(1))
    reading = Reading.of(Gate(gaps, gaps, None, None), own.confidence)
    reading.allow_small_samples()
    if own.stderr[0] == base.stderr[0] == 0:  # a table proves that neither varies
        reading.failures = {}
    for side in (own, base):
        if (why := side.withheld(0)) and not side.lacks_only_evidence():  # as when a table shows what is missing
            reading.veto(True, why)
    return reading


def difference_range(target: Target, other: Target) -> Interval:
    """The least and most by which two returns can differ."""
    assert target.return_range and other.return_range
    low, high = target.return_range
    others_low, others_high = other.return_range
    return [low - others_high, high - others_low]


def guaranteed_difference(target: Target, other: Target, totals: Totals) -> Interval | None:
    ours, theirs = target.guaranteed(totals, among=2), other.guaranteed(totals, among=2)
    if ours is None or theirs is None:
        return None
    if target.number == other.number:
        return [0.0, 0.0]
    slot = target.questions.difference(target.number, WEIGHTED)
    if slot not in totals.tallies:
        return as_interval(ours - theirs[:, ::-1])
    miss = 1 - target.confidence
    return as_interval(target.stop.at_the_end(slot, totals[slot], difference_range(target, other), miss))


def intervals_for_precision(target: Target, other: Target, totals: Totals) -> list[Interval | None]:
    """Each estimator's interval for the difference. One that seldom varies has none, so the values' own stand in."""
    intervals = []
    for name, gain in differences(target, other, totals).items():
        interval = gain.interval
        if gain.sample_stderr is not None:
            ours, theirs = target.estimates(totals)[name].interval, other.estimates(totals)[name].interval
            interval = ours and theirs and [ours[0] - theirs[1], ours[1] - theirs[0]]
        intervals.append(interval)
    return intervals
