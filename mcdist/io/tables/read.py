"""One reader for logs, policies and models: CSV, Parquet, Arrow, JSON Lines and data frames."""

import csv
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError, listing
from mcdist.io.locations import Location
from mcdist.io.tables.rows import Rows, plain_name

BATCH_ROWS = 1 << 17
BLOCK_BYTES = 1 << 22
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
HEADER_SEARCH = 50  # lines


@dataclass
class Wanted:
    """Our name for each column, with the file's name for it."""

    required: Mapping[str, str]
    optional: Mapping[str, str] = field(default_factory=dict)
    advice: str = ""

    def find(self, origin: str, headers: list[str]) -> dict[str, int]:
        plain = [plain_name(header) for header in headers]
        found = {}
        for ours, theirs in {**self.required, **self.optional}.items():
            places = [i for i, name in enumerate(plain) if name == plain_name(theirs)]
            if len(places) > 1:
                raise McdistError(f"{origin} has {len(places)} columns named {theirs}. Keep one.")
            if places:
                found[ours] = places[0]
            elif ours in self.required:
                has = listing([header.strip()[:40] for header in headers if header.strip()], 20)
                advice = self.advice.replace("NAME", ours)
                raise McdistError(f"{origin} has no column {theirs}; it has: {has}. {advice}".strip())
        return found

    def score(self, headers: list[str]) -> int:
        names = {plain_name(name) for name in (*self.required.values(), *self.optional.values())}
        return len(names & set(map(plain_name, headers)))


def named(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def is_table(thing: object) -> bool:
    return hasattr(thing, "__arrow_c_stream__")


def describe(source: Any) -> str:
    return f"the {type(source).__name__}" if is_table(source) else str(Location.of(source))


def read_rows(source: Any, wanted: Wanted) -> Iterator[Rows]:
    """Batches of a table in memory, a file, a folder of files, or a list of locations."""
    if is_table(source):
        yield from _frame(source, wanted)
        return
    for file in source if isinstance(source, list) else _files(Location.of(source)):
        suffix = _suffix(file.name)
        if suffix not in _READERS:
            raise McdistError(f"Cannot read {file}: save it as CSV, Parquet, Arrow or JSON Lines.")
        if file.size() == 0:
            raise McdistError(f"{file} is empty.")
        try:
            yield from (rows for rows in _READERS[suffix](file, wanted) if len(rows))
        except (pa.ArrowException, OSError, UnicodeError, csv.Error) as error:
            raise McdistError(f"Cannot read {file}: {str(error).splitlines()[0][:200]}") from None


class _Found(Exception):
    pass


class _Peek(Wanted):
    def find(self, origin: str, headers: list[str]) -> dict[str, int]:
        raise _Found(super().find(origin, headers))


def columns_of(source: Any, names: Mapping[str, str]) -> set[str]:
    """Which of these the table has, without reading a row."""
    try:
        next(read_rows(source, _Peek({}, names)), None)
    except _Found as found:
        return set(found.args[0])
    return set()


def read_all(source: Any, wanted: Wanted) -> list[Rows]:
    batches = list(read_rows(source, wanted))
    if not batches:
        raise McdistError(f"{describe(source)} has no rows.")
    if any(rows.columns.keys() != batches[0].columns.keys() for rows in batches):
        raise McdistError(f"The files of {describe(source)} differ in their columns.")
    return batches


def _suffix(name: str) -> str:
    return os.path.splitext(name.lower().removesuffix(".gz").removesuffix(".zst"))[1]  # noqa: PTH122


def _files(place: Location) -> list[Location]:
    if place.is_file():
        return [place]
    if not place.is_folder():
        raise McdistError(f"There is no file or folder {place}.")
    names = [
        name
        for name in place.files(recursive=True)
        if not any(part.startswith((".", "_", "~$")) for part in name.split("/"))
        and _suffix(name) not in (".md", ".ini", ".db", ".crc")
        and not name.upper().startswith(("README", "LICEN"))
    ]
    if not names:
        raise McdistError(f"The folder {place} holds no tables.")
    return [place / name for name in names]


def _typed(origin: str, batches: Any, headers: list[str], found: dict[str, int]) -> Iterator[Rows]:
    theirs, done = {ours: headers[place] for ours, place in found.items()}, 0
    for whole in batches:
        for begin in range(0, len(whole), BATCH_ROWS):
            batch = whole.slice(begin, BATCH_ROWS)
            columns = {ours: _decoded(batch[name]) for ours, name in theirs.items()}
            yield Rows(origin, columns, theirs, range(done + 1, done + len(batch) + 1))
            done += len(batch)


def _decoded(values: Any) -> Any:
    if pa.types.is_dictionary(values.type):
        kind = values.type.value_type
        labels = values.dictionary.cast(pa.string() if pa.types.is_string_view(kind) else kind)
        return labels.take(values.indices)
    return values


def _frame(frame: Any, wanted: Wanted) -> Iterator[Rows]:
    origin = describe(frame)
    try:
        if hasattr(frame, "iloc"):  # pandas: leave alone the columns that Arrow may not convert
            frame = frame.reset_index() if any(frame.index.names) else frame
            frame = frame.iloc[:, sorted(set(wanted.find(origin, list(map(str, frame.columns))).values()))]
        reader = pa.RecordBatchReader.from_stream(frame)
    except pa.ArrowException as error:
        raise McdistError(f"Cannot read {origin}: {error}") from None
    yield from _typed(origin, reader, reader.schema.names, wanted.find(origin, reader.schema.names))


def _parquet(file: Location, wanted: Wanted) -> Iterator[Rows]:
    import pyarrow.parquet as pq

    reader = pq.ParquetFile(file.open(), page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 20)
    headers = reader.schema_arrow.names
    found = wanted.find(str(file), headers)
    columns = [headers[place] for place in sorted(set(found.values()))]
    yield from _typed(str(file), reader.iter_batches(BATCH_ROWS, columns=columns, use_threads=False), headers, found)


def _arrow(file: Location, wanted: Wanted) -> Iterator[Rows]:
    source = file.open()
    if source.read_at(6, 0) == b"ARROW1":
        reader = pa.ipc.open_file(source)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        source.seek(0)
        reader = batches = pa.ipc.open_stream(source)
    yield from _typed(str(file), batches, reader.schema.names, wanted.find(str(file), reader.schema.names))


def _head(file: Location) -> tuple[str, list[str]]:
    """The file's encoding and first lines."""
    import chardet

    head = file.fs.open_input_stream(file.path).read(BLOCK_BYTES)
    encoding = chardet.detect(head, max_bytes=BLOCK_BYTES, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise McdistError(f"{file} is not text. Save it as CSV in UTF-8.")
    encoding = encoding.replace("ascii", "utf-8")  # accents may come after the head
    return encoding, re.split(r"\r\n?|\n", head.decode(encoding, "replace"), maxsplit=HEADER_SEARCH)[:HEADER_SEARCH]


def _text_batches(file: Location, encoding: str, width: int, skip: int, **parse: Any) -> Iterator[Any]:
    import pyarrow.csv as pacsv

    names = [str(place) for place in range(width)]
    return pacsv.open_csv(
        file.fs.open_input_stream(file.path),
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


def _split(line: str) -> tuple[str, list[str]]:
    try:
        separator = csv.Sniffer().sniff(line[:4096], ",;\t|").delimiter
    except csv.Error:
        separator = ","  # a line of one field
    return separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _csv(file: Location, wanted: Wanted) -> Iterator[Rows]:
    encoding, lines = _head(file)
    candidates = [_split(line) for line in lines]
    above = max(range(len(candidates)), key=lambda i: wanted.score(candidates[i][1]))
    separator, headers = candidates[above]
    found = wanted.find(str(file), headers)
    ragged = []

    def judge(row: Any) -> str:
        if row.text.strip(f' \t"\x1a{separator}'):
            ragged.append(f"row {row.number}: it has {row.actual_columns} fields, and the header {len(headers)}")
            return "error"
        return "skip"

    parse = {"delimiter": separator, "newlines_in_values": True, "invalid_row_handler": judge}
    theirs = {ours: headers[place].strip() for ours, place in found.items()}
    try:
        for batch, numbering in _filled(_text_batches(file, encoding, len(headers), above + 1, **parse), above + 2):
            columns = {ours: batch.column(place) for ours, place in found.items()}
            yield Rows(str(file), columns, theirs, numbering, separator)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise McdistError(f"{file}, {ragged[0]}.") from None


def _json_lines(file: Location, wanted: Wanted) -> Iterator[Rows]:
    import duckdb

    headers: list[str] = []
    theirs: dict[str, str] = {}
    batches = _filled(_text_batches(file, _head(file)[0], 1, 0, delimiter="\x1f", quote_char=False), 1)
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
            for name in found.keys() - (theirs or found).keys():
                raise McdistError(f"{file}, row 1, column {found[name]}: the value is missing.")
            theirs, pointers = found, ["/" + name.replace("~", "~0").replace("/", "~1") for name in found.values()]
            values = select('json_extract_string("0", ?)', pointers)
            yield Rows(
                str(file), {ours: pc.list_element(values, i) for i, ours in enumerate(theirs)}, theirs, numbering
            )


_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab", ""), _csv),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), _arrow),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_lines),
}
