"""Rows that hold several steps each, as lists: RLlib's batches, or a row for each episode."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.io.tables.rows import Rows, as_flags
from mcdist.io.tables.text import is_list

LIST_ENDS = "list_ends"  # a column that is added where the end of a row is the end of an episode


def holds_lists(values: pa.Array) -> bool:
    return is_list(values.type) or (pa.types.is_string(values.type) and (values[0].as_py() or "").startswith("["))


def _from_text(rows: Rows, name: str) -> pa.Array:
    """The lists that a column of text spells, in JSON or Python."""
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.register("cells", pa.table({"cell": rows.columns[name]}))
        query = "SELECT CASE WHEN json_valid(cell) THEN cell ->> '$[*]' ELSE TRY_CAST(cell AS TEXT[]) END FROM cells"
        return database.sql(query).to_arrow_table().column(0).combine_chunks()


def unrolled(rows: Rows, leader: str, flags: Collection[str]) -> Rows:
    """A row for each entry of the `leader` column, if that holds lists.

    A cell that is no list is repeated, but one of the end `flags` speaks of the last entry alone.
    """
    if leader not in rows or not holds_lists(rows.columns[leader]):
        return rows
    lists = {name: values for name, values in rows.columns.items() if holds_lists(values)}
    lists = {name: values if is_list(values.type) else _from_text(rows, name) for name, values in lists.items()}
    lengths = {name: np.asarray(pc.list_value_length(values).fill_null(0)) for name, values in lists.items()}
    rows.refuse(lengths[leader] == 0, leader, "{} is not a list of steps.")
    for name in lists:
        rows.refuse(lengths[name] != lengths[leader], name, f"it is not a list as long as {rows.headers[leader]}.")
    row = np.repeat(np.arange(len(rows)), lengths[leader])
    columns = {
        name: lists[name].flatten() if name in lists else values.take(row) for name, values in rows.columns.items()
    }
    is_last, headers = pa.array(np.append(np.diff(row) > 0, True)), dict(rows.headers)
    for name in set(flags) - lists.keys():
        if not pa.types.is_nested(columns[name].type):
            columns[name] = pc.and_(as_flags(columns[name]), is_last)
    if lists.keys().isdisjoint(flags) or LIST_ENDS in rows:
        columns[LIST_ENDS], headers[LIST_ENDS] = is_last, headers[leader]
    return replace(rows, columns=columns, headers=headers, numbering=rows.row_numbers()[row])
