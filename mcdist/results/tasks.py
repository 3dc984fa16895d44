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
        taken, columns = set(OWN_COLUMNS), {}
        for name, metric in self.metrics.items():
            column = name
            while not taken.isdisjoint(metric.cells(column)):
                column = f"metric_{column}"
            taken |= metric.cells(column).keys()
            columns[name] = column
        return columns


@dataclass(kw_only=True, eq=False, repr=False)
class Evaluation(WithMetrics):
    """The result of `evaluate`. Its own estimates are the first target's; with several, `targets` has them all."""

    task = "evaluate"
    pictures = ("comparison", "metrics", "segments", "returns", "weights", "convergence", "values", "paths")

    target: str  # the target's name
    episodes: int  # for each target, where each plays its own
    steps: int  # in all
    truncated: int  # how many episodes were cut
    truncated_share: float  # their share
    max_steps: int | None  # where they were cut
    horizon: int | None = None  # where endless episodes were cut for the discount: the steps that matter
    behavior_estimated: bool = False  # whether the behavior's probabilities were fitted
    clusters: int | None = None  # how many clusters, if the log names them
    behavior: Row | None = None  # with several targets: the behavior's own estimate
    compare_to: str | None = None  # the target that differences are taken from, if not the behavior
    targets: dict[str, Comparison] = field(default_factory=dict)  # by name, each a `Comparison`
    best: str | None = None  # of the `targets`, the one that leads; None if no estimate has an error to go by
    contenders: list[str] = field(default_factory=list)  # all that could still be the best, in their rank
    precision: Precision | None = None  # the `half_width` at the end, and whether it `reached` the goal

    curves = table("curves", "The estimates as episodes add up.")
    values = table("values", "The value of each state or action.", 'Ask for values="states".')
    snapshots = table("snapshots", "The values at earlier checkpoints.", 'Ask for values="states" and checkpoints.')
    returns = table("returns", "The distribution of the return.", "Ask for quantiles.")
    segments = table("segments", "The estimates within each segment of a log.", "Name its columns with by.")
    paths = table("paths", "Each part of the state and each output, over time.", "Set paths.")
    per_episode = table("per_episode", "A row for each episode and target.", "Set per_episode.")
    unsupported = table("unsupported", "Where a target goes, and the log never did.", "No target leaves a log.")

    def rows(self) -> list[Row]:
        if not self.targets:
            return [row | self._metric_cells(self) for row in self.estimate_rows(self.target)]
        contenders, failed = set(self.contenders), set(self.failed)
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
    """The result of `select`. Its estimates and metrics are the winner's, from fresh episodes."""

    task = "select"
    pictures = ("candidates", "effort")

    best: str | None = None  # the winner's name; None if no candidate seems to meet the constraints
    parameters: Row = field(default_factory=dict)  # the winner's point of the `grid`
    decided: bool  # whether the guarantee holds. If not, `episodes` ended the race
    contenders: list[str] = field(default_factory=list)  # the winner, and any that may beat it by over `tolerance`
    tolerance: float | None  # as given or chosen; None if the candidates never differed
    shown_feasible: bool  # whether the winner was shown to meet the constraints
    did_alike: bool  # whether the episodes gave nothing to tell the candidates apart by
    ranges_known: bool  # whether a table or `return_range` let the race allow for outcomes that it never saw
    candidates: int  # how many there were
    episodes: int  # in the race, of all candidates together
    fresh_episodes: int  # that the winner played afterwards
    steps: int  # in all
    truncated: int  # how many of the race's episodes were cut
    rounds: int  # of the race
    max_steps: int | None  # where episodes were cut
    horizon: int | None = None  # where endless episodes were cut for the discount: the steps that matter
    grid_columns: dict[str, str] = field(default_factory=dict)  # each keyword's column in `ranking`
    ranked_metrics: dict[str, str] = field(default_factory=dict)  # each metric's column there

    ranking = table("ranking", "A row for each candidate, with the winner first.")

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
    """The result of `control`."""

    task = "control"
    pictures = ("learning", "gain", "policy")

    baseline: Row | None = None  # the same fields, for the second method
    min_count: int | None = None  # of method=safe, as given or chosen
    difference: dict[str, Estimate] = field(default_factory=dict)  # of method=safe: its gain on the behavior
    changed_states: int | None = None  # of method=safe: how many differ from the behavior; 0 if no gain showed

    policy = table("policy", "The learned policy, which `target=` takes.")
    values = table("values", "The learned value of each action.")
    curves = table("curves", "The policy's worth as episodes add up.")
    changes = table("changes", "Where the policy departs from the log's behavior.", "They come with method=safe.")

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

    target: str  # the target's name
    run_count: int = field(metadata={"key": "runs"})  # how many runs; `runs` in result.json
    episodes: int  # in each run
    steps: int  # in all
    truncated: int  # how many episodes were cut
    max_steps: int | None  # where they were cut
    truths: dict[str, float | None]  # each target's true value
    variance: dict[str, float | None] | None  # the exact variance of one episode, by estimator
    final: list[Row]  # the last rows of `curves`

    curves = table("curves", "Bias, variance, error and coverage at each checkpoint.")
    runs = table("runs", "Every run's estimates at each checkpoint.")
    traces = table("traces", "The same for the first ten runs.")

    def rows(self) -> list[Row]:
        from mcdist.estimators.intervals.gate import normal_quantile

        rows = []
        for final in self.final:
            target = final.get("target", self.target)
            truth = self.truths[target]
            mean, stderr = final.get("mean"), final["bias_stderr"]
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
    """The result of `solve`."""

    task = "solve"
    pictures = ("values",)

    target: str  # the target's name
    max_steps: int | None  # where episodes are cut
    optimal: float | None = None  # the most that any policy earns
    optimal_policy_value: float | None = None  # the value of the policy `optimal`, a table by state
    epsilon: float | None = None  # if given, both optima are of policies that explore by this much
    variance: dict[str, float | None] = field(default_factory=dict)  # of one episode, by estimator
    infinite_variance: list[str] = field(default_factory=list)  # the estimators that have it
    weight_variance: float | None = None  # of an episode's weight
    tail_index: float | None = None  # below 2, the weights have infinite variance without a limit
    return_range: Interval | None = None  # the lowest and highest possible return
    episodes_needed: dict[str, float | None] = field(default_factory=dict)  # by estimator, to reach its `precision`

    policy = table("policy", "The policy named `optimal`.", "No policy is optimal.")
    values = table("values", "The target's exact value in each state, or for each action.")

    def rows(self) -> list[Row]:
        exact = self.exact
        interval = None if exact is None else [exact, exact]
        common = {"value": exact, "stderr": None, "exact": exact, **ends("", interval), "optimal": self.optimal}
        variances = self.variance or {"exact": None}
        return [{"target": self.target, "estimator": name, **common, "variance": x} for name, x in variances.items()]


RESULTS: dict[str, type[Result]] = {kind.task: kind for kind in (Evaluation, Selection, Study, Control, Solution)}
