"""Each target's value minus that of the policy it is compared with, with an error that allows for the pairing."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from mcdist.estimators.base import Estimator, Slot
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.gate import figures, normal_quantile
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.kinds import BUILT_IN
from mcdist.estimators.tallies.covariance import PairedTally
from mcdist.results.estimates import Comparison, Estimate, leading
from mcdist.run.totals import Totals
from mcdist.tasks.targets import Target, given

POWER = 0.84  # standard errors to spare, so that the episodes needed settle it four times in five


def compare(target: Target, other: Target, totals: Totals, among: int, minimize: bool) -> Comparison:
    """The verdicts on all the `among` targets hold together, as each gets its share of the chance of an error."""
    comparison = Comparison(
        **vars(target.value(totals, minimize)),
        difference=differences(target, other, totals),
        guaranteed_difference=guaranteed_difference(target, other, totals),
    )
    if target is not other:
        surer = replace(target.settings, confidence=1 - (1 - target.settings.confidence) / among)
        target, other = replace(target, settings=surer), replace(other, settings=surer)
        comparison.verdict, comparison.episodes_needed = _decide(target, other, totals, minimize)
    return comparison


def differences(target: Target, other: Target, totals: Totals) -> dict[str, Estimate]:
    return {e.name: target.estimate(e.name, _difference(target, other, totals, e)) for e in target.questions.estimators}


def _difference(target: Target, other: Target, totals: Totals, estimator: Estimator) -> Reading:
    questions = target.questions
    slot, others = questions.slot(target.number, "start", estimator), questions.compared_with(estimator)
    own, base = target.start(totals, slot), other.start(totals, others)
    reading = replace(own, value=own.value - base.value, vetoes=list(own.vetoes))
    reading.impossible = own.impossible or base.impossible
    reading.reach = np.full(own.reach.shape, max(own.reach.max(), base.reach.max()))
    if not own.withheld(0) and (why := base.withheld(0)):
        reading.veto(True, why)
    if itself := questions.difference(target.number, estimator):
        paired = _of_differences(itself, totals, own, base, target)
        if not paired.withheld(0) or reading.withheld(0) or target.return_range is not None:
            return paired
        # The differences vary too seldom, and nothing is guaranteed. The sum of two errors bounds that of a difference.
        return replace(reading, error=own.error + base.error)
    variance, pairing = math.nan, questions.pairing(target.number, estimator)
    are_plain = all(questions.on_policy[s.target] and s.estimator is WEIGHTED for s in (slot, others))
    both_are_the_behavior = are_plain and not questions.facts.apart and (pairing or questions.clustered)
    if target.number == other.number or both_are_the_behavior:
        variance = 0.0
    elif questions.clustered:
        target.allow_for_clusters(reading, totals, slot, minus=others)
        return reading
    elif pairing:
        first, last = totals.tallies[pairing[0]], totals.tallies[pairing[-1]]
        assert isinstance(last, PairedTally)
        variance = last.difference_variance(first, (own.error[0], base.error[0]))
    if not reading.withheld(0) and not math.isfinite(variance):
        reading.veto(True, "A paired error needs first visits, and weights within 2^±128.")
    return replace(reading, error=np.array([math.sqrt(max(variance, 0))]))


def _of_differences(slot: Slot, totals: Totals, own: Reading, base: Reading, target: Target) -> Reading:
    reading = slot.estimator.read(slot, totals[slot], figures(totals[slot]), None, own.confidence)
    reading.allow_small_samples()
    if own.stderr[0] == base.stderr[0] == 0:  # a table proves that neither varies
        reading.failures = {}
    for each in (own, base) if target.exact.variances else ():
        if why := each.withheld(0):  # as when the table shows that rare episodes are missing
            reading.veto(True, why)
    return reading


def guaranteed_difference(target: Target, other: Target, totals: Totals) -> list[float] | None:
    ours, theirs = target.guaranteed(totals, among=2), other.guaranteed(totals, among=2)
    if ours is None or theirs is None:
        return None
    if target.number == other.number:
        return [0.0, 0.0]
    slot = target.questions.difference(target.number, WEIGHTED)
    if slot not in totals.tallies:
        return given(ours - theirs[:, ::-1])
    bounds = (target.return_range[0] - other.return_range[1], target.return_range[1] - other.return_range[0])
    return given(target.stop.at_the_end(slot, totals[slot], bounds, 1 - target.settings.confidence))


def _decide(
    target: Target, other: Target, totals: Totals, minimize: bool
) -> tuple[Literal["better", "worse", "undecided"], int | None]:
    """The verdict, and the further episodes that would settle it."""
    gains = differences(target, other, totals)
    gain = gains[leading(gains, BUILT_IN)]
    sure = None if gain.passes_cuts else guaranteed_difference(target, other, totals)  # which stops at them
    gain = Estimate() if gain.impossible else gain
    low, high = gain.interval or sure or (0, 0)
    if low > 0 or high < 0:
        return "better" if (low > 0) != minimize else "worse", 0
    if not (gain.stderr and gain.value):
        return "undecided", None
    growth = ((normal_quantile(target.settings.confidence) + POWER) * gain.stderr / gain.value) ** 2
    return "undecided", math.ceil(totals.counts.episodes * min(max(growth - 1, 0.1), 1e15))
