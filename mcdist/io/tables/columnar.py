"""Tables whose columns have types: Parquet, Arrow, arrays and data frames."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location, unreadable
from mcdist.io.tables.arrays import from_arrays, open_hdf5
from mcdist.io.tables.folders import TableFile
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.text import plain
from mcdist.io.tables.wanted import Array, Wanted

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

BATCH_ROWS = 1 << 16
FIRST_ROWS = 1000
BATCH_COLUMNS, LIST_COLUMNS = 8, 16  # a table with more has fewer rows to a batch; a list counts as so many


def _find(origin: str, schema: pa.Schema, wanted: Wanted) -> dict[str, str]:
    dates = [field.name for field in schema if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)]
    return {ours: schema.names[place] for ours, place in wanted.find(origin, schema.names, dates).items()}


def _batch_rows(schema: pa.Schema, headers: dict[str, str], wanted: Wanted) -> int:
    columns = sum(LIST_COLUMNS if pa.types.is_nested(x.type) else 1 for x in schema if x.name in headers.values())
    rows = wanted.batch_scale * BATCH_ROWS * BATCH_COLUMNS // max(columns, BATCH_COLUMNS)
    return FIRST_ROWS if wanted.first_rows_only else max(rows, 1)


def typed_rows(origin: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], wanted: Wanted) -> Iterator[Rows]:
    headers, done = _find(origin, schema, wanted), 0
    size = _batch_rows(schema, headers, wanted)
    encoded = [ours for ours, name in headers.items() if not pa.types.is_primitive(schema.field(name).type)]
    for whole in batches:
        for begin in range(0, len(whole), size):
            batch = whole if len(whole) <= size else whole.slice(begin, size)
            columns = {ours: batch.column(name) for ours, name in headers.items()}
            dictionaries = {ours: columns[ours] for ours in encoded if pa.types.is_dictionary(columns[ours].type)}
            columns |= {ours: plain(columns[ours]) for ours in encoded}
            yield Rows(origin, columns, headers, range(done + 1, done + len(batch) + 1), dictionaries=dictionaries)
            done += len(batch)


@functools.lru_cache(maxsize=4)
def footer(file: Location, stamp: object) -> "FileMetaData":
    """A Parquet file's metadata. It grows with the file, so it is not read again for each part."""
    import pyarrow.parquet as pq

    return pq.read_metadata(file.open())


def parquet_rows(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    import pyarrow.parquet as pq

    file = part.location
    metadata = footer(part.location, part.stamp) if part.span else None
    reader = pq.ParquetFile(
        file.open(), metadata=metadata, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 22
    )
    schema = reader.schema_arrow
    headers = _find(str(file), schema, wanted)
    columns = sorted(set(headers.values()))
    batches = reader.iter_batches(_batch_rows(schema, headers, wanted), part.span, columns, use_threads=False)
    yield from typed_rows(str(file), schema, batches, wanted)


def arrow_rows(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    file = part.location
    source = file.open()
    if source.read_at(6, 0) == b"ARROW1":
        reader = pa.ipc.open_file(source)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        source.seek(0)
        reader = batches = pa.ipc.open_stream(source)
    yield from typed_rows(str(file), reader.schema, batches, wanted)


def npz_rows(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    yield from _array_rows(part.location, np.lib.npyio.NpzFile(part.location.open(), allow_pickle=False), wanted)


def hdf5_rows(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    with open_hdf5(part.location) as datasets:
        yield from _array_rows(part.location, datasets, wanted)


def _array_rows(file: Location, arrays: Mapping[str, Array], wanted: Wanted) -> Iterator[Rows]:
    try:
        table = from_arrays(arrays, str(file), wanted)
    except McdistError:
        raise
    except (ValueError, TypeError) as error:
        raise unreadable(file, error) from None
    yield from typed_rows(str(file), table.schema, table.to_batches(), wanted)
