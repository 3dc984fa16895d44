"""What every task's result has and does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypedDict

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.results.estimates import Estimate, Interval, as_estimate, leading
from mcdist.results.record import Record, Row, flat_names, numbers
from mcdist.store.spool import Tables

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


class Execution(TypedDict):
    kind: str
    workers: int
    nodes: int
    shards: int
    retried: int
    resumed: int


class Presenter(Protocol):
    """Turns a result into words and pictures. `report/` has one, so that results need not import it."""

    def verdict(self, result: "Result") -> str: ...

    def summary(self, result: "Result") -> str: ...

    def html(self, result: "Result") -> str: ...

    def figure(self, result: "Result", name: str | None) -> "Figure": ...


def table(name: str, about: str, advice: str = "") -> pa.Table:
    """One of a result's tables, as an attribute. `advice` says how to get it, where a result lacks it."""

    def get(result: "Result") -> pa.Table:
        if name not in result.tables:
            raise AttributeError(f"This result has no {name}. {advice}".strip())
        return result.tables[name]

    return property(get, doc=about)


def where_to_find(name: str) -> str:
    """A table, as a message names it to users of Python and of the command."""
    return f"result.{name} ({name}.parquet)"


@dataclass(kw_only=True, eq=False, repr=False)
class Result(Record):
    """What every task's result has. Printing a result gives its summary, and a notebook shows its report."""

    task: ClassVar[str]
    pictures: ClassVar[tuple[str, ...]]
    """The names of the plots that this task can make, which `plot` takes."""

    format: int = 1
    """The version of the format of result.json."""
    exact: float | None = None
    """The true value from the start of an episode. It is None unless the problem has a transition table."""
    notes: list[str] = field(default_factory=list)
    """Remarks on how the input was read, or how the run was made."""
    seed_doubts: list[str] = field(default_factory=list)
    """Warnings that a Gymnasium env's randomness did not follow from the seed that its `reset` was given."""
    caveats: list[str] = field(default_factory=list)
    """Further warnings that the verdict gives, such as on how a policy chose its actions."""
    layout: Mapping[str, Any] | None = None
    """How the report draws the states as a map, if the problem says so."""
    settings: Row = field(default_factory=dict)
    """The run's settings, as they were checked. A Python object among them is replaced by a short description."""
    saved_with: Row = field(default_factory=dict)
    """For saved episodes, the `gamma` and `minimize` that they were saved with, where those are not the defaults."""
    versions: dict[str, str] = field(default_factory=dict)
    """The versions of Python and the packages, and the name of the random number stream."""
    seconds: float = 0.0
    """The wall time of the run, including the time to read the data and to compute exact answers."""
    executor: Execution = field(default_factory=dict)  # type: ignore[assignment]
    """Where the run was made: the `kind` of executor, and the numbers of its workers, nodes and shards."""
    saved: str | None = None
    """The folder that the episodes were saved in, if you gave `save`."""
    tables: Tables = field(default_factory=Tables, init=False)
    """The result's tables, by name. Each is made or read when it is first used."""
    out: Location | None = field(default=None, init=False)
    """The run's folder, if it has one."""
    presenter: Presenter = field(init=False)

    @property
    def document(self) -> Row:
        """The contents of result.json, as a dict."""
        return {"task": self.task, **super().document, "tables": list(self.tables)}

    def rows(self) -> list[Row]:
        """A list with a dict for each target and estimator. Each has `value`, `stderr`, `low` and `high`."""
        raise NotImplementedError

    def leading(self, estimates: Mapping[str, Estimate]) -> str:
        """The name of the estimator to go by."""
        return leading(estimates, self.settings.get("estimators", ()))

    def leading_estimate(self, estimates: Mapping[str, Estimate]) -> Estimate:
        return estimates[self.leading(estimates)]

    def leads(self) -> list[Row]:
        """Each target's row for the estimator that the summary leads with."""
        by_target: dict[str, dict[str, Row]] = {}
        for row in self.rows():
            by_target.setdefault(row["target"], {}).setdefault(row["estimator"], row)
        leads = []
        for rows in by_target.values():
            estimates = {name: as_estimate(row) for name, row in rows.items()}
            leads.append(rows[self.leading(estimates)])
        return leads

    def lead(self) -> Row:
        return self.leads()[0]

    @property
    def verdict(self) -> str:
        """The answer in words, with which the summary begins."""
        return self.presenter.verdict(self)

    @property
    def minimize(self) -> bool:
        return bool(self.settings.get("minimize"))

    @property
    def is_from_data(self) -> bool:
        """Whether the episodes came from a log or were saved ones, and were not played on an env."""
        return "data" in self.settings

    @property
    def value(self) -> float | None:
        """The answer as one number: the [leading estimate](results.md#the-leading-estimate), or None if that is
        impossible. For a study it is the mean over the runs, and for `solve` it is the exact value."""
        lead = self.lead()
        return None if lead.get("impossible") else lead["value"]

    @property
    def interval(self) -> Interval | None:
        """The approximate interval around `value`, as `[low, high]`. It is None if the episodes cannot support one."""
        return None if self.value is None else as_estimate(self.lead()).interval

    @property
    def confidence(self) -> float:
        return float(self.settings.get("confidence", 0.95))

    def to_dict(self) -> dict[str, float]:
        """A flat dict of numbers, [as MLflow, W&B and TensorBoard take them](results.md#tracking)."""
        figures = self._figures()
        first = next(iter(figures.values()))
        if len(figures) == 1 and "verdict" not in first:
            return numbers(first | self._totals())
        flat = numbers({name: first[name] for name in ("value", "low", "high")} | self._totals())
        for prefix, own in zip(flat_names(figures), figures.values(), strict=True):
            flat |= {f"{prefix}/{name}": value for name, value in numbers(own).items()}
        return flat

    def _figures(self) -> dict[str, Row]:
        """By target, the row of its leading estimator. An impossible value is left out, as it is from `value`."""
        return {lead["target"]: lead | {"value": None} if lead.get("impossible") else lead for lead in self.leads()}

    def _totals(self) -> Row:
        """The figures of the whole run."""
        return {name: getattr(self, name, None) for name in ("episodes", "steps", "truncated", "seconds")}

    def _frame_rows(self) -> list[Row]:
        return self.rows()

    def to_pandas(self) -> "pandas.DataFrame":
        """A pandas data frame with a row for each target and estimator. For `select`, it is the table `ranking`."""
        try:
            import pandas
        except ImportError:
            raise McdistError("to_pandas needs pandas: pip install pandas. `rows()` gives plain dicts.") from None
        return pandas.DataFrame(self._frame_rows())

    def plot(self, picture: str | None = None) -> "Figure":
        """A Matplotlib figure. Name one of `pictures`, or else you get the first that this result has."""
        return self.presenter.figure(self, picture)

    def __repr__(self) -> str:
        return self.presenter.summary(self)

    def _repr_html_(self) -> str:
        return self.presenter.html(self)
