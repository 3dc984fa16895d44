"""What a log's flags say of where its episodes end."""

import numpy as np

from mcdist.ingest.chunks import Chunk
from mcdist.ingest.unnamed import DONE, UnnamedColumns
from mcdist.io.tables.lists import LIST_ENDS
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.wanted import plain_name


def end_flags(rows: Rows, unnamed: UnnamedColumns) -> Chunk:
    """Whether each row is flagged as its episode's `last`, and whether an episode that stops there was `cut`."""
    if "terminated" not in rows and "truncated" not in rows:
        return {}
    is_cut = _flags(rows, "truncated", unnamed)
    if "terminated" not in rows:
        return {"last": is_cut, "cut": is_cut}
    has_ended = rows.flags("terminated")
    if plain_name(rows.headers["terminated"]) in DONE:
        has_ended = has_ended & ~is_cut
    return {"last": has_ended | is_cut, "cut": ~has_ended}


def bounds(rows: Rows, unnamed: UnnamedColumns, ends: Chunk) -> Chunk:
    """In a log without ids: the `last` rows, also where no flag of the `ends` says why, and any `first` ones."""
    is_last = _flags(rows, "last", unnamed) | _flags(rows, LIST_ENDS, unnamed) | ends.get("last", False)
    return {"last": is_last, "first": rows.flags("first")} if "first" in rows else {"last": is_last}


def _flags(rows: Rows, name: str, unnamed: UnnamedColumns) -> np.ndarray:
    """A column's flags. They are false without the column, and where one that the settings do not name is blank."""
    if name in unnamed.used:
        return rows.read_filled(name, lambda filled: filled.flags(name), blank=False)
    return rows.flags(name) if name in rows else np.zeros(len(rows), bool)
