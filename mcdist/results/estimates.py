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
    """One estimator's answer."""

    value: float | None = None  # None if no episode has any weight
    stderr: float | None = None  # the standard error
    interval: Interval | None = None  # approximate, at the level `confidence`
    withheld: str | None = None  # why `stderr` and `interval` are None
    assumes: str | None = None  # what they rest on, where no table could check it
    impossible: bool = False  # the value lies outside `return_range`, or a difference is taken of one that does
    rests_on: str | None = None  # the part of `assumes` that is this estimator's own, which the verdict repeats
    passes_cuts: bool = False  # it is of episodes that go on where the log's were cut, as a model's is
    rare_event: bool = False  # it is `ordinary` under a behavior that favours the episodes that pay, so it leads
    sample_stderr: float | None = None  # the error of a mean without weights, where only its returns withhold it

    @property
    def has_error(self) -> bool:
        """Whether anything says how far off the value may be."""
        return not self.impossible and (self.interval is not None or self.sample_stderr is not None)


@dataclass
class MetricEstimate(Estimate):
    """A metric's estimate, weighted as the value is."""

    difference: Estimate | None = None  # with several targets: minus that of `compare_to`, or else of the behavior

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
    """A quantile of the return."""

    value: float | None = None  # the lowest return with that share of the weight at or below it
    interval: Interval | None = None  # at the level `confidence`
    tail_mean: float | None = None  # the mean of the returns up to it, or of costs beyond it (CVaR)
    withheld: str | None = None  # why `interval` is None


@dataclass(kw_only=True, eq=False)
class Estimated(Record):
    """What some episodes say of one policy."""

    exact: float | None = None  # the true value from the start, where the problem has a table
    estimates: dict[str, Estimate] = field(default_factory=dict)  # by estimator, each an `Estimate`
    guaranteed: Interval | None = None  # an interval that holds even under infinite variance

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

    return_range: Interval | None = None  # the lowest and highest possible return
    effective_episodes: float | None = None  # how many unweighted episodes the sample is worth
    share_with_weight: float | None = None  # of the episodes, those that the target could have played
    mean_weight: float | None = None  # near 1, unless the sample has missed heavy weights
    largest_weight_share: float | None = None  # the heaviest episode's share of all weight
    unsupported_mass: float | None = None  # the target's probability on actions that a log lacks
    unsupported_rows: int | None = None  # the rows in which it takes an action that the whole log lacks, if any
    quantiles: dict[float, Quantile] = field(default_factory=dict)  # by share, each a `Quantile`
    metrics: dict[str, MetricEstimate] = field(default_factory=dict)  # by name, each a `MetricEstimate`


@dataclass(kw_only=True)
class Comparison(TargetValue):
    """One of several targets. `difference` is its value minus that of `compare_to`, or else of the behavior."""

    difference: dict[str, Estimate] = field(default_factory=dict)  # by estimator, each an `Estimate`
    guaranteed_difference: Interval | None = None  # holds even under infinite variance
    relative_difference: float | None = None  # the leading difference over the size of the other's value, if not near 0
    pairing_gain: float | None = None  # where each plays its own episodes: separate runs would need so many times more
    verdict: Verdict | None = None  # better, worse, undecided or, under a `margin`, same
    verdict_interval: Interval | None = None  # the bounds that the verdict follows from; all targets' hold together
    verdict_basis: Basis | None = None  # where those come from: `interval`, `guaranteed` or `sample`
    unseen_share: float | None = None  # for a verdict from the `sample`: an outcome rarer than this may be missing
    cost_to_reverse: float | None = None  # what such an outcome would have to cost, to undo the verdict
    episodes_needed: int | None = None  # how many more would settle it, if the difference is as it now seems

    def may_be_worse(self, margin: float, minimize: bool) -> bool:
        """Whether it has not been shown to be better, or at most `margin` worse."""
        if self.verdict_interval is None:
            return True
        low, high = self.verdict_interval
        return high > margin if minimize else low < -margin


@dataclass(kw_only=True, eq=False)
class Learned(Estimated):
    """A method's learned policy, with its estimates on `fresh_episodes` that it did not learn from."""

    method: str  # the one that ran
    episodes: int  # that it learned from
    steps: int  # in those episodes
    truncated: int  # how many of them were cut
    rounds: int  # how often the policy was improved
    max_steps: int | None  # where episodes were cut
    optimal: float | None = None  # the most that any policy earns
    optimal_policy_value: float | None = None  # the value of the policy `optimal`, a table by state
    suboptimal_states: int | None = None  # in how many states it does worse than the policy `optimal`
    never_ends: bool | None = None  # whether some episodes of the learned policy go on for ever
    settled: bool | None = None  # whether the policy had as good as stopped changing
    lookahead: bool | None = None  # whether it could plan on counted transitions, as it does where states recur
    planned_states: int | None = None  # in how many states that planning chose another action than Q would
    fresh_episodes: int = 0  # how many `estimates` rests on, none of them learned from
