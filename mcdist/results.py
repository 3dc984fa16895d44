"""What the tasks return. A result's fields are the keys of result.json, and its tables are Arrow."""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypedDict

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.store.spool import Tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Interval = list[float]  # [low, high]
Row = dict[str, Any]
NO_RARE_RETURNS = "No return is so rare and so large that the sample has missed it."
TRUE_ESTIMATE = "The estimated behavior is the real one."


def strict(value: Any) -> Any:
    """Plain JSON data, with null for whatever is unknown or infinite."""
    if isinstance(value, Record):
        return value.document
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _of(kind: Any, by: Any = str) -> Any:
    """A field that holds a dict of records of this kind."""
    return field(default_factory=dict, metadata={"of": (by, kind)})


class Record:
    """A dataclass that is kept as JSON. A field's `key` is its name there, if that differs."""

    @classmethod
    def _keys(cls) -> Iterator[tuple[str, Any]]:
        assert is_dataclass(cls)
        return ((spec.metadata.get("key", spec.name), spec) for spec in fields(cls) if spec.init)

    @property
    def document(self) -> dict[str, Any]:
        return {key: strict(getattr(self, spec.name)) for key, spec in self._keys()}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Keys that an earlier version did not write take their defaults."""
        values = {}
        for key, spec in cls._keys():
            if key in document and "of" in spec.metadata:
                by, kind = spec.metadata["of"]
                values[spec.name] = {by(name): kind.from_document(item) for name, item in document[key].items()}
            elif key in document:
                values[spec.name] = document[key]
        return cls(**values)


@dataclass
class Estimate(Record):
    """`withheld` says why `stderr` and `interval` are None. `assumes` is what they rest on, without a table."""

    value: float | None = None
    stderr: float | None = None
    interval: Interval | None = None
    withheld: str | None = None
    assumes: str | None = None
    impossible: bool = False  # the value lies outside `return_range`, or a difference is taken of one that does

    @property
    def rests_on(self) -> str | None:
        """What it assumes beyond what every interval from a sample does."""
        return (self.assumes or "").replace(NO_RARE_RETURNS, "").replace(TRUE_ESTIMATE, "").strip() or None


def leading(estimates: Mapping[str, Estimate], built_in: Container[Any]) -> str:
    def rank(name: str) -> tuple[bool, ...]:
        estimate = estimates[name]
        return not estimate.impossible, name in built_in, estimate.interval is not None, name == "weighted"

    return max(estimates, key=rank)


def _as_estimate(row: Row) -> Estimate:
    interval = None if row["low"] is None else [row["low"], row["high"]]
    return Estimate(row["value"], row["stderr"], interval, row.get("withheld"), impossible=row.get("impossible", False))


@dataclass
class Quantile(Record):
    """A quantile of the return. `tail_mean` is the mean of the returns up to it, or of costs beyond it (CVaR)."""

    value: float | None = None
    interval: Interval | None = None
    tail_mean: float | None = None
    withheld: str | None = None


@dataclass(kw_only=True, eq=False)
class Estimated(Record):
    """What some episodes say of one policy."""

    exact: float | None = None  # its true value, where there is a table
    estimates: dict[str, Estimate] = _of(Estimate)  # by estimator
    guaranteed: Interval | None = None  # holds even under infinite variance

    def _rows(self, target: str, **more: Any) -> list[Row]:
        rows = []
        for name, estimate in self.estimates.items():
            row = {"target": target, "estimator": name, "value": estimate.value, "stderr": estimate.stderr}
            row |= {"exact": self.exact, **_ends("", estimate.interval), **_ends("guaranteed_", self.guaranteed)}
            rows.append({**row, **more, "withheld": estimate.withheld, "impossible": estimate.impossible})
        return rows


def _ends(prefix: str, interval: Interval | None) -> Row:
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


@dataclass(kw_only=True, eq=False)
class TargetValue(Estimated):
    """A target's estimates, and how its weights behaved."""

    return_range: Interval | None = None
    effective_episodes: float | None = None
    share_with_weight: float | None = None
    mean_weight: float | None = None
    largest_weight_share: float | None = None
    unsupported_mass: float | None = None
    quantiles: dict[float, Quantile] = _of(Quantile, by=float)


@dataclass(kw_only=True)
class Comparison(TargetValue):
    """One of several targets. `difference` is its value minus that of `compare_to`, or else of the behavior."""

    difference: dict[str, Estimate] = _of(Estimate)
    guaranteed_difference: Interval | None = None
    verdict: Literal["better", "worse", "undecided"] | None = None  # None for `compare_to` itself
    episodes_needed: int | None = None  # how many more would settle it, if the difference is as it now seems


@dataclass(kw_only=True, eq=False)
class Learned(Estimated):
    """A method's greedy policy, with its estimates on `fresh_episodes` that it did not learn from."""

    method: str
    episodes: int
    steps: int
    truncated: int
    rounds: int
    max_steps: int | None
    optimal: float | None = None  # the most that any policy earns
    optimal_policy_value: float | None = None  # of the table by state named optimal
    suboptimal_states: int | None = None
    never_ends: bool | None = None
    settled: bool | None = None  # the policy had as good as stopped changing
    fresh_episodes: int = 0


class Execution(TypedDict):
    kind: str
    workers: int
    nodes: int
    shards: int
    retried: int
    resumed: int


class Precision(TypedDict):
    half_width: float | None
    reached: bool


@dataclass(kw_only=True, eq=False, repr=False)
class Result(Record):
    """What every task's result has. Printing it gives the summary."""

    task: ClassVar[str]
    pictures: ClassVar[tuple[str, ...]]  # the names that `plot` takes

    format: int = 1
    exact: float | None = None
    notes: list[str] = field(default_factory=list)
    layout: Mapping[str, Any] | None = None  # how to draw a map of the states
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    executor: Execution = field(default_factory=dict)  # type: ignore[assignment]
    saved: str | None = None  # the folder of its episodes
    tables: Tables = field(default_factory=Tables, init=False)
    out: Location | None = field(default=None, init=False)

    @property
    def document(self) -> dict[str, Any]:
        """The contents of result.json."""
        return {"task": self.task, **super().document, "tables": list(self.tables)}

    def rows(self) -> list[Row]:
        """A dict for each target and estimator. Each has `value`, `stderr`, and the interval as `low` and `high`."""
        raise NotImplementedError

    def leading(self, estimates: Mapping[str, Estimate]) -> str:
        """The estimator to go by: if it can be, one that is possible, built in, not withheld, and `weighted`."""
        return leading(estimates, self.settings.get("estimators", ()))

    def leads(self) -> list[Row]:
        """Each target's row for the estimator that the summary leads with."""
        by_target: dict[str, dict[str, Row]] = {}
        for row in self.rows():
            by_target.setdefault(row["target"], {}).setdefault(row["estimator"], row)
        return [own[self.leading({name: _as_estimate(row) for name, row in own.items()})] for own in by_target.values()]

    def lead(self) -> Row:
        return self.leads()[0]

    @property
    def verdict(self) -> str:
        """The answer, in a sentence or two."""
        from mcdist.report.verdict import verdict

        return " ".join(verdict(self))

    @property
    def minimize(self) -> bool:
        return bool(self.settings.get("minimize"))

    @property
    def value(self) -> float | None:
        """The answer, unless it is impossible. From a study it is the mean over the runs; from `solve`, exact."""
        lead = _as_estimate(self.lead())
        return None if lead.impossible else lead.value

    @property
    def interval(self) -> Interval | None:
        """The interval around `value`, or None where it is withheld."""
        return None if self.value is None else _as_estimate(self.lead()).interval

    @property
    def confidence(self) -> float:
        return float(self.settings.get("confidence", 0.95))

    def to_pandas(self) -> Any:
        """A data frame with a row for each target and estimator."""
        try:
            import pandas
        except ImportError:
            raise McdistError("to_pandas needs pandas: pip install pandas. `rows()` gives plain dicts.") from None
        return pandas.DataFrame(self.rows())

    def plot(self, picture: str | None = None) -> "Figure":
        """A Matplotlib figure: one of `pictures`, and by default the first."""
        from mcdist.report import page

        return page.figure(self, picture)

    def _table(self, name: str, advice: str = "") -> pa.Table:
        if name not in self.tables:
            raise AttributeError(f"This result has no {name}. {advice}".strip())
        return self.tables[name]

    def __repr__(self) -> str:
        from mcdist.report.summary import summarise

        return summarise(self)

    def _repr_html_(self) -> str:
        from mcdist.report import page

        return page.for_notebook(self)


@dataclass(kw_only=True, eq=False, repr=False)
class Evaluation(Result, TargetValue):
    """The result of `evaluate`. Its own estimates are the first target's; with several, `targets` has them all."""

    task, pictures = "evaluate", ("comparison", "segments", "returns", "weights", "convergence", "values")

    target: str
    episodes: int
    steps: int
    truncated: int
    truncated_share: float
    max_steps: int | None
    horizon: int | None = None  # where endless episodes were cut for the discount: the steps that matter
    behavior_estimated: bool = False
    clusters: int | None = None  # how many, if the log names them
    behavior: dict[str, Any] | None = None  # with several targets: the behavior's own estimate
    compare_to: str | None = None  # the target that differences are taken from, if not the behavior
    targets: dict[str, Comparison] = _of(Comparison)
    precision: Precision | None = None

    def rows(self) -> list[Row]:
        rows = [] if self.targets else self._rows(self.target)
        for name, target in self.targets.items():
            for row, difference in zip(target._rows(name), target.difference.values(), strict=True):
                gain = {"difference": difference.value, **_ends("difference_", difference.interval)}
                rows.append({**row, **gain, "verdict": target.verdict})
        return rows

    @property
    def curves(self) -> pa.Table:
        """The estimates as episodes add up."""
        return self._table("curves")

    @property
    def values(self) -> pa.Table:
        return self._table("values", 'Ask for values="states".')

    @property
    def returns(self) -> pa.Table:
        """The distribution of the return."""
        return self._table("returns", "Ask for quantiles.")

    @property
    def passes_cuts(self) -> bool:
        """Whether the leading estimate goes on where a log's episodes were cut."""
        return self.max_steps is None and self.lead()["estimator"] == "model_based"

    @property
    def unsupported(self) -> pa.Table:
        """The states and actions where a target goes, and the log never did."""
        return self._table("unsupported", "No target goes where a log never did.")

    @property
    def segments(self) -> pa.Table:
        """The estimates within each segment of a log."""
        return self._table("segments", "Name its columns with by.")

    @property
    def snapshots(self) -> pa.Table:
        """The values at earlier checkpoints."""
        return self._table("snapshots", 'Ask for values="states" and checkpoints.')


@dataclass(kw_only=True, eq=False, repr=False)
class Control(Result, Learned):
    """The result of `control`."""

    task, pictures = "control", ("learning", "gain", "policy")

    baseline: dict[str, Any] | None = None  # the same fields, for the second method
    # Of method=safe. `difference` is from the behavior, on the episodes kept back; if that shows no gain, none change.
    min_count: int | None = None
    difference: dict[str, Estimate] = _of(Estimate)
    changed_states: int | None = None

    def methods(self) -> list[Learned]:
        return [self, Learned.from_document(self.baseline)] if self.baseline else [self]

    def rows(self) -> list[Row]:
        return [
            row
            for learned in self.methods()
            for row in learned._rows(
                learned.method, optimal=learned.optimal, suboptimal_states=learned.suboptimal_states
            )
        ]

    @property
    def policy(self) -> pa.Table:
        """The learned greedy policy, which `target=` takes."""
        return self._table("policy")

    @property
    def changes(self) -> pa.Table:
        """The states where the policy departs from the log's behavior."""
        return self._table("changes", "They come with method=safe.")

    @property
    def values(self) -> pa.Table:
        return self._table("values")

    @property
    def curves(self) -> pa.Table:
        return self._table("curves")


@dataclass(kw_only=True, eq=False, repr=False)
class Study(Result):
    """The result of `study`."""

    task, pictures = "study", ("error", "bias", "coverage", "runs")

    target: str
    run_count: int = field(metadata={"key": "runs"})
    episodes: int  # in each run
    steps: int
    truncated: int
    max_steps: int | None
    truths: dict[str, float | None]  # by target
    variance: dict[str, float | None] | None  # of one episode, exactly, by estimator
    final: list[Row]  # the last rows of `curves`

    def rows(self) -> list[Row]:
        from mcdist.estimators.gate import normal_quantile

        rows = []
        for final in self.final:
            target, stderr = final.get("target", self.target), final["bias_stderr"]
            truth, mean, interval = self.truths[target], final.get("mean"), None
            if truth is not None and final["bias"] is not None:
                mean = truth + final["bias"]
            if mean is not None and stderr is not None:
                interval = [mean + sign * normal_quantile(self.confidence) * stderr for sign in (-1, 1)]
            row = {"target": target, "estimator": final["estimator"], "value": mean, "stderr": stderr, "exact": truth}
            rows.append({**row, **_ends("", interval), **final})
        return rows

    @property
    def curves(self) -> pa.Table:
        """Bias, variance, error and coverage at each checkpoint."""
        return self._table("curves")

    @property
    def runs(self) -> pa.Table:
        """Every run's estimates at each checkpoint."""
        return self._table("runs")

    @property
    def traces(self) -> pa.Table:
        """The same for the first ten runs."""
        return self._table("traces")


@dataclass(kw_only=True, eq=False, repr=False)
class Solution(Result):
    """The result of `solve`."""

    task, pictures = "solve", ("values",)

    target: str
    max_steps: int | None
    optimal: float | None = None  # the most that any policy earns
    optimal_policy_value: float | None = None  # of the table by state named optimal
    epsilon: float | None = None  # those two are of policies that explore by this much
    variance: dict[str, float | None] = field(default_factory=dict)  # of one episode, by estimator
    infinite_variance: list[str] = field(default_factory=list)
    weight_variance: float | None = None
    tail_index: float | None = None
    return_range: Interval | None = None
    episodes_needed: dict[str, float | None] = field(default_factory=dict)  # by estimator, and the `precision`

    def rows(self) -> list[Row]:
        exact, interval = self.exact, None if self.exact is None else [self.exact, self.exact]
        common = {"value": exact, "stderr": None, "exact": exact, **_ends("", interval), "optimal": self.optimal}
        variances = self.variance or {"exact": None}
        return [{"target": self.target, "estimator": name, **common, "variance": x} for name, x in variances.items()]

    @property
    def policy(self) -> pa.Table:
        """The policy named optimal."""
        return self._table("policy", "No policy is optimal.")

    @property
    def values(self) -> pa.Table:
        return self._table("values")


RESULTS: dict[str, type[Result]] = {kind.task: kind for kind in (Evaluation, Study, Control, Solution)}
