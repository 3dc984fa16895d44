"""What a result says of one policy."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Literal

from mcdist.results.record import Record, Row

Interval = list[float]  # [low, high]
Verdict = Literal["better", "worse", "same", "undecided"]
Basis = Literal["interval", "guaranteed", "sample"]


@dataclass
class Estimate(Record):
    """One estimator's answer for one value or difference. A result's `estimates` has one for each estimator."""

    value: float | None = None
    """The estimate. It is None if no episode has any weight."""
    stderr: float | None = None
    """The standard error of the estimate."""
    interval: Interval | None = None
    """The approximate confidence interval as `[low, high]`, at the level `confidence`."""
    withheld: str | None = None
    """If `stderr` and `interval` are None, the reason why the episodes cannot support them."""
    assumes: str | None = None
    """What the interval takes for granted, where no transition table could check it."""
    impossible: bool = False
    """Whether the estimate lies outside `return_range`. A difference is impossible if either of its sides is."""
    rests_on: str | None = None
    """The part of `assumes` that is particular to this estimator. The verdict repeats it."""
    passes_cuts: bool = False
    """Whether the estimate is for episodes that go on where the log's were cut. That of `model_based` can be."""
    rare_event: bool = False
    """Whether this is the estimator `ordinary` under a behavior that makes a rare reward common. It then leads."""
    sample_stderr: float | None = None
    """The sample's own standard error, for an unweighted mean whose interval is withheld only because its returns are
    too few, too skewed or all alike."""

    @property
    def has_error(self) -> bool:
        """Whether anything says how far off the value may be."""
        return not self.impossible and (self.interval is not None or self.sample_stderr is not None)


@dataclass
class MetricEstimate(Estimate):
    """A metric's estimate, weighted as the value is."""

    difference: Estimate | None = None
    """With several targets, the estimate of this metric minus that of the policy which they are compared with."""

    def cells(self, column: str) -> Row:
        """Its part of a target's row, where its value stands under `column`."""
        cells = {column: self.value, f"{column}_stderr": self.stderr, **ends(f"{column}_", self.interval)}
        if self.difference is not None:
            cells[f"{column}_difference"] = self.difference.value
            cells |= ends(f"{column}_difference_", self.difference.interval)
        return cells


def unseen_share(episodes: int, confidence: float) -> float:
    """The chance of an outcome that so many episodes all miss with probability 1 - `confidence`."""
    return -math.expm1(math.log1p(-confidence) / episodes)


def leading(estimates: Mapping[str, Estimate], built_in: Container[str]) -> str:
    """The estimator to go by: if it can be, one that is possible, built in, not withheld, and suits the run."""

    def rank(name: str) -> tuple[bool, ...]:
        estimate = estimates[name]
        is_given = estimate.interval is not None
        is_sharper = estimate.rare_event or (is_given and name == "control_variates")
        return not estimate.impossible, name in built_in, is_given, is_sharper, name == "weighted"

    return max(estimates, key=rank)


def in_rank(estimates: Mapping[str, Estimate], minimize: bool) -> list[str]:
    """The names, with the best value first. Values that have no error to go by come after all that have."""

    def rank(name: str) -> tuple[bool, float]:
        estimate = estimates[name]
        if estimate.value is None or not math.isfinite(estimate.value):
            return True, math.inf
        return not estimate.has_error, estimate.value if minimize else -estimate.value

    return sorted(estimates, key=rank)


def as_estimate(row: Row) -> Estimate:
    interval = None if row["low"] is None else [row["low"], row["high"]]
    return Estimate(row["value"], row["stderr"], interval, row.get("withheld"), impossible=row.get("impossible", False))


@dataclass
class Quantile(Record):
    """A quantile of the return. A result's `quantiles` has one for each share that you asked for."""

    value: float | None = None
    """The lowest return for which that share of the weighted episodes lies at or below it."""
    interval: Interval | None = None
    """The confidence interval of the quantile, at the level `confidence`."""
    tail_mean: float | None = None
    """The mean of the returns up to the quantile (CVaR). With `minimize`, it is the mean of the costs beyond it."""
    withheld: str | None = None
    """If `interval` is None, the reason why."""


@dataclass(kw_only=True, eq=False)
class Estimated(Record):
    """What some episodes say of one policy."""

    exact: float | None = None
    """The true value from the start of an episode. It is None unless the problem has a transition table."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    """An `Estimate` from each estimator, by the estimator's name."""
    guaranteed: Interval | None = None
    """The guaranteed interval, which needs no approximation and holds even if the variance is infinite. It is None
    without bounds on the return."""

    def estimate_rows(self, target: str, **more: object) -> list[Row]:
        rows = []
        for name, estimate in self.estimates.items():
            row = {"target": target, "estimator": name, "value": estimate.value, "stderr": estimate.stderr}
            row |= {"exact": self.exact, **ends("", estimate.interval), **ends("guaranteed_", self.guaranteed)}
            rows.append({**row, **more, "withheld": estimate.withheld, "impossible": estimate.impossible})
        return rows


def ends(prefix: str, interval: Interval | None) -> Row:
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


@dataclass(kw_only=True, eq=False)
class TargetValue(Estimated):
    """A target's estimates, and how its weights behaved."""

    return_range: Interval | None = None
    """The lowest and the highest possible return, if they are known."""
    effective_episodes: float | None = None
    """The effective sample size: how many unweighted episodes the weighted ones are worth."""
    share_with_weight: float | None = None
    """The share of the episodes that the target could have played, and that so have a weight above 0."""
    mean_weight: float | None = None
    """The mean importance weight. It is near 1, unless the sample has missed rare episodes with large weights."""
    largest_weight_share: float | None = None
    """The share of all the weight that lies on the heaviest episode."""
    unsupported_mass: float | None = None
    """For a log, the share of the target's probability that lies on actions which were never logged in their state."""
    unsupported_rows: int | None = None
    """The number of a log's rows in which the target may take an action that the whole log lacks, or None if there are
    none."""
    quantiles: dict[float, Quantile] = field(default_factory=dict)
    """A `Quantile` for each share in the setting `quantiles`."""
    metrics: dict[str, MetricEstimate] = field(default_factory=dict)
    """The estimate of each metric, by its name. It has the attributes of an `Estimate`, and with several targets also
    its `difference`."""


@dataclass(kw_only=True)
class Comparison(TargetValue):
    """One entry of an evaluation's `targets`: a target's own estimates, and how it compares with another policy.

    The other policy is `compare_to`, or else the behavior. A difference is this target's value minus that policy's.
    Its own estimates have the same names as an `Evaluation`'s, from `exact` to `metrics`.
    """

    difference: dict[str, Estimate] = field(default_factory=dict)
    """An `Estimate` of the difference from each estimator, by the estimator's name."""
    guaranteed_difference: Interval | None = None
    """The guaranteed interval for the difference."""
    relative_difference: float | None = None
    """The leading estimate of the difference, as a share of the other policy's value. It is None if that value is near
    0."""
    pairing_gain: float | None = None
    """Where each target plays its own episodes: how many times as many episodes two separate runs would need, to give
    as sharp a difference."""
    verdict: Verdict | None = None
    """`better`, `worse` or `undecided`. With a `margin`, it may also be `same`."""
    verdict_interval: Interval | None = None
    """The bounds on the difference that the verdict follows from. They are widened so that the bounds of all targets
    hold together."""
    verdict_basis: Basis | None = None
    """Where those bounds come from: `interval`, `guaranteed` or `sample`."""
    unseen_share: float | None = None
    """For a verdict from the `sample` alone: an outcome that is rarer than this may not have come up."""
    cost_to_reverse: float | None = None
    """How much such an unseen outcome would have to cost, to undo the verdict."""
    episodes_needed: int | None = None
    """About how many more episodes would settle an undecided verdict, if the difference is as it now seems."""

    def may_be_worse(self, margin: float, minimize: bool) -> bool:
        """Whether it has not been shown to be better, or at most `margin` worse."""
        if self.verdict_interval is None:
            return True
        low, high = self.verdict_interval
        return high > margin if minimize else low < -margin


@dataclass(kw_only=True, eq=False)
class Learned(Estimated):
    """A method's learned policy, with its estimates on `fresh_episodes` that it did not learn from."""

    method: str
    """The method that learned the policy."""
    episodes: int
    """The number of episodes that it learned from."""
    steps: int
    """The number of steps in those episodes."""
    truncated: int
    """How many of those episodes were cut before they ended."""
    rounds: int
    """How many times the policy was improved."""
    max_steps: int | None
    """The step limit at which episodes were cut, or None if there was none."""
    optimal: float | None = None
    """The highest value that any policy can have. Under a step limit, such a policy may depend on the steps that are
    left."""
    optimal_policy_value: float | None = None
    """The value of the policy named `optimal`, which depends only on the state. Under a step limit it may fall short of
    `optimal`."""
    suboptimal_states: int | None = None
    """The number of states in which the learned policy does worse than the policy named `optimal`."""
    never_ends: bool | None = None
    """Whether some episodes of the learned policy would go on for ever."""
    settled: bool | None = None
    """Whether the policy hardly changed in the later half of the run."""
    lookahead: bool | None = None
    """Whether it planned with counted transitions. That needs the setting `lookahead`, and episodes that can come back
    to a state."""
    planned_states: int | None = None
    """The number of states in which that planning chose another action than the one with the largest Q."""
    fresh_episodes: int = 0
    """The number of episodes that `estimates` comes from. The policy did not learn from any of them."""
