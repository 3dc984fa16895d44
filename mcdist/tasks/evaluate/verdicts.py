"""The rules of a verdict: which bounds it goes by, what it would take to settle it, and who could be the best."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mcdist.estimators.intervals.figures import ALIKE
from mcdist.estimators.intervals.gate import normal_quantile
from mcdist.estimators.intervals.plain import PlainSample
from mcdist.estimators.intervals.reading import has_enough_evidence
from mcdist.results.estimates import Basis, Comparison, Estimate, Interval, Verdict, unseen_share

POWER = 0.84  # standard errors to spare, so that the episodes needed settle it four times in five
GROWTHS = [1.1**step for step in range(1, 360)]  # of a run, from a tenth more to 1e15 times as many episodes


@dataclass(frozen=True)
class Goal:
    """What the user counts as better."""

    minimize: bool = False
    margin: float = 0.0  # a difference smaller than this does not matter

    def verdict(self, bounds: Interval | None) -> Verdict:
        """The verdict on a difference that lies within these bounds."""
        if bounds is None:
            return "undecided"
        low, high = bounds
        if low > self.margin:
            return "worse" if self.minimize else "better"
        if high < -self.margin:
            return "better" if self.minimize else "worse"
        is_within = -self.margin <= low and high <= self.margin
        return "same" if self.margin and is_within else "undecided"


class Levels(NamedTuple):
    """Two levels of confidence, beside the stricter one of a verdict's own bounds."""

    stated: float  # the user's, at which a verdict says what it may have missed
    planned: float  # each comparison's share of that, at which further episodes are counted


@dataclass(frozen=True)
class Evidence:
    """What some episodes say of one value or difference, at the `confidence` that each verdict is held to."""

    estimate: Estimate
    episodes: int
    confidence: float
    guaranteed: Interval | None = None
    sample: PlainSample | None = None  # where the estimate is a plain mean, and lacks only the evidence for an interval
    stated_range: Interval | None = None  # what one episode's figure can be, where the user has said so
    slack: float = 0.0  # of the interval at each end, which more episodes do not narrow

    def bounds(self) -> Interval | None:
        return self.interval() or self.sample_bounds() or self.guaranteed

    def interval(self) -> Interval | None:
        return None if self.estimate.impossible else self.estimate.interval

    def sample_bounds(self) -> Interval | None:
        return None if self.sample is None else self._with_unseen(self.sample)

    def _with_unseen(self, sample: PlainSample) -> Interval | None:
        """A user who gives a range says that such outcomes occur, so the bounds make room for one that was missed."""
        bounds = sample.bounds(self.confidence)
        if bounds is None or self.stated_range is None:
            return bounds
        share = unseen_share(round(sample.count), self.confidence)
        lowest, highest = (sample.mean + share * (end - sample.mean) for end in self.stated_range)
        return [min(bounds[0], lowest), max(bounds[1], highest)]

    def basis(self, goal: Goal) -> tuple[Basis | None, Interval | None]:
        """The bounds to go by. The guaranteed ones come before the sample's if they decide, since they assume less."""
        if interval := self.interval():
            return "interval", interval
        from_sample = self.sample_bounds()
        if from_sample and goal.verdict(self.guaranteed) == "undecided":
            return "sample", from_sample
        return ("guaranteed", self.guaranteed) if self.guaranteed else (None, None)

    def episodes_needed(self, goal: Goal, confidence: float) -> int | None:
        """The further episodes that would settle a difference that is as it now seems."""
        value, stderr = self.estimate.value, self.estimate.stderr
        if self.interval() and value is not None and stderr:
            distance = abs(abs(value) - goal.margin) - self.slack
            if distance <= 0:
                return None
            growth = ((normal_quantile(confidence) + POWER) * stderr / distance) ** 2
            return math.ceil(self.episodes * min(max(growth - 1, 0.1), 1e15))
        if (sample := self.sample) is None:
            return None

        def settles(growth: float) -> bool:
            return goal.verdict(self._expected_bounds(sample.grown_to(math.ceil(growth * sample.count)))) != "undecided"

        place = bisect.bisect_left(GROWTHS, True, key=settles)
        return math.ceil(GROWTHS[place] * sample.count) - self.episodes if place < len(GROWTHS) else None

    def _expected_bounds(self, sample: PlainSample) -> Interval | None:
        """Bounds that a run of this size would stay within, four times in five."""
        bounds = self._with_unseen(sample)
        if has_enough_evidence(sample):
            reach = normal_quantile(self.confidence) * sample.stderr
            bounds = [sample.mean - reach, sample.mean + reach]
        return bounds and [bounds[0] - POWER * sample.stderr, bounds[1] + POWER * sample.stderr]


def decide(comparison: Comparison, evidence: Evidence, goal: Goal, levels: Levels) -> None:
    """Fill in a comparison's verdict, from the evidence on its difference."""
    comparison.verdict_basis, comparison.verdict_interval = evidence.basis(goal)
    comparison.verdict = goal.verdict(comparison.verdict_interval)
    is_decided = comparison.verdict != "undecided"
    comparison.episodes_needed = 0 if is_decided else evidence.episodes_needed(goal, levels.planned)
    if comparison.verdict_basis != "sample" or evidence.sample is None:
        return
    share = unseen_share(evidence.episodes, levels.stated)
    if is_decided or evidence.sample.stderr == 0:
        comparison.unseen_share = share
    if is_decided:
        lead = (1 - share) * abs(evidence.sample.mean) - goal.margin
        comparison.cost_to_reverse = max(-lead if comparison.verdict == "same" else lead, 0) / share


def unbeaten(bounds: Mapping[str, Interval | None], goal: Goal) -> list[str]:
    """The names whose bounds lie wholly behind no other's. One without bounds may be anywhere."""
    sign = -1 if goal.minimize else 1
    gains = {name: sorted(sign * end for end in ends or (-math.inf, math.inf)) for name, ends in bounds.items()}
    surely_reached = max(low for low, _ in gains.values())
    surely_reached -= ALIKE * abs(surely_reached)
    return [name for name, (_, high) in gains.items() if high >= surely_reached]
