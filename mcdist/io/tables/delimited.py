"""Tables whose cells are all text: CSV and JSON Lines."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables import blocks, layout
from mcdist.io.tables.bare import bare_batches
from mcdist.io.tables.blocks import Dialect, text_batches
from mcdist.io.tables.folders import TableFile
from mcdist.io.tables.rows import MISSING, Rows
from mcdist.io.tables.spelling import FileColumn, Spelling
from mcdist.io.tables.wanted import UNNAMED, Wanted

if TYPE_CHECKING:
    from pyarrow.csv import InvalidRow

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
LONGEST_LINE = 1 << 16  # bytes, where a file is cut into parts
HEADER_SEARCH = 50  # lines


def head_of(file: Location, stream: pa.NativeFile) -> tuple[str, list[str]]:
    """The file's encoding and first lines."""
    import chardet

    head = stream.read(blocks.BLOCK_BYTES)
    encoding = chardet.detect(head, max_bytes=blocks.BLOCK_BYTES, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise McdistError(f"{file} is not text. Save it as CSV in UTF-8.")
    encoding = encoding.replace("ascii", "utf-8")  # accents may come after the head
    return encoding, re.split(r"\r\n?|\n", head.decode(encoding, "replace"), maxsplit=HEADER_SEARCH)[:HEADER_SEARCH]


def _filled(batches: Iterator[pa.RecordBatch], first_row: int) -> Iterator[tuple[pa.RecordBatch, range | np.ndarray]]:
    """The batches without their blank rows, and the numbers of the rows that remain."""
    for batch in batches:
        numbering = range(first_row, first_row + len(batch))
        first_row = numbering.stop
        blank = np.ones(len(batch), bool)
        for column in batch.columns:
            if blank.any():
                blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        if blank.any():
            yield batch.filter(~blank), np.asarray(numbering)[~blank]
        else:
            yield batch, numbering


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


def csv_rows(part: TableFile, wanted: Wanted, opened: Callable[[], pa.NativeFile] | None = None) -> Iterator[Rows]:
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
        spelling.decimal_marks[FileColumn(origin, UNNAMED)].add(",")  # a column that is not read shows it too
    ragged = []

    def judge(number: int, row: "InvalidRow") -> str:
        if not row.text.strip(f' \t"\x1a{separator}'):
            return "skip"
        advice = f" {layout.QUOTE_ADVICE}" if row.text.count('"') % 2 else ""
        ragged.append(f"row {number}: it has {row.actual_columns} fields, and the header {width}.{advice}")
        return "error"

    skip = header.line + 1
    if part.span:
        rest = _lines(file, part.span, 1 if part.span.start else skip)
        skip = 0
        for columns, with_points, left in bare_batches(rest, separator, width, found):
            rest = left
            for name in with_points:
                spelling.decimal_marks[FileColumn(origin, name)].add(".")
            yield Rows(origin, columns, headers, range(len(columns["reward"])), separator, False, spelling)
        if np.count_nonzero(rest == ord('"')) % 2:
            raise McdistError(f"{file} was cut inside quotes.")
        if not len(rest):
            return
    stream = pa.BufferReader(rest) if part.span else opened()
    batches = text_batches(stream, Dialect(encoding, separator, width), skip, judge)
    try:
        for batch, numbering in _filled(batches, header.line + 2):
            layout.refuse_swallowed_rows(origin, batch, numbering, header, found.values())
            columns = {ours: batch.column(place) for ours, place in found.items()}
            yield Rows(origin, columns, headers, numbering, separator, has_types=False, spelling=spelling)
    except pa.ArrowInvalid:
        if ragged:
            raise McdistError(f"{file}, {ragged[0]}") from None
        raise


def json_rows(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    import duckdb

    file = part.location
    headers: list[str] = []
    theirs: dict[str, str] = {}
    encoding = head_of(file, file.stream())[0]
    batches = _filled(text_batches(file.stream(), Dialect(encoding, "\x1f", 1, has_quotes=False)), 1)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:

        def select(expression: str, *params: object) -> pa.Array:
            query = f'SELECT CASE WHEN json_valid("0") AND trim("0") LIKE \'{{%\' THEN {expression} END FROM lines'
            return database.sql(query, params=list(params)).to_arrow_table().column(0).combine_chunks()

        for batch, numbering in batches:
            database.register("lines", pa.table(batch))
            keys = select('json_keys("0")')
            if keys.null_count:
                raise McdistError(f"{file}, row {numbering[np.argmax(keys.is_null())]}: this is not one JSON record.")
            # A key that only some records have is a column with missing values, never one to overlook.
            headers = list(dict.fromkeys(headers + keys.flatten().unique().to_pylist()))
            found = {ours: headers[place] for ours, place in wanted.find(str(file), headers).items()}
            late = [found[name] for name in found if theirs and name not in theirs and not name.startswith(UNNAMED)]
            if late:
                raise McdistError(f"{file}, row 1, column {late[0]}: {MISSING}")
            theirs = found
            pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in found.values()]
            values = select('json_extract_string("0", ?)', pointers)
            columns = {ours: pc.list_element(values, i) for i, ours in enumerate(theirs)}
            yield Rows(str(file), columns, theirs, numbering, has_types=False)
