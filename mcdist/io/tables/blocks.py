"""Text in blocks of whole rows, which Arrow parses one at a time.

Arrow's streaming reader is not used. It reads ahead on threads of its own, which hold Python's objects: the judge of
ragged rows, a decoder. If a file is refused and Python exits before they let go, the process aborts or hangs.
"""

import codecs
import csv
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.io.tables.layout import QUOTE_ADVICE
from mcdist.kernels.jit import kernel

if TYPE_CHECKING:
    from pyarrow.csv import InvalidRow

BLOCK_BYTES = 1 << 22
LONGEST_ROW = 1 << 26  # bytes
_LF, _CR, _QUOTE = b'\n\r"'


class Dialect(NamedTuple):
    encoding: str
    separator: str
    width: int
    has_quotes: bool = True


@kernel
def _rows_end(text: np.ndarray, separator: int) -> int:
    """The place after the last line break that is outside quotes. A quote opens only at the start of a cell."""
    end, is_quoted, may_open = 0, False, True
    for i in range(len(text) - 1):
        byte = text[i]
        if is_quoted:
            is_quoted, may_open = byte != _QUOTE, True  # so "" closes and opens again
        elif byte == _LF or (byte == _CR and text[i + 1] != _LF):
            end, may_open = i + 1, True
        else:
            is_quoted, may_open = may_open and byte == _QUOTE, byte == separator
    return end


def _whole_rows(text: bytes, dialect: Dialect) -> int:
    if dialect.has_quotes and _QUOTE in text:
        return _rows_end(np.frombuffer(text, np.uint8), ord(dialect.separator))
    return (text.rfind(_LF) + 1) or (text.rfind(_CR, 0, -1) + 1)


def _pieces(stream: pa.NativeFile, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """The stream in pieces of UTF-8, each with whether it is the last. The next is read and decompressed meanwhile."""
    decoder = None if encoding.startswith("utf-8") else codecs.getincrementaldecoder(encoding)()
    piece = stream.read(BLOCK_BYTES)
    with ThreadPoolExecutor(1, "mcdist") as pool:
        while len(piece) == BLOCK_BYTES:
            following = pool.submit(stream.read, BLOCK_BYTES)
            yield (decoder.decode(piece).encode() if decoder else piece), False
            piece = following.result()
    piece += stream.read()
    yield (decoder.decode(piece, True).encode() if decoder else piece), True


def _blocks(stream: pa.NativeFile, dialect: Dialect, skip: int) -> Iterator[memoryview]:
    text = b""
    for piece, is_last in _pieces(stream, dialect.encoding):
        text += piece
        while skip and (line_end := re.search(rb"\r?\n|\r(?=[^\n])", text)):
            text, skip = text[line_end.end() :], skip - 1
        end = len(text) if is_last else _whole_rows(text, dialect)
        if end and not skip:
            yield memoryview(text)[:end]
        text = text[end:]
        if len(text) > LONGEST_ROW:
            advice = f" {QUOTE_ADVICE}" if dialect.has_quotes else ""
            raise csv.Error(f"a row is past the limit of {LONGEST_ROW >> 20} MB.{advice}")


def text_batches(
    stream: pa.NativeFile, dialect: Dialect, skip: int = 0, judge: Callable[[int, "InvalidRow"], str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Batches of text, after `skip` lines. `judge` gets each row of another width with its number, as in Arrow."""
    import pyarrow.csv as pacsv

    def handle(row: pacsv.InvalidRow) -> str:
        ragged.append(row.number)
        return judge(done + row.number, row) if judge else "error"

    names = [str(place) for place in range(dialect.width)]
    done = skip  # lines
    ragged: list[int] = []
    parse = pacsv.ParseOptions(
        delimiter=dialect.separator,
        quote_char='"' if dialect.has_quotes else False,
        ignore_empty_lines=False,
        invalid_row_handler=handle,
    )
    convert = pacsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    for block in _blocks(stream, dialect, skip):
        own = pa.allocate_buffer(len(block))  # Arrow's, which it can free without Python
        memoryview(own).cast("B")[:] = block
        read = pacsv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names)
        table = pacsv.read_csv(pa.BufferReader(own), read, parse, convert)
        done += len(table) + len(ragged)
        ragged.clear()
        yield from table.combine_chunks().to_batches()
