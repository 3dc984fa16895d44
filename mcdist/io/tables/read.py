"""One reader for logs, policies and models: text, Parquet, Arrow, workbooks, arrays and data frames."""

import csv
import functools
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables import layout
from mcdist.io.tables.arrays import from_arrays
from mcdist.io.tables.bare import bare_batches
from mcdist.io.tables.folders import TableFile, table_files
from mcdist.io.tables.frames import is_table, stream_of
from mcdist.io.tables.rows import MISSING, Rows
from mcdist.io.tables.spelling import Column, Spelling
from mcdist.io.tables.text import label_text, plain, typed
from mcdist.io.tables.wanted import SPARE, Wanted, named

__all__ = ["Wanted", "columns_of", "describe", "is_table", "named", "read_all", "read_rows"]

BATCH_ROWS = 1 << 19  # so many that threads seldom meet in Python
BATCH_COLUMNS, LIST_COLUMNS = 8, 16  # a table with more has fewer rows to a batch; a list counts as so many
MOST_HELD = 1 << 24  # rows of a table that is held whole, such as a policy
BLOCK_BYTES = 1 << 22
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
LONGEST_LINE = 1 << 16  # bytes, where a file is cut into parts
HEADER_SEARCH = 50  # lines


def describe(source: Any) -> str:
    return f"the {type(source).__name__}" if is_table(source) else str(Location.of(source))


def read_rows(source: Any, wanted: Wanted, shown: Spelling | None = None) -> Iterator[Rows]:
    """Batches of a table in memory, a file, a folder of files, or a list of locations.

    Parse each batch's numbers before taking the next: whether one had a thousands separator is judged at the end.
    That is left to a caller who gives `shown`, to gather what the table shows of its spelling.
    """
    spelling = shown or Spelling()
    for rows in _frame(source, wanted) if is_table(source) else _files(source, wanted):
        if len(rows):
            spelling.decimal_marks.update(rows.spelling.decimal_marks)
            yield replace(rows, spelling=spelling)
    if shown is None:
        spelling.settle_doubts()


class _Found(Exception):
    pass


class _Peek(Wanted):
    def find(self, origin: str, headers: list[str], dates: Collection[str] = ()) -> dict[str, int]:
        raise _Found([*super().find(origin, headers), *self.in_folders], headers)


def peek(source: Any, names: Mapping[str, str], aliases: Any = None) -> tuple[set[str], list[str]]:
    """Which of these the table has, and all the headers of its first file, without reading a row."""
    try:
        next(read_rows(source, _Peek({}, names, aliases=aliases or {})), None)
    except _Found as found:
        return set(found.args[0]), [header.strip() for header in found.args[1]]
    return set(), []


def columns_of(source: Any, names: Mapping[str, str]) -> set[str]:
    return peek(source, names)[0]


def within(batches: Iterator[Rows], most_rows: int) -> Iterator[Rows]:
    total = 0
    for rows in batches:
        if (total := total + len(rows)) > most_rows:
            raise McdistError(f"{rows.origin} is past the limit of {most_rows:,} rows.")
        yield rows


def read_all(source: Any, wanted: Wanted) -> list[Rows]:
    """A long file is counted before it is kept."""
    reader = within(read_rows(source, wanted), MOST_HELD)
    batches = list(itertools.islice(reader, None if is_table(source) else 8))
    if sum(map(len, reader)):
        batches = list(read_rows(source, wanted))
    if not batches:
        raise McdistError(f"{describe(source)} has no rows.")
    if any(rows.columns.keys() != batches[0].columns.keys() for rows in batches):
        raise McdistError(f"The files of {describe(source)} differ in their columns.")
    return batches


class Unreachable(McdistError):
    """The trouble is with a file's store, and not with its rows."""


def unreadable(origin: object, error: Exception) -> McdistError:
    reason = str(error).partition("\n")[0][:200]
    kind = Unreachable if isinstance(error, OSError) else McdistError
    return kind(f"Cannot read {origin}: {reason}")


def files_of(source: Any) -> list[TableFile]:
    if isinstance(source, list):
        return [file if isinstance(file, TableFile) else TableFile(file, {}) for file in source]
    return table_files(Location.of(source), READERS.keys() - {""})


def _files(source: Any, wanted: Wanted) -> Iterator[Rows]:
    for part in files_of(source):
        file, partition, reader = part.location, part.partition, READERS.get(part.suffix)
        if part.stamp and part.stamp != file.stamp():
            raise Unreachable(f"{file} changed while it was read, or a node has another file of that name.")
        if reader is None:
            raise McdistError(f"Cannot read {file}: save it as CSV, Parquet, Arrow, JSON Lines, .xlsx or .npz.")
        if file.size() == 0:
            raise McdistError(f"{file} is empty.")
        keys = list(partition)
        in_folders = {ours: keys[place] for ours, place in wanted.match(keys).items()}
        try:
            for rows in reader(part, replace(wanted, in_folders=in_folders)):
                yield _with_partition(rows, in_folders, partition)
        except (pa.ArrowException, OSError, UnicodeError, csv.Error, zipfile.BadZipFile) as error:
            raise unreadable(file, error) from None


def _with_partition(rows: Rows, headers: dict[str, str], partition: dict[str, str | None]) -> Rows:
    """Add the columns that only the file's path has."""
    columns = {}
    for ours, key in headers.items():
        value = pa.array([partition[key]], pa.string())
        columns[ours] = pa.repeat((typed(value) if rows.has_types else value)[0], len(rows))
    return replace(rows, columns=columns | rows.columns, headers=headers | rows.headers)


def _find(origin: str, schema: Any, wanted: Wanted) -> dict[str, str]:
    dates = [field.name for field in schema if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)]
    return {ours: schema.names[place] for ours, place in wanted.find(origin, schema.names, dates).items()}


def _batch_rows(schema: Any, headers: dict[str, str]) -> int:
    columns = sum(LIST_COLUMNS if pa.types.is_nested(x.type) else 1 for x in schema if x.name in headers.values())
    return max(BATCH_ROWS * BATCH_COLUMNS // max(columns, BATCH_COLUMNS), 1)


def _typed(origin: str, batches: Any, headers: dict[str, str]) -> Iterator[Rows]:
    done = 0
    for whole in batches:
        for begin in range(0, len(whole), size := _batch_rows(whole.schema, headers)):
            batch = whole.slice(begin, size)
            columns = {ours: plain(batch[name]) for ours, name in headers.items()}
            yield Rows(origin, columns, headers, range(done + 1, done + len(batch) + 1))
            done += len(batch)


def _frame(frame: Any, wanted: Wanted) -> Iterator[Rows]:
    origin = describe(frame)
    try:
        reader = stream_of(frame, origin, wanted)
        yield from _typed(origin, reader, _find(origin, reader.schema, wanted))
    except (McdistError, _Found):
        raise
    except Exception as error:  # a lazy frame runs its query only now, and each library has errors of its own
        raise unreadable(origin, error) from None


@functools.lru_cache(maxsize=4)
def _footer(file: Location, stamp: object) -> Any:
    """It grows with the file, so it is not read again for each part."""
    import pyarrow.parquet as pq

    return pq.read_metadata(file.open())


def parquet_rows(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    import pyarrow.parquet as pq

    file = part.location
    metadata = _footer(part.location, part.stamp) if part.span else None
    reader = pq.ParquetFile(
        file.open(), metadata=metadata, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 22
    )
    headers = _find(str(file), schema := reader.schema_arrow, wanted)
    columns = sorted(set(headers.values()))
    batches = reader.iter_batches(_batch_rows(schema, headers), part.span, columns, use_threads=False)
    yield from _typed(str(file), batches, headers)


def _arrow(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    file = part.location
    source = file.open()
    if source.read_at(6, 0) == b"ARROW1":
        reader = pa.ipc.open_file(source)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        source.seek(0)
        reader = batches = pa.ipc.open_stream(source)
    yield from _typed(str(file), batches, _find(str(file), reader.schema, wanted))


def _npz(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    file = part.location
    try:
        table = from_arrays(np.lib.npyio.NpzFile(file.open(), allow_pickle=False), str(file), wanted)
    except McdistError:
        raise
    except (ValueError, TypeError) as error:
        raise unreadable(file, error) from None
    yield from _typed(str(file), table.to_batches(), _find(str(file), table.schema, wanted))


def _workbook(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    """The sheet that has the columns is read as the CSV that it would be saved as."""
    from python_calamine import CalamineError, CalamineWorkbook

    file = part.location
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets: dict[str, Any] = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise unreadable(file, error) from None
    scores = {name: max(map(wanted.score, cells[:HEADER_SEARCH]), default=-1) for name, cells in sheets.items()}
    best, *others = sorted(sheets, key=lambda name: -scores[name])
    if others and scores[others[0]] >= max(min(scores[best], 3), 1):
        raise McdistError(f"{file} has the columns in two sheets, {best} and {others[0]}. Keep the rows in one.")
    text = io.StringIO()
    # A workbook holds whole numbers as floats too.
    csv.writer(text).writerows([label_text(x) if isinstance(x, float) else x for x in row] for row in sheets[best])
    yield from csv_rows(part, wanted, lambda: pa.BufferReader(text.getvalue().encode("utf-8-sig")))


def head_of(file: Location, stream: Any) -> tuple[str, list[str]]:
    """The file's encoding and first lines."""
    import chardet

    head = stream.read(BLOCK_BYTES)
    encoding = chardet.detect(head, max_bytes=BLOCK_BYTES, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise McdistError(f"{file} is not text. Save it as CSV in UTF-8.")
    encoding = encoding.replace("ascii", "utf-8")  # accents may come after the head
    return encoding, re.split(r"\r\n?|\n", head.decode(encoding, "replace"), maxsplit=HEADER_SEARCH)[:HEADER_SEARCH]


def _text_batches(stream: Any, encoding: str, width: int, skip: int, **parse: Any) -> Iterator[Any]:
    import pyarrow.csv as pacsv

    names = [str(place) for place in range(width)]
    return pacsv.open_csv(
        stream,
        pacsv.ReadOptions(
            use_threads=False,
            block_size=BLOCK_BYTES,
            skip_rows=skip,
            column_names=names,
            encoding=encoding,
        ),
        pacsv.ParseOptions(ignore_empty_lines=False, **parse),
        pacsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _filled(batches: Iterator[Any], first_row: int) -> Iterator[tuple[Any, range | np.ndarray]]:
    """The batches without their blank rows, and the numbers of the rows that remain."""
    for batch in batches:
        numbering = range(first_row, first_row + len(batch))
        first_row, blank = numbering.stop, np.ones(len(batch), bool)
        for column in batch.columns:
            if blank.any():
                blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        yield (batch.filter(~blank), np.asarray(numbering)[~blank]) if blank.any() else (batch, numbering)


def _lines(file: Location, span: range, skipped: int) -> np.ndarray:
    """From after so many line breaks in these bytes to after the first beyond them."""
    text = np.frombuffer(pa.allocate_buffer(len(span) + LONGEST_LINE + 1), np.uint8)
    with file.open() as opened:
        opened.seek(span.start)
        size = opened.readinto(text[:-1])
    is_last = size == len(span)
    if is_last and text[size - 1] != 10:
        text[size], size = 10, size + 1
    before = re.match(rb"(?:[^\r\n]*\r?\n){%d}" % skipped, text[:size].data)
    beyond = re.compile(rb"\n").search(text[:size].data, size - 1 if is_last else len(span))
    if not (before and beyond) or before.end() > beyond.end():
        raise McdistError(f"{file} cannot be read in parts.")
    return text[before.end() : beyond.end()]


def csv_rows(part: TableFile, wanted: Wanted, opened: Callable[[], Any] | None = None) -> Iterator[Rows]:
    file = part.location
    origin, opened = str(file), opened or file.stream
    encoding, lines = part.head or head_of(file, opened())
    header = layout.find_header(origin, lines, wanted)
    separator, width = header.separator, len(header.names)
    cells = layout.first_cells(lines, header)
    found = wanted.find(origin, header.names, {name for name, cell in cells if re.match(layout.DATE, cell)})
    headers = {ours: header.names[place].strip() for ours, place in found.items()}
    spelling = Spelling()
    if separator != "," and any(re.fullmatch(r"-?\d+,\d\d?", cell) for _, cell in cells):
        spelling.decimal_marks[Column(origin, SPARE)].add(",")  # a column that is not read shows it too
    ragged = []

    def judge(row: Any) -> str:
        if not row.text.strip(f' \t"\x1a{separator}'):
            return "skip"
        advice = f" {layout.QUOTE_ADVICE}" if row.text.count('"') % 2 else ""
        ragged.append(f"row {row.number}: it has {row.actual_columns} fields, and the header {width}.{advice}")
        return "error"

    skip = header.line + 1
    if part.span:
        rest, skip = _lines(file, part.span, 1 if part.span.start else skip), 0
        for columns, with_points, left in bare_batches(rest, separator, width, found):
            rest = left
            for name in with_points:
                spelling.decimal_marks[Column(origin, name)].add(".")
            yield Rows(origin, columns, headers, range(len(columns["reward"])), separator, False, spelling)
        if np.count_nonzero(rest == ord('"')) % 2:
            raise McdistError(f"{file} was cut inside quotes.")
        if not len(rest):
            return
    stream = pa.BufferReader(rest) if part.span else opened()
    parse = {"delimiter": separator, "newlines_in_values": True, "invalid_row_handler": judge}
    try:
        for batch, numbering in _filled(_text_batches(stream, encoding, width, skip, **parse), header.line + 2):
            layout.refuse_swallowed_rows(origin, batch, numbering, header, found.values())
            columns = {ours: batch.column(place) for ours, place in found.items()}
            yield Rows(origin, columns, headers, numbering, separator, has_types=False, spelling=spelling)
    except pa.ArrowInvalid as error:
        if ragged:
            raise McdistError(f"{file}, {ragged[0]}") from None
        if "straddl" in str(error):  # Arrow's word for a row that is longer than a block
            raise McdistError(f"{file} has a quote that stays open for megabytes. {layout.QUOTE_ADVICE}") from None
        raise


def _json_lines(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    import duckdb

    file = part.location
    headers: list[str] = []
    theirs: dict[str, str] = {}
    encoding = head_of(file, file.stream())[0]
    batches = _filled(_text_batches(file.stream(), encoding, 1, 0, delimiter="\x1f", quote_char=False), 1)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:

        def select(expression: str, *params: Any) -> Any:
            query = f'SELECT CASE WHEN json_valid("0") AND trim("0") LIKE \'{{%\' THEN {expression} END FROM lines'
            return database.sql(query, params=list(params)).to_arrow_table().column(0).combine_chunks()

        for batch, numbering in batches:
            database.register("lines", pa.table(batch))
            if (keys := select('json_keys("0")')).null_count:
                raise McdistError(f"{file}, row {numbering[np.argmax(keys.is_null())]}: this is not one JSON record.")
            # A key that only some records have is a column with missing values, never one to overlook.
            headers = list(dict.fromkeys(headers + keys.flatten().unique().to_pylist()))
            found = {ours: headers[place] for ours, place in wanted.find(str(file), headers).items()}
            late = [found[name] for name in found if theirs and name not in theirs and not name.startswith(SPARE)]
            if late:
                raise McdistError(f"{file}, row 1, column {late[0]}: {MISSING}")
            theirs = found
            pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in found.values()]
            values = select('json_extract_string("0", ?)', pointers)
            columns = {ours: pc.list_element(values, i) for i, ours in enumerate(theirs)}
            yield Rows(str(file), columns, theirs, numbering, has_types=False)


READERS: dict[str, Callable[[TableFile, Wanted], Iterator[Rows]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab", ""), csv_rows),
    **dict.fromkeys((".parquet", ".pq"), parquet_rows),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), _arrow),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_lines),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _workbook),
    ".npz": _npz,
}
