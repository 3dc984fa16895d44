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
    """The text from after so many line breaks in this `span` of bytes to after the first beyond it."""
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


class _CsvFile:
    """A CSV file whose header has been found."""

    def __init__(self, file: Location, encoding: str, lines: list[str], wanted: Wanted) -> None:
        self.origin = str(file)
        self.header = header = layout.find_header(self.origin, lines, wanted)
        self.dialect = Dialect(encoding, header.separator, len(header.names))
        cells = layout.first_cells(lines, header)
        dates = {name for name, cell in cells if re.match(layout.DATE, cell)}
        self.places = wanted.find(self.origin, header.names, dates)
        self.headers = {ours: header.names[place].strip() for ours, place in self.places.items()}
        self.spelling = Spelling()
        if header.separator != "," and any(re.fullmatch(r"-?\d+,\d\d?", cell) for _, cell in cells):
            self._note_mark(UNNAMED, ",")  # a column that is not read shows it too
        self.ragged: list[str] = []  # what is wrong with each row of another width

    def _note_mark(self, name: str, mark: str) -> None:
        self.spelling.decimal_marks[FileColumn(self.origin, name)].add(mark)

    def _rows(self, columns: dict[str, pa.Array], numbering: range | np.ndarray) -> Rows:
        separator = self.header.separator
        return Rows(self.origin, columns, self.headers, numbering, separator, has_types=False, spelling=self.spelling)

    def _judge(self, number: int, row: "InvalidRow") -> str:
        """Tell Arrow what to do with a row of another width."""
        if not row.text.strip(f' \t"\x1a{self.header.separator}'):
            return "skip"
        advice = f" {layout.QUOTE_ADVICE}" if row.text.count('"') % 2 else ""
        widths = f"it has {row.actual_columns} fields, and the header {self.dialect.width}"
        self.ragged.append(f"row {number}: {widths}.{advice}")
        return "error"

    def rows_of_stream(self, stream: pa.NativeFile, skipped_lines: int) -> Iterator[Rows]:
        batches = text_batches(stream, self.dialect, skipped_lines, self._judge)
        try:
            for batch, numbering in _filled(batches, self.header.line + 2):
                layout.refuse_swallowed_rows(self.origin, batch, numbering, self.header, self.places.values())
                yield self._rows({ours: batch.column(place) for ours, place in self.places.items()}, numbering)
        except pa.ArrowInvalid:
            if self.ragged:
                raise McdistError(f"{self.origin}, {self.ragged[0]}") from None
            raise

    def rows_of_lines(self, text: np.ndarray) -> Iterator[Rows]:
        """The rows of a part. Arrow parses what the quick sweep leaves."""
        for batch in bare_batches(text, self.dialect.separator, self.dialect.width, self.places):
            text = batch.rest
            for name in batch.with_points:
                self._note_mark(name, ".")
            yield self._rows(batch.columns, range(len(batch.columns["reward"])))
        if np.count_nonzero(text == ord('"')) % 2:
            raise McdistError(f"{self.origin} was cut inside quotes.")
        if len(text):
            yield from self.rows_of_stream(pa.BufferReader(text), skipped_lines=0)


def csv_rows(part: TableFile, wanted: Wanted, opened: Callable[[], pa.NativeFile] | None = None) -> Iterator[Rows]:
    """The rows of a file or of a part of one. `opened` gives its text, if that is not the file's own bytes."""
    file = part.location
    opened = opened or file.stream
    encoding, lines = part.head or head_of(file, opened())
    table = _CsvFile(file, encoding, lines, wanted)
    above_rows = table.header.line + 1
    if part.span:
        yield from table.rows_of_lines(_lines(file, part.span, 1 if part.span.start else above_rows))
    else:
        yield from table.rows_of_stream(opened(), above_rows)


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
