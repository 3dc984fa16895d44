"""Columns that seem to name the user of an episode. If one recurs, the episodes may not be independent."""

import contextlib
import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from mcdist.ingest.checksums import checksums_as_floats
from mcdist.ingest.unnamed import PEOPLE
from mcdist.io.tables.memory import as_numpy
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.wanted import ColumnPattern, plain_name

_ID = "_?(id|idx|index|no|num|number|key|uuid|guid|hash)"
USERS = (
    rf"(infos/)?(({PEOPLE}|person|member|player|visitor|participant|household|shopper|buyer|learner)({_ID}|_?name)?"
    rf"|(session|device|cookie|anonymous|profile|cust){_ID}|uid|user_pseudo_id|mrn)"
)
MOST_COLUMNS = 4


def user_headers(headers: Sequence[str], taken: Collection[str]) -> tuple[str, ...]:
    """The headers that seem to name a user, but for the ones that are `taken` for something else."""
    others = set(map(plain_name, taken))
    names = [plain_name(header) for header in headers]
    return tuple(
        header
        for header, name in zip(headers, names, strict=True)
        if re.fullmatch(USERS, name) and name not in others and names.count(name) == 1
    )[:MOST_COLUMNS]


def candidates(headers: Sequence[str]) -> list[ColumnPattern]:
    """Asks for these columns of the files that have them."""
    return [ColumnPattern("cluster", re.escape(plain_name(header))) for header in headers]


def user_numbers(rows: Rows, header: str) -> np.ndarray:
    """A whole number that is the same for the same user, and NaN where there is none. An integer id is its own."""
    name = next((ours for ours, theirs in rows.headers.items() if plain_name(theirs) == plain_name(header)), None)
    if name is None or pa.types.is_nested(rows.columns[name].type):
        return np.full(len(rows), np.nan)
    return rows.only(name).read_filled(name, lambda filled: _numbers(filled, name), blank=np.nan)


def _numbers(rows: Rows, name: str) -> np.ndarray:
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        rows.columns[name][:1].cast(pa.int64())  # which spares a column of names the search of the rest
        return as_numpy(rows.columns[name].cast(pa.int64()).cast(pa.float64()))  # refused beyond 2^53
    return checksums_as_floats(rows, name)
