"""Finds a log's table and its headers, before any row is read."""

import functools

from mcdist.ingest.options import ColumnNames, ReadOptions
from mcdist.ingest.returns import MONITOR, RETURNS, with_returns
from mcdist.io.locations import Location
from mcdist.io.tables.arrays import open_minari
from mcdist.io.tables.read import TableSource, named, peek, rereadable
from mcdist.store.manifest import Manifest
from mcdist.store.shards import verified

BLACKJACK = {"sum", "dealer", "usable_ace"}


class LogTable:
    """A table that can be read again and again, and the setting `columns` to read it with."""

    def __init__(self, data: TableSource, columns: ColumnNames) -> None:
        self.data, self.columns = data, columns
        self.state_columns: set[str] = set()  # those of `state` and of blackjack that it has

    @classmethod
    def of_user(cls, given: TableSource, place: str | None, columns: ColumnNames, gamma: float) -> "LogTable":
        """Open a user's log. `place` is the path or URI of what was `given`, unless that is in memory."""
        data = (open_minari(Location.of(place)) or place) if place else rereadable(given)
        names = named("state", "action", "reward", *BLACKJACK, "natural")
        found, headers = peek(data, names, {"returns": [*MONITOR, *RETURNS]})  # which help to find the header
        table = cls(data, with_returns(columns, headers, gamma))
        table.state_columns = found - {"action", "reward"}
        return table

    @classmethod
    def of_saved(cls, folder: Location, manifest: Manifest, columns: ColumnNames) -> "LogTable":
        for entry in manifest["shards"]:
            verified(folder, entry)
        return cls([folder / entry["file"] for entry in manifest["shards"]], columns)

    @functools.cached_property
    def _found(self) -> tuple[set[str], list[str]]:
        wanted = ReadOptions(self.columns, needs_actions=False).wanted()
        return peek(self.data, {**wanted.required, **wanted.optional}, wanted.aliases)

    def has(self, *columns: str) -> bool:
        """Whether it has any of the columns that we call so."""
        return not self._found[0].isdisjoint(columns)

    @property
    def headers(self) -> list[str]:
        return self._found[1]
