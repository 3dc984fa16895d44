"""The setting `precision`: how wide the intervals are so far, and what stopping for that does to the guaranteed one."""

import math

import numpy as np

from mcdist.estimators.base import Slot
from mcdist.estimators.control_variates import ControlVariates
from mcdist.estimators.importance import WEIGHTED
from mcdist.estimators.intervals.guaranteed import ANY_STOP, AnyStop, PlannedStop, StopAtPrecision
from mcdist.estimators.kinds import BUILT_IN
from mcdist.problems.base import Problem
from mcdist.results.estimates import Interval
from mcdist.run.totals import Totals
from mcdist.tasks.estimating.differences import guaranteed_difference, intervals_for_precision
from mcdist.tasks.estimating.questions import Questions
from mcdist.tasks.estimating.targets import Target, as_interval
from mcdist.tasks.evaluate.targets import Targets


def stopping_rule(problem: Problem, questions: Questions, history: dict[Slot, list[np.ndarray]]) -> AnyStop:
    """How the run comes to its end. `history` will hold the start values' records as episodes add up."""
    sampling, precision = questions.sampling, questions.settings.precision
    if problem.stored and not sampling.origin.planned:
        return ANY_STOP
    if precision is None:
        return PlannedStop()
    if any(each.variances and np.isinf(each.variances.weight_square) for each in sampling.exact.values()):
        return ANY_STOP  # bets cannot be aimed by a variance that is infinite
    paired = (questions.difference(number, WEIGHTED) in questions.request.slots for number in range(questions.targets))
    if questions.compares_targets and not any(paired):
        precision /= 2  # a difference is as wide as its two intervals together
    return StopAtPrecision(precision, problem.episodes, history)


def half_width(targets: Targets, totals: Totals) -> float:
    """Half the width of the widest interval that `precision` goes by. It is infinite while any is withheld."""
    other = targets.reference if targets.questions.compares_targets else None
    intervals = [ends for target in targets.by_name.values() for ends in _intervals(target, other, totals)]
    return max(math.inf if ends is None else (ends[1] - ends[0]) / 2 for ends in intervals)


def _intervals(target: Target, other: Target | None, totals: Totals) -> list[Interval | None]:
    """The guaranteed interval or else the approximate ones: of the target's value, or of that minus the other's."""
    guaranteed = guaranteed_difference(target, other, totals) if other else as_interval(target.guaranteed(totals))
    is_of_return = any(estimator.name in BUILT_IN for estimator in target.questions.estimators)
    if target.settings.known_means:  # control variates narrow only the approximate interval
        target = target.only(ControlVariates.name)
    elif guaranteed and is_of_return:
        return [guaranteed]
    if other:
        return [] if target.number == other.number else intervals_for_precision(target, other, totals)
    return [estimate.interval for estimate in target.estimates(totals).values()]
