"""Rows that hold several steps each, as lists: RLlib's batches, or a row for each episode."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.io.tables.rows import Rows
from mcdist.io.tables.text import is_list


def _holds_lists(values: Any) -> bool:
    return is_list(values.type) or (pa.types.is_string(values.type) and (values[0].as_py() or "").startswith("["))


def _from_json(rows: Rows, name: str) -> Any:
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.register("cells", pa.table({"cell": rows.columns[name]}))
        query = "SELECT CASE WHEN json_valid(cell) THEN cell ->> '$[*]' END FROM cells"
        return database.sql(query).to_arrow_table().column(0).combine_chunks()


def unrolled(rows: Rows, leader: str) -> Rows:
    """A row for each entry of the `leader` column, if that holds lists. A cell that is no list is repeated."""
    if leader not in rows or not _holds_lists(rows.columns[leader]):
        return rows
    lists = {name: values for name, values in rows.columns.items() if _holds_lists(values)}
    lists = {name: values if is_list(values.type) else _from_json(rows, name) for name, values in lists.items()}
    lengths = {name: np.asarray(pc.list_value_length(values).fill_null(0)) for name, values in lists.items()}
    rows.refuse(lengths[leader] == 0, leader, "{} is not a list of steps.")
    for name in lists:
        rows.refuse(lengths[name] != lengths[leader], name, f"it is not a list as long as {rows.headers[leader]}.")
    row = np.repeat(np.arange(len(rows)), lengths[leader])
    columns = {
        name: lists[name].flatten() if name in lists else values.take(row) for name, values in rows.columns.items()
    }
    return replace(rows, columns=columns, numbering=rows.row_numbers()[row])
