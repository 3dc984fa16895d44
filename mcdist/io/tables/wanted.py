"""Which of a table's columns to read."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcdist.errors import McdistError, listing

UNNAMED = "?"  # starts our name for a column that nobody named


@functools.lru_cache(maxsize=4096, typed=True)
def plain_name(name: object) -> str:
    """A column's name without regard to case, spaces or quotes."""
    return re.sub(r"[\s\-_]+", "_", str(name).strip(" \t\r\n\ufeff\"'").lower())


def named(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def lacks(origin: str, missing: Mapping[str, str], headers: list[str], advice: str) -> McdistError:
    """The error for columns that a table lacks.

    `missing` has the file's name for each column by ours. The advice may hold `columns.NAME=...`.
    """
    has = listing([header.strip()[:40] for header in headers if header.strip()], 20)
    settings = " ".join(f"columns.{ours}=..." for ours in missing if ours.isidentifier())
    advice = advice.replace("columns.NAME=...", settings) if settings else ""
    return McdistError(f"{origin} has no column {' or '.join(missing.values())}; it has: {has}. {advice}".strip())


class ColumnPattern(NamedTuple):
    """The columns that may stand in for one that the table lacks. They are read as UNNAMED + their plain names."""

    lacking: str  # our name
    names: str  # a pattern
    with_dates: bool = False  # whether a column of dates counts, whatever its name
    beside: str = ".*"  # a pattern of the column without which they are of no use
    unless: str = "(?!)"  # and of one that makes them needless

    def is_needed(self, found: Collection[str], names: Collection[str]) -> bool:
        if self.lacking in found or any(re.fullmatch(self.unless, name) for name in names):
            return False
        return any(re.fullmatch(self.beside, name) for name in names)


Array = Any  # a column as a user has it: of NumPy, torch or HDF5, a list, or one value for all rows
# From a table's origin, its headers by our names, their arrays, and all that it has, to those arrays as rows.
Arrange = Callable[[str, Mapping[str, str], dict[str, Array], Mapping[str, Array]], dict[str, Array]]


@dataclass
class Wanted:
    """Our name for each column, with the file's name for it."""

    required: Mapping[str, str]
    optional: Mapping[str, str] = field(default_factory=dict)
    advice: str = ""
    candidates: Collection[ColumnPattern] = ()
    in_folders: Collection[str] = ()  # the columns that the file's path gives, which so it may lack
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)  # other names to look for, in this order
    batch_scale: int = 1
    first_rows_only: bool = False  # only the first few rows of Parquet
    before_action: Collection[str] = ()  # our names for what was known before the action, as a state is
    arrange: Arrange | None = None  # for a table of arrays

    def _names(self, plain: Collection[str]) -> dict[str, str]:
        """Their name for each column, in a table that has these."""
        names = {**self.required, **self.optional}
        taken = set(map(plain_name, names.values()))
        for ours, theirs in names.items():
            others = [alias for alias in self.aliases.get(ours, ()) if alias not in taken]
            spellings = [folder + name for folder in ("", "infos/") for name in (theirs, *others)]
            names[ours] = next((name for name in spellings if plain_name(name) in plain), theirs)
        return names

    def match(self, headers: list[str], dates: Collection[str] = ()) -> dict[str, int]:
        """The place of each column that is there. `dates` are the headers of those that hold dates or timestamps."""
        places = {plain_name(header): place for place, header in enumerate(headers)}
        names = self._names(places)
        found = {ours: places[plain_name(theirs)] for ours, theirs in names.items() if plain_name(theirs) in places}
        candidates = [group for group in self.candidates if group.is_needed(found, places)]
        for group in candidates:
            for name, place in places.items():
                fits = re.fullmatch(group.names, name) or (group.with_dates and headers[place] in dates)
                if fits and place not in found.values():
                    found[UNNAMED + name] = place
        return found

    def find(self, origin: str, headers: list[str], dates: Collection[str] = ()) -> dict[str, int]:
        """Like `match`, but refuses a table that lacks a column or has it twice."""
        plain = [plain_name(header) for header in headers]
        names = self._names(plain)
        counts = {ours: plain.count(plain_name(theirs)) for ours, theirs in names.items()}
        for ours, count in counts.items():
            if count > 1:
                raise McdistError(f"{origin} has {count} columns named {names[ours]}. Keep one.")
        if missing := [ours for ours in self.required if not counts[ours] and ours not in self.in_folders]:
            raise lacks(origin, {ours: names[ours] for ours in missing}, headers, self.advice)
        found = self.match(headers, dates)
        return {ours: place for ours, place in found.items() if plain.count(plain[place]) == 1}

    def score(self, headers: list[str]) -> int:
        return len(self._known.intersection(map(plain_name, headers)))

    @functools.cached_property
    def _known(self) -> set[str]:
        others = [alias for aliases in self.aliases.values() for alias in aliases]
        return set(map(plain_name, [*self.required.values(), *self.optional.values(), *others]))
