"""What a task returns: the contents of result.json as attributes, and its tables as Arrow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from mcdist.io.locations import Location
from mcdist.report.summary import summarise
from mcdist.store.spool import Spool


@dataclass(frozen=True)
class Estimate:
    """`withheld` says why `stderr` and `interval` are None. `assumes` is what they rest on, without a table."""

    value: float | None
    stderr: float | None
    interval: list[float] | None
    withheld: str | None
    assumes: str | None


@dataclass(frozen=True)
class Comparison:
    """One of several targets. `difference` is its value minus the behavior's."""

    estimates: dict[str, Estimate]
    difference: dict[str, Estimate]
    exact: float | None
    guaranteed: list[float] | None
    guaranteed_difference: list[float] | None


def _estimates(entries: Mapping[str, Any]) -> dict[str, Estimate]:
    return {name: Estimate(**entry) for name, entry in entries.items()}


class Tables(Mapping[str, pa.Table]):
    """Each table is made or read when first asked for."""

    def __init__(self, sources: dict[str, Any]) -> None:
        self.sources = sources

    def __getitem__(self, name: str) -> pa.Table:
        source = self.sources[name]
        table = (
            source() if callable(source) else pa.concat_tables(source.tables()) if isinstance(source, Spool) else source
        )
        plain = [
            field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
            for field in table.schema
        ]
        self.sources[name] = table = table.cast(pa.schema(plain))
        return table

    def __contains__(self, name: object) -> bool:
        return name in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


class Result:
    task: ClassVar[str]
    pictures: ClassVar[tuple[str, ...]]  # those that its report may have
    exact: float | None
    settings: dict[str, Any]
    executor: dict[str, Any]
    seconds: float
    notes: list[str]

    def __init__(self, document: dict[str, Any], tables: dict[str, Any], out: Location | None) -> None:
        self.document, self.tables, self.out = document, Tables(tables), out

    def __getattr__(self, name: str) -> Any:
        for holder in (vars(self).get("tables", ()), vars(self).get("document", ())):
            if name in holder:
                return holder[name]
        raise AttributeError(f"This result has no {name}." + ' Ask for values="states".' * (name == "values"))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "tables": Tables(dict(self.tables))}

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.document, *self.tables]

    def __repr__(self) -> str:
        return summarise(self.document)

    def _repr_html_(self) -> str:
        from mcdist.report import page

        return page.body(self, page.pictures(self))


class _Estimating(Result):
    episodes: int
    guaranteed: list[float] | None
    values: pa.Table
    curves: pa.Table

    @property
    def estimates(self) -> dict[str, Estimate]:
        return _estimates(self.document["estimates"])


class Evaluation(_Estimating):
    task, pictures = "evaluate", ("convergence", "values")
    steps: int
    truncated: int
    effective_episodes: float
    mean_weight: float | None

    @property
    def targets(self) -> dict[str, Comparison]:
        return {
            name: Comparison(
                _estimates(t["estimates"]),
                _estimates(t["difference"]),
                t["exact"],
                t["guaranteed"],
                t["guaranteed_difference"],
            )
            for name, t in self.document.get("targets", {}).items()
        }


class Control(_Estimating):
    task, pictures = "control", ("learning", "policy")
    rounds: int
    optimal: float | None
    suboptimal_states: int | None
    never_ends: bool | None
    policy: pa.Table


class Study(Result):
    task, pictures = "study", ("error", "bias", "coverage", "runs")
    episodes: int
    runs: pa.Table
    curves: pa.Table


class Solution(Result):
    task, pictures = "solve", ("values",)
    optimal: float | None
    variance: dict[str, float | None]
    infinite_variance: list[str]
    tail_index: float | None
    values: pa.Table
    policy: pa.Table
