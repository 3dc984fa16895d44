"""Tables in memory: of pandas, Polars and whatever else gives an Arrow stream."""

import contextlib
import itertools
import mmap
import tempfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.tables.arrays import flattened, from_arrays, from_minari
from mcdist.io.tables.text import label_text
from mcdist.io.tables.wanted import UNNAMED, Wanted

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

TableSource = Any  # a path or URI, a list of files, or a table in memory, of whatever library
HELD_BYTES = 300 << 20  # of a stream, in memory


def is_table(thing: object) -> bool:
    if isinstance(thing, Mapping):
        return any(hasattr(values, "shape") or isinstance(values, list | tuple) for values in thing.values())
    return hasattr(thing, "__arrow_c_stream__") or _is_polars(thing) or _is_minari(thing)


def is_stream(thing: object) -> bool:
    """Whether reading it may use it up, or run a query that gives other rows the next time."""
    is_frame = isinstance(thing, pa.Table | pa.RecordBatch) or hasattr(type(thing), "iloc") or _is_polars(thing)
    return hasattr(thing, "__arrow_c_stream__") and not is_frame


def held(stream: object) -> pa.Table:
    """All of a stream's rows: in memory or, if they are many, mapped from a temporary file."""
    reader = pa.RecordBatchReader.from_stream(stream)
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        size += batch.get_total_buffer_size()
        if size > HELD_BYTES:
            break
    else:
        return pa.Table.from_batches(batches, reader.schema)
    with tempfile.TemporaryFile(prefix="mcdist-") as file:
        with pa.ipc.new_stream(file, reader.schema) as writer:
            for batch in itertools.chain(batches, reader):
                writer.write_batch(batch)
        file.flush()
        return pa.ipc.open_stream(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))).read_all()


def _is_minari(thing: object) -> bool:
    return hasattr(type(thing), "iterate_episodes")


def _is_polars(thing: object) -> bool:
    return hasattr(type(thing), "collect_schema")


def stream_of(frame: TableSource, origin: str, wanted: Wanted) -> pa.RecordBatchReader:
    """The wanted columns as a stream.

    It leaves alone the other columns of pandas and Polars, which Arrow may be unable to take.
    """
    if hasattr(frame, "iloc") and frame.ndim == 2:
        frame = _from_pandas(frame, origin, wanted)
    elif _is_polars(frame):
        frame = _from_polars(frame, origin, wanted)
    elif isinstance(frame, Mapping):
        frame = from_arrays(dict(flattened(frame)), origin, wanted)
    elif _is_minari(frame):
        frame = from_minari(frame, origin, wanted)
    return pa.RecordBatchReader.from_stream(frame)


def _from_pandas(frame: "pd.DataFrame", origin: str, wanted: Wanted) -> pa.Table:
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    headers = list(map(str, frame.columns))
    dates = [header for header, dtype in zip(headers, frame.dtypes, strict=True) if dtype.kind == "M"]
    found, columns = wanted.find(origin, headers, dates), {}
    for ours, place in found.items():
        series = frame.iloc[:, place]
        if ours.startswith(UNNAMED) and len(series) and getattr(series.iloc[0], "ndim", 0) > 1:
            series = series.map(np.ravel, na_action="ignore")  # images, which would otherwise become text
        columns[headers[place]] = _from_series(series)
    return pa.table(columns)


def _from_series(series: "pd.Series") -> pa.Array:
    # Arrow would keep only a period's number, and an interval's ends without its brackets.
    if getattr(series.dtype, "categories", series).dtype.name.startswith(("period", "interval")):
        series = series.astype("category").cat.rename_categories(str)
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        return pa.array(series)
    # An Arrow column has one type, where pandas takes 1 beside "a", and tuples that mix them.
    cells = zip(series, series.isna(), strict=True)
    return pa.array([None if is_missing else label_text(cell) for cell, is_missing in cells], pa.string())


def _from_polars(frame: "pl.DataFrame | pl.LazyFrame", origin: str, wanted: Wanted) -> "pl.DataFrame":
    import polars as pl

    schema = frame.collect_schema()
    headers = schema.names()
    dates = [header for header in headers if schema[header].is_temporal()]
    columns = []
    for place in sorted(set(wanted.find(origin, headers, dates).values())):
        kind = schema[headers[place]]
        if kind == pl.Object:  # Arrow would get their addresses
            raise McdistError(f"{origin}, column {headers[place]}: it holds Python objects. Convert it to text.")
        columns.append(pl.nth(place).cast(pl.String) if str(kind).endswith("Int128") else pl.nth(place))
    return frame.lazy().select(columns).collect()
