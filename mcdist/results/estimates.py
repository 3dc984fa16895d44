"""What a result says of one policy."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from mcdist.results.record import Record, Row

Interval = list[float]  # [low, high]
NO_RARE_RETURNS = "No return is so rare and so large that the sample has missed it."
TRUE_ESTIMATE = "The estimated behavior is the real one."


@dataclass
class Estimate(Record):
    """One estimator's answer."""

    value: float | None = None  # None if no episode has any weight
    stderr: float | None = None  # the standard error
    interval: Interval | None = None  # approximate, at the level `confidence`
    withheld: str | None = None  # why `stderr` and `interval` are None
    assumes: str | None = None  # what they rest on, where no table could check it
    impossible: bool = False  # the value lies outside `return_range`, or a difference is taken of one that does

    @property
    def passes_cuts(self) -> bool:
        """Whether it is of episodes that go on where the log's were cut, as a model's is."""
        return "does not stop at the cut" in (self.assumes or "")

    @property
    def rests_on(self) -> str | None:
        """What it assumes beyond what every interval from a sample does."""
        return (self.assumes or "").replace(NO_RARE_RETURNS, "").replace(TRUE_ESTIMATE, "").strip() or None


def leading(estimates: Mapping[str, Estimate], built_in: Container[Any]) -> str:
    def rank(name: str) -> tuple[bool, ...]:
        estimate = estimates[name]
        return not estimate.impossible, name in built_in, estimate.interval is not None, name == "weighted"

    return max(estimates, key=rank)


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

    def _rows(self, target: str, **more: Any) -> list[Row]:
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
    quantiles: dict[float, Quantile] = field(default_factory=dict)  # by share, each a `Quantile`


@dataclass(kw_only=True)
class Comparison(TargetValue):
    """One of several targets. `difference` is its value minus that of `compare_to`, or else of the behavior."""

    difference: dict[str, Estimate] = field(default_factory=dict)  # by estimator, each an `Estimate`
    guaranteed_difference: Interval | None = None  # holds even under infinite variance
    verdict: Literal["better", "worse", "undecided"] | None = None  # better, worse or undecided, if compared
    episodes_needed: int | None = None  # how many more would settle it, if the difference is as it now seems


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
