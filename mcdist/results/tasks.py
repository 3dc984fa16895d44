"""Each task's own result."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict, get_args

from mcdist.results.base import Result, table
from mcdist.results.estimates import Comparison, Estimate, Interval, Learned, TargetValue, Verdict, ends, in_rank
from mcdist.results.record import Row

Status = Literal["best", "contender", "close", "beaten", "infeasible"]  # of a candidate, at the end of a race
STATUSES = get_args(Status)
# The names that an evaluation's rows, `to_dict` and a sweep's summary use for themselves.
OWN_COLUMNS = (
    *("target", "estimator", "value", "stderr", "exact", "low", "high", "guaranteed_low", "guaranteed_high"),
    *("withheld", "impossible", "difference", "difference_low", "difference_high", "relative_difference", "verdict"),
    *("episodes_needed", "best", "contender", "failed", *get_args(Verdict), "best_value", "contenders"),
    *("episodes", "steps", "truncated", "seconds", "job", "error"),
    *("decided", "tolerance", "candidates", "rounds", "fresh_episodes"),
)


class Precision(TypedDict):
    half_width: float | None
    reached: bool


@dataclass(kw_only=True, eq=False, repr=False)
class WithMetrics(Result, TargetValue):
    """A result whose rows have columns for metrics."""

    def _metric_cells(self, target: TargetValue) -> Row:
        cells: Row = {}
        for name, column in self.metric_columns.items():
            cells |= target.metrics[name].cells(column)
        return cells

    @property
    def metric_columns(self) -> dict[str, str]:
        """Each metric's column in `rows()`: its name, with metric_ before it if any of its columns is taken."""
        taken = set(OWN_COLUMNS)
        columns = {}
        for name, metric in self.metrics.items():
            column = name
            while not taken.isdisjoint(metric.cells(column)):
                column = f"metric_{column}"
            taken |= metric.cells(column).keys()
            columns[name] = column
        return columns


@dataclass(kw_only=True, eq=False, repr=False)
class Evaluation(WithMetrics):
    """The result of `evaluate`. With several targets, its own estimates are the first's, and `targets` has them all."""

    task = "evaluate"
    pictures = ("comparison", "metrics", "segments", "returns", "weights", "convergence", "values", "paths")

    target: str
    """The name of the target, or of the first of several."""
    episodes: int
    """The number of episodes. Where each target plays its own, it is the number for each."""
    steps: int
    """The number of steps in all the episodes together."""
    truncated: int
    """How many episodes were cut before they ended."""
    truncated_share: float
    """The share of the episodes that were cut."""
    max_steps: int | None
    """The step limit at which episodes were cut, or None if there was none."""
    horizon: int | None = None
    """If episodes that never end were stopped because the discount had faded, the number of steps that still matter."""
    behavior_estimated: bool = False
    """Whether the behavior's probabilities were estimated, rather than recorded."""
    clusters: int | None = None
    """The number of clusters, if the log has a column that names them."""
    behavior: Row | None = None
    """Where targets are compared on the behavior's episodes, the estimate of the behavior's own value, as a dict."""
    compare_to: str | None = None
    """The name of the target that the others are compared with. It is None if they are compared with the behavior."""
    targets: dict[str, Comparison] = field(default_factory=dict)
    """With `targets`, `blend` or `scenarios`, a `Comparison` for each of them, by its name."""
    best: str | None = None
    """The name of the target with the best estimate. It is None if no estimate has a standard error or bounds."""
    contenders: list[str] = field(default_factory=list)
    """The names of all the targets that could still be the best, with the best first."""
    precision: Precision | None = None
    """If you gave `precision`, a dict with the final `half_width`, and whether that `reached` the goal."""

    curves = table("curves", "It shows how the estimates change as episodes add up.")
    values = table("values", "It has the value of each state or action.", 'Ask for values="states".')
    snapshots = table("snapshots", "It has `values` at each checkpoint.", 'Ask for values="states" and checkpoints.')
    returns = table("returns", "It has the distribution of the return.", "Ask for quantiles.")
    segments = table("segments", "It has the estimates within each segment of a log.", "Name its columns with by.")
    paths = table("paths", "It follows each part of the state and each output over time.", "Set paths.")
    per_episode = table("per_episode", "It has a row for each episode and target.", "Set per_episode.")
    unsupported = table(
        "unsupported",
        "It lists the actions that a target takes in states where the log never did.",
        "It is made only if a target takes an action in a state where a log never did.",
    )

    def rows(self) -> list[Row]:
        if not self.targets:
            return [row | self._metric_cells(self) for row in self.estimate_rows(self.target)]
        contenders = set(self.contenders)
        failed = set(self.failed)
        rows = []
        for name, target in self.targets.items():
            standing: Row = {"relative_difference": target.relative_difference, "verdict": target.verdict}
            standing["episodes_needed"] = target.episodes_needed
            if contenders:
                standing |= {"best": name == self.best, "contender": name in contenders}
            if self.settings.get("fail_if"):
                standing["failed"] = name in failed
            for row, difference in zip(target.estimate_rows(name), target.difference.values(), strict=True):
                gain = {"difference": difference.value, **ends("difference_", difference.interval)}
                rows.append(row | gain | standing | self._metric_cells(target))
        return rows

    def leads(self) -> list[Row]:
        policies: dict[str, TargetValue] = {**self.targets} or {self.target: self}
        leading = {name: self.leading(policy.estimates) for name, policy in policies.items()}
        return [row for row in self.rows() if row["estimator"] == leading[row["target"]]]

    def _figures(self) -> dict[str, Row]:
        figures = super()._figures()
        for name, target in self.compared.items():
            figures[name] |= {verdict: target.verdict == verdict for verdict in get_args(Verdict)}
        return figures

    def _totals(self) -> Row:
        totals = super()._totals()
        if self.best is not None:
            totals["best_value"] = self.leading_estimate(self.targets[self.best].estimates).value
            totals["contenders"] = len(self.contenders)
        if self.settings.get("fail_if"):
            totals["failed"] = len(self.failed)
        return totals

    @property
    def compared(self) -> dict[str, Comparison]:
        """The `targets`, without the one that differences are taken from."""
        return {name: target for name, target in self.targets.items() if name != self.compare_to}

    @property
    def behavior_estimate(self) -> Estimate | None:
        return Estimate.from_document(self.behavior) if self.behavior else None

    @property
    def margin(self) -> float:
        return float(self.settings.get("margin") or 0)

    @property
    def failed(self) -> list[str]:
        """The targets for which the check `fail_if` fails."""
        match self.settings.get("fail_if"):
            case "worse":
                return [name for name, target in self.compared.items() if target.verdict == "worse"]
            case "maybe_worse":
                return [name for name, one in self.compared.items() if one.may_be_worse(self.margin, self.minimize)]
        return []

    def ranked(self) -> list[str]:
        """The names of the `targets`, with the best first."""
        leads = {name: self.leading_estimate(target.estimates) for name, target in self.targets.items()}
        return sorted(in_rank(leads, self.minimize), key=lambda name: name != self.best)

    @property
    def all_reach_the_limit(self) -> bool:
        """Whether every episode lasted `max_steps`, which is then the problem's horizon and no loss."""
        return bool(self.max_steps) and self.truncated_share == 1

    @property
    def passes_cuts(self) -> bool:
        return self.leading_estimate(self.estimates).passes_cuts


@dataclass(kw_only=True, eq=False, repr=False)
class Selection(WithMetrics):
    """The result of `select`. Its estimates and metrics are the winner's, from episodes played after the race."""

    task = "select"
    pictures = ("candidates", "effort")

    best: str | None = None
    """The name of the winner. It is None if no candidate seems to meet the constraints."""
    parameters: Row = field(default_factory=dict)
    """The winner's value for each keyword of the `grid`."""
    decided: bool
    """Whether the winner was shown to be within `tolerance` of the best. If not, the race ran out of `episodes`."""
    contenders: list[str] = field(default_factory=list)
    """The names of the winner, and of any candidates that could still beat it by more than `tolerance`."""
    tolerance: float | None
    """The tolerance that you gave, or that the race chose. It is None if the candidates never differed."""
    shown_feasible: bool
    """Whether the winner was shown to meet the constraints."""
    did_alike: bool
    """Whether the candidates did so alike that the episodes gave nothing to tell them apart by."""
    ranges_known: bool
    """Whether a transition table or `return_range` bounded the returns, so that the race could allow for outcomes that
    it never saw."""
    candidates: int
    """The number of candidates."""
    episodes: int
    """The number of episodes that all the candidates together played in the race."""
    fresh_episodes: int
    """The number of episodes that the winner played after the race. Its estimates come from those."""
    steps: int
    """The number of steps in the race and in the winner's fresh episodes."""
    truncated: int
    """How many of the race's episodes were cut before they ended."""
    rounds: int
    """The number of rounds in the race."""
    max_steps: int | None
    """The step limit at which episodes were cut, or None if there was none."""
    horizon: int | None = None
    """If episodes that never end were stopped because the discount had faded, the number of steps that still matter."""
    grid_columns: dict[str, str] = field(default_factory=dict)
    """For each keyword of the `grid`, the name of its column in `ranking`."""
    ranked_metrics: dict[str, str] = field(default_factory=dict)
    """For each metric, the name of its column in `ranking`."""

    ranking = table("ranking", "It has a row for each candidate, with the winner first.")

    def rows(self) -> list[Row]:
        (row,) = self.estimate_rows(self.best or "", best=self.best, decided=self.decided, tolerance=self.tolerance)
        for name, value in self.parameters.items():
            row[f"grid.{name}"] = value
        return [row | self._metric_cells(self)]

    def _totals(self) -> Row:
        counts = {"candidates": self.candidates, "contenders": len(self.contenders), "rounds": self.rounds}
        return super()._totals() | counts | {"fresh_episodes": self.fresh_episodes}

    def _frame_rows(self) -> list[Row]:
        return list(self.ranking.to_pylist())


@dataclass(kw_only=True, eq=False, repr=False)
class Control(Result, Learned):
    """The result of `control`. Its estimates and `exact` are the value of the learned policy."""

    task = "control"
    pictures = ("learning", "gain", "policy")

    baseline: Row | None = None
    """If you gave a `baseline`, a dict with the same figures for that method."""
    min_count: int | None = None
    """For `method=safe`, the `min_count` that you gave, or that it chose."""
    difference: dict[str, Estimate] = field(default_factory=dict)
    """For `method=safe`, an `Estimate` of the learned policy's value minus the behavior's, under the name
    `model_based`."""
    changed_states: int | None = None
    """For `method=safe`, the number of states in which the policy differs from the behavior. It is 0 if no gain was
    shown."""

    policy = table("policy", "It lists the learned policy. You can give it as a `target`.")
    values = table("values", "It has Q, the learned value of each action in each state.")
    curves = table("curves", "It shows how the policy improves as episodes add up.")
    changes = table("changes", "It lists the states where the policy differs from the log's.", "Use method=safe.")

    def methods(self) -> list[Learned]:
        return [self, Learned.from_document(self.baseline)] if self.baseline else [self]

    def rows(self) -> list[Row]:
        rows = []
        for one in self.methods():
            rows += one.estimate_rows(one.method, optimal=one.optimal, suboptimal_states=one.suboptimal_states)
        return rows


@dataclass(kw_only=True, eq=False, repr=False)
class Study(Result):
    """The result of `study`."""

    task = "study"
    pictures = ("error", "bias", "coverage", "runs")

    target: str
    """The name of the target, or of the first of several."""
    run_count: int = field(metadata={"key": "runs"})
    """The number of runs. In result.json, its key is `runs`."""
    episodes: int
    """The number of episodes in each run."""
    steps: int
    """The number of steps in all the runs together."""
    truncated: int
    """How many episodes were cut before they ended."""
    max_steps: int | None
    """The step limit at which episodes were cut, or None if there was none."""
    truths: dict[str, float | None]
    """The true value of each target, by its name, or None where that is unknown."""
    variance: dict[str, float | None] | None
    """With a transition table, each estimator's exact variance for one episode."""
    final: list[Row]
    """The rows of `curves` for the last checkpoint, as dicts."""

    curves = table("curves", "It has each estimator's bias, variance, error and coverage at each checkpoint.")
    runs = table("runs", "It has every run's estimates at each checkpoint.")
    traces = table("traces", "It has the rows of `runs` for the first ten runs.")

    def rows(self) -> list[Row]:
        from mcdist.estimators.intervals.gate import normal_quantile

        rows = []
        for final in self.final:
            target = final.get("target", self.target)
            truth = self.truths[target]
            mean = final.get("mean")
            stderr = final["bias_stderr"]
            interval = None
            if truth is not None and final["bias"] is not None:
                mean = truth + final["bias"]
            if mean is not None and stderr is not None:
                interval = [mean + sign * normal_quantile(self.confidence) * stderr for sign in (-1, 1)]
            row = {"target": target, "estimator": final["estimator"], "value": mean, "stderr": stderr, "exact": truth}
            rows.append({**row, **ends("", interval), **final})
        return rows


@dataclass(kw_only=True, eq=False, repr=False)
class Solution(Result):
    """The result of `solve`. Its `exact` and `value` are the true value of the target."""

    task = "solve"
    pictures = ("values",)

    target: str
    """The name of the target."""
    max_steps: int | None
    """The step limit at which episodes are cut, or None if there is none."""
    optimal: float | None = None
    """The highest value that any policy can have. Under a step limit, such a policy may depend on the steps that are
    left."""
    optimal_policy_value: float | None = None
    """The value of the policy named `optimal`, which depends only on the state. Under a step limit it may fall short of
    `optimal`."""
    epsilon: float | None = None
    """The setting `epsilon`. If you gave it, both optima are the best among the policies that explore this much."""
    variance: dict[str, float | None] = field(default_factory=dict)
    """Each estimator's exact variance for one episode of the behavior."""
    infinite_variance: list[str] = field(default_factory=list)
    """The names of the estimators whose variance is infinite."""
    weight_variance: float | None = None
    """The variance of an episode's importance weight."""
    tail_index: float | None = None
    """How heavy the tail of the weights is. Below 2, their variance is infinite unless episodes are cut."""
    return_range: Interval | None = None
    """The lowest and the highest possible return, if they are known."""
    episodes_needed: dict[str, float | None] = field(default_factory=dict)
    """For each estimator, how many episodes it needs for an interval of the half-width under the key `precision`."""

    policy = table("policy", "It lists the policy named `optimal`.", "No policy is optimal.")
    values = table("values", "It has the target's exact value in each state, and for each action.")

    def rows(self) -> list[Row]:
        exact = self.exact
        interval = None if exact is None else [exact, exact]
        common = {"value": exact, "stderr": None, "exact": exact, **ends("", interval), "optimal": self.optimal}
        variances = self.variance or {"exact": None}
        return [{"target": self.target, "estimator": name, **common, "variance": x} for name, x in variances.items()]


RESULTS: dict[str, type[Result]] = {kind.task: kind for kind in (Evaluation, Selection, Study, Control, Solution)}
