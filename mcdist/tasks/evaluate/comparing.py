"""Compares an evaluation's targets: each with the policy that differences are taken from, and all for the best."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.figures import ALIKE, figures
from mcdist.estimators.intervals.gate import normal_quantile
from mcdist.estimators.intervals.reading import Reading
from mcdist.estimators.kinds import BUILT_IN
from mcdist.problems.simulator.source import SimulatorSource
from mcdist.problems.source import Source
from mcdist.results.estimates import Comparison, Estimate, Interval, in_rank, leading
from mcdist.results.tasks import Evaluation
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.differences import (
    difference_range,
    difference_readings,
    differences,
    guaranteed_difference,
)
from mcdist.tasks.estimating.targets import Target, as_interval
from mcdist.tasks.evaluate.verdicts import Evidence, Goal, Levels, decide, unbeaten

CLEAR_OF_ZERO = 4  # standard errors, for a value that a gain is given as a share of
# Of the chance of an error, what verdicts on targets that play their own episodes may use. From few episodes their
# approximate intervals miss a little too often, and the bounds from the sample add to that.
PLAYED_APART = 0.8
LITTLE_GAIN = 10  # from pairing
STREAMS = (
    "Pairing gained little, which is natural if the policies act very differently. But if a draw is made only after "
    "some actions, it shifts all later draws. Then give each source of luck a stream of its own, as in "
    'rng.stream("demand").poisson(4), so that the same luck meets each policy.'
)


def compare(answer: Evaluation, targets: Mapping[str, Target], other: Target, totals: Totals, goal: Goal) -> None:
    """Fill in the answer's `targets`, `best` and `contenders`."""
    answer.compare_to = next((name for name, target in targets.items() if target is other), None)
    # The verdicts hold together, as each gets its share of the chance of an error.
    among = max(sum(target is not other for target in targets.values()), 1)
    confidence = other.confidence
    miss = (1 - confidence) * (PLAYED_APART if other.questions.facts.apart else 1)
    joint = 1 - miss / among
    levels = Levels(confidence, 1 - (1 - confidence) / among)
    surer = {name: replace(target, confidence=joint) for name, target in targets.items()}
    surer_other = replace(other, confidence=joint)
    gains: dict[str, Interval | None] = {}
    for name, target in targets.items():
        comparison = answer.targets[name] = Comparison(
            **vars(target.value(totals, goal.minimize)),
            difference=differences(target, other, totals),
            guaranteed_difference=guaranteed_difference(target, other, totals),
        )
        if target is other:
            gains[name] = [0.0, 0.0]
            continue
        decide(comparison, _of_difference(surer[name], surer_other, totals), goal, levels)
        comparison.relative_difference = _relative(comparison, other, totals)
        comparison.pairing_gain = _pairing_gain(target, other, totals)
        gains[name] = comparison.verdict_interval
    values = {name: _of_value(surer[name], totals).bounds() for name in unbeaten(gains, goal)}
    _name_the_best(answer, unbeaten(values, goal), goal)


def _pairing_gain(target: Target, other: Target, totals: Totals) -> float | None:
    """The variance of the difference between two separate runs, over that of the paired difference."""
    slot = target.questions.difference(target.number, WEIGHTED)
    if slot not in totals.tallies:
        return None
    own, others = target.weights(totals), other.weights(totals)
    paired = figures(totals[slot]).stderr[0]
    if not paired * math.sqrt(own.count[0]) > ALIKE * abs(own.value[0]):  # the difference never varies
        return None
    return float((own.stderr[0] ** 2 + others.stderr[0] ** 2) / paired**2)


def advice_on_streams(answer: Evaluation, source: Source) -> Iterator[str]:
    """The note on named streams, for a simulator in which even the most alike policies gain little from pairing."""
    gains = [each.pairing_gain for each in answer.compared.values() if each.pairing_gain]
    if gains and max(gains) < LITTLE_GAIN and isinstance(source.players[0], SimulatorSource):
        yield STREAMS


def _name_the_best(answer: Evaluation, contenders: list[str], goal: Goal) -> None:
    estimates = {name: answer.targets[name].estimates for name in contenders}
    leads = {name: own[leading(own, BUILT_IN)] for name, own in estimates.items()}
    answer.contenders = in_rank(leads, goal.minimize)
    first = answer.contenders[0]
    if leads[first].has_error or len(contenders) == 1:
        answer.best = first


def _of_value(target: Target, totals: Totals) -> Evidence:
    guaranteed = as_interval(target.guaranteed(totals))
    return _evidence(target, totals, target.readings(totals), guaranteed, target.settings.return_range)


def _of_difference(target: Target, other: Target, totals: Totals) -> Evidence:
    guaranteed = guaranteed_difference(target, other, totals)
    stated_range = difference_range(target, other) if target.settings.return_range else None
    return _evidence(target, totals, difference_readings(target, other, totals), guaranteed, stated_range)


def _evidence(
    target: Target,
    totals: Totals,
    readings: Mapping[str, Reading],
    guaranteed: Interval | None,
    stated_range: Interval | None,
) -> Evidence:
    """The evidence of the estimator that leads among these readings."""
    estimates = {name: target.estimate(name, reading) for name, reading in readings.items()}
    name = leading(estimates, BUILT_IN)
    if target.questions.facts.apart:
        _undo_narrowing(estimates[name], target.confidence)
    if name not in BUILT_IN or estimates[name].passes_cuts:  # the guarantee is of the return, up to any cut
        guaranteed = None
    return Evidence(
        estimates[name],
        totals.counts.episodes,
        target.confidence,
        guaranteed=guaranteed,
        sample=readings[name].plain_sample(),
        stated_range=stated_range,
        slack=readings[name].slack,
    )


def _undo_narrowing(estimate: Estimate, confidence: float) -> None:
    """The correction for skew shortens one side of a small sample's interval. Between like policies, skew is luck."""
    if estimate.interval and estimate.value is not None and estimate.stderr:
        low, high = estimate.interval
        reach = normal_quantile(confidence) * estimate.stderr
        estimate.interval = [min(low, estimate.value - reach), max(high, estimate.value + reach)]


def _relative(comparison: Comparison, other: Target, totals: Totals) -> float | None:
    """The leading difference, as a share of the size of the other's value."""
    name = leading(comparison.difference, BUILT_IN)
    gain = comparison.difference[name]
    (estimator,) = [each for each in other.questions.estimators if each.name == name]
    base = other.estimate(name, other.start(totals, other.questions.compared_with(estimator)))
    if not (gain.has_error and base.has_error) or gain.value is None or base.value is None:
        return None
    error = base.stderr or base.sample_stderr or 0
    return gain.value / abs(base.value) if abs(base.value) > CLEAR_OF_ZERO * error else None
