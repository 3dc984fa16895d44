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


@dataclass(kw_only=True, eq=False, repr=False)
class Result(Record):
    """What every task's result has. Printing it gives the summary, and a notebook shows its page."""

    task: ClassVar[str]
    pictures: ClassVar[tuple[str, ...]]  # the names that `plot` takes

    format: int = 1  # the version of result.json
    exact: float | None = None  # the true value from the start, where the problem has a table
    notes: list[str] = field(default_factory=list)  # remarks on how the input was read or the run was made
    seed_doubts: list[str] = field(default_factory=list)  # where an env's luck did not follow from the seed of reset()
    caveats: list[str] = field(default_factory=list)  # what else the verdict says of how a policy played
    layout: Mapping[str, Any] | None = None  # how to draw a map of the states
    settings: Row = field(default_factory=dict)  # as checked, with a description in place of any object
    saved_with: Row = field(default_factory=dict)  # of saved `data`: its `gamma` and `minimize`, if unusual
    versions: dict[str, str] = field(default_factory=dict)  # of the packages, and the name of the random stream
    seconds: float = 0.0  # the wall time, with reading and solving
    executor: Execution = field(default_factory=dict)  # type: ignore[assignment]  # its kind, workers and shards
    saved: str | None = None  # the folder of its episodes
    tables: Tables = field(default_factory=Tables, init=False)  # by name; each is read when first used
    out: Location | None = field(default=None, init=False)  # its folder
    presenter: Presenter = field(init=False)

    @property
    def document(self) -> Row:
        """The contents of result.json."""
        return {"task": self.task, **super().document, "tables": list(self.tables)}

    def rows(self) -> list[Row]:
        """A dict for each target and estimator. Each has `value`, `stderr`, and the interval as `low` and `high`."""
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
        """The answer, in a sentence or two."""
        return self.presenter.verdict(self)

    @property
    def minimize(self) -> bool:
        return bool(self.settings.get("minimize"))

    @property
    def value(self) -> float | None:
        """The leading estimate, unless it is impossible. A study's is the mean over its runs; `solve`'s is exact."""
        lead = self.lead()
        return None if lead.get("impossible") else lead["value"]

    @property
    def interval(self) -> Interval | None:
        """The interval around `value`, or None where it is withheld."""
        return None if self.value is None else as_estimate(self.lead()).interval

    @property
    def confidence(self) -> float:
        return float(self.settings.get("confidence", 0.95))

    def to_dict(self) -> dict[str, float]:
        """Flat names and numbers, [as MLflow, W&B and TensorBoard take them](results.md#tracking)."""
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
        """A data frame with a row for each target and estimator. A selection gives its `ranking`."""
        try:
            import pandas
        except ImportError:
            raise McdistError("to_pandas needs pandas: pip install pandas. `rows()` gives plain dicts.") from None
        return pandas.DataFrame(self._frame_rows())

    def plot(self, picture: str | None = None) -> "Figure":
        """A Matplotlib figure, by a name in `pictures`; by default the first that this result has."""
        return self.presenter.figure(self, picture)

    def __repr__(self) -> str:
        return self.presenter.summary(self)

    def _repr_html_(self) -> str:
        return self.presenter.html(self)
