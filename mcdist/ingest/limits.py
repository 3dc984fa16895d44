"""A limit on the steps that shows only in a column whose name says nothing, in a log without ids.

Such a column marks just the rows where an episode reaches one length without an end, and no episode passes that.
"""

import contextlib
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.ingest.checksums import checksums
from mcdist.ingest.parse import Parser
from mcdist.ingest.unnamed import none_advice, watched_values
from mcdist.io.tables.read import TableSource, first_rows
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.wanted import UNNAMED, ColumnPattern, Wanted, plain_name

SHORTEST_LIMIT = 3  # a mark in every other row is taken for something else
FEW_VALUES = 4  # as a flag has, or a step's type
_LARGE = r".*(obs|image|pixel|frame).*"


def refuse_unnamed_limit(data: TableSource, parser: Parser) -> None:
    headers, unnamed = parser.headers, parser.unnamed
    if not (parser.by_flags and unnamed.infers_cuts(headers) and "terminated" in headers):
        return
    if unnamed.seen or headers.keys() & {"step", "time", "last"}:
        return
    rows = _other_columns(data, headers)
    if rows is None:
        return
    ended = rows.flags("terminated")
    names = [name for name, x in rows.columns.items() if name.startswith(UNNAMED) and not pa.types.is_nested(x.type)]
    marks = [(name, *found) for name in names for found in _marks(rows, name, ended)]
    if any(role == "step" and (is_marked == ended)[:-1].all() for _, role, is_marked in marks):
        return  # a count of the steps agrees with the end flags
    for name, role, is_marked in marks:
        if length := _limit(is_marked, ended):
            raise McdistError(
                f"{rows.origin}, column {rows.headers[name]}: it marks just where an episode reaches {length:,} steps "
                f"without an end. If episodes are cut there, set columns.{role}={rows.headers[name]}, or add flags "
                f"of the cuts. {none_advice('truncated')}"
            )


def _other_columns(data: TableSource, headers: dict[str, str]) -> Rows | None:
    """The first rows of the end flags, and of the columns that have no meaning yet."""
    taken = "|".join([_LARGE, *(re.escape(plain_name(header)) for header in headers.values())])
    wanted = Wanted({"terminated": headers["terminated"]}, candidates=[ColumnPattern("", f"(?!({taken})$).+")])
    with contextlib.suppress(McdistError):  # a column that nobody asked for must not stop the run
        rows = first_rows(data, wanted)
        rows.flags("terminated")
        return rows
    return None


def _marks(rows: Rows, name: str, ended: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each role that the column could have, with the rows after which an episode would then stop."""
    try:
        head = checksums(rows.head(), name, exact=True)
    except (pa.ArrowException, ValueError):  # a type that has no text
        return
    values = np.unique(head)
    flags = values if len(values) <= FEW_VALUES else values[:0]
    if len(flags) or np.mean(head[1:] == head[:-1]) > 0.5:
        cells = checksums(rows, name, exact=True)
        changes = np.append(cells[1:] != cells[:-1], False)
        if changes[:-1][ended[:-1]].all() and len(np.unique(cells)) == changes.sum() + 1:
            yield "episode", changes
        for value in flags:
            yield "truncated", cells == value
            if cells[0] == value and (cells[1:] == value)[ended[:-1]].all():  # it marks the first rows
                yield "truncated", np.append(cells[1:] == value, False)
    if np.mean(np.diff(watched_values(rows.head(), name, "time"), append=np.nan) == 1) > 0.5:
        yield "step", np.diff(watched_values(rows, name, "time"), append=np.nan) < 0


def _limit(is_marked: np.ndarray, ended: np.ndarray) -> int | None:
    is_cut = is_marked & ~ended
    stops = np.flatnonzero(is_cut | ended)
    lengths = np.diff(stops, prepend=-1, append=len(ended) - 1)
    if np.count_nonzero(is_cut) < 2 or (lengths[1:][is_cut[stops]] <= 1).all():  # or it marks a last step but one
        return None
    return int(lengths.max()) if SHORTEST_LIMIT <= lengths.max() == lengths[:-1][is_cut[stops]].min() else None
