"""One reader for logs, policies and models: text, Parquet, Arrow, workbooks, arrays and data frames."""

import csv
import itertools
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location, StorageError, unreadable
from mcdist.io.tables.columnar import BATCH_ROWS, arrow_rows, hdf5_rows, npz_rows, parquet_rows, typed_rows
from mcdist.io.tables.delimited import csv_rows, json_rows
from mcdist.io.tables.folders import TableFile, table_files
from mcdist.io.tables.frames import TableSource, held, is_stream, is_table, stream_of
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.spelling import Spelling
from mcdist.io.tables.text import typed
from mcdist.io.tables.wanted import Wanted, named
from mcdist.io.tables.workbooks import workbook_rows

__all__ = ["TableSource", "Wanted", "describe", "is_table", "named", "read_all", "read_rows"]

MOST_HELD = 1 << 24  # rows of a table that is held whole, such as a policy


def describe(source: TableSource) -> str:
    return f"the {type(source).__name__}" if is_table(source) else str(Location.of(source))


def read_rows(source: TableSource, wanted: Wanted, shown: Spelling | None = None) -> Iterator[Rows]:
    """Batches of a table in memory, a file, a folder of files, or a list of locations.

    Parse each batch's numbers before taking the next: whether one had a thousands separator is judged at the end.
    That is left to a caller who gives `shown`, to gather what the table shows of its spelling.
    """
    spelling = shown or Spelling()
    for rows in _frame(source, wanted) if is_table(source) else _files(source, wanted):
        if len(rows):
            spelling.merge(rows.spelling)
            rows.spelling = spelling
            yield rows
    if shown is None:
        spelling.refuse_ambiguous()


class _Found(Exception):
    """Stops a reader as soon as it has the headers."""

    def __init__(self, names: set[str], headers: list[str]) -> None:
        self.names, self.headers = names, headers


class _Peek(Wanted):
    def find(self, origin: str, headers: list[str], dates: Collection[str] = ()) -> dict[str, int]:
        raise _Found({*super().find(origin, headers), *self.in_folders}, headers)


def peek(
    source: TableSource, names: Mapping[str, str], aliases: Mapping[str, Sequence[str]] | None = None
) -> tuple[set[str], list[str]]:
    """Which of these the table has, and all the headers of its first file, without reading a row."""
    try:
        next(read_rows(source, _Peek({}, names, aliases=aliases or {})), None)
    except _Found as found:
        return found.names, [header.strip() for header in found.headers]
    return set(), []


def first_rows(source: TableSource, wanted: Wanted) -> Rows:
    """The first batch. Of a frame, no more than that is converted."""
    return next(read_rows(source.head(BATCH_ROWS) if hasattr(type(source), "head") else source, wanted))


def within(batches: Iterator[Rows], most_rows: int) -> Iterator[Rows]:
    total = 0
    for rows in batches:
        total += len(rows)
        if total > most_rows:
            raise McdistError(f"{rows.origin} is past the limit of {most_rows:,} rows.")
        yield rows


def read_all(source: TableSource, wanted: Wanted) -> list[Rows]:
    """All the batches of a table that is held whole. A long file is counted before it is kept."""
    reader = within(read_rows(source, wanted), MOST_HELD)
    batches = list(itertools.islice(reader, None if is_table(source) else 8))
    if sum(map(len, reader)):
        batches = list(read_rows(source, wanted))
    if not batches:
        raise McdistError(f"{describe(source)} has no rows.")
    if any(rows.columns.keys() != batches[0].columns.keys() for rows in batches):
        raise McdistError(f"The files of {describe(source)} differ in their columns.")
    return batches


def files_of(source: TableSource) -> list[TableFile]:
    if isinstance(source, list):
        return [file if isinstance(file, TableFile) else TableFile(file, {}) for file in source]
    return table_files(Location.of(source), READERS.keys() - {""})


def rereadable(frame: TableSource) -> TableSource:
    """A table in memory that gives the same rows each time it is read."""
    try:
        return held(frame) if is_stream(frame) else frame
    except Exception as error:  # each library has errors of its own
        raise unreadable(describe(frame), error) from None


def _files(source: TableSource, wanted: Wanted) -> Iterator[Rows]:
    for part in files_of(source):
        file, partition, reader = part.location, part.partition, READERS.get(part.suffix)
        if part.stamp and part.stamp != file.stamp():
            raise StorageError(f"{file} changed while it was read, or a node has another file of that name.")
        if reader is None:
            raise McdistError(f"Cannot read {file}: save it as CSV, Parquet, Arrow, JSON Lines, .xlsx, .npz or HDF5.")
        if file.size() == 0:
            raise McdistError(f"{file} is empty.")
        keys = list(partition)
        in_folders = {ours: keys[place] for ours, place in wanted.match(keys).items()}
        try:
            for rows in reader(part, replace(wanted, in_folders=in_folders)):
                yield _with_partition(rows, in_folders, partition) if in_folders else rows
        except (pa.ArrowException, OSError, UnicodeError, csv.Error, zipfile.BadZipFile) as error:
            raise unreadable(file, error) from None


def _with_partition(rows: Rows, headers: dict[str, str], partition: dict[str, str | None]) -> Rows:
    """Add the columns that only the file's path has."""
    columns = {}
    for ours, key in headers.items():
        value = pa.array([partition[key]], pa.string())
        columns[ours] = pa.repeat((typed(value) if rows.has_types else value)[0], len(rows))
    return replace(rows, columns=columns | rows.columns, headers=headers | rows.headers)


def _frame(frame: TableSource, wanted: Wanted) -> Iterator[Rows]:
    origin = describe(frame)
    try:
        reader = stream_of(frame, origin, wanted)
        yield from typed_rows(origin, reader.schema, reader, wanted)
    except (McdistError, _Found):
        raise
    except Exception as error:  # a lazy frame runs its query only now, and each library has errors of its own
        raise unreadable(origin, error) from None


READERS: dict[str, Callable[[TableFile, Wanted], Iterator[Rows]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab", ""), csv_rows),
    **dict.fromkeys((".parquet", ".pq"), parquet_rows),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), arrow_rows),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_rows),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), workbook_rows),
    **dict.fromkeys((".h5", ".hdf5"), hdf5_rows),
    ".npz": npz_rows,
}
