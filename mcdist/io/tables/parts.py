"""Cuts a table into parts that workers can read by themselves. The cuts follow from the data alone."""

import itertools
import math
from collections.abc import Iterator

import pyarrow as pa

from mcdist.io.locations import unreadable
from mcdist.io.tables.columnar import footer, parquet_rows
from mcdist.io.tables.delimited import csv_rows, head_of
from mcdist.io.tables.folders import TableFile
from mcdist.io.tables.frames import TableSource, is_table
from mcdist.io.tables.read import READERS, files_of

PART_ROWS = 1 << 19
PART_BYTES = 1 << 24
PARQUET_SHRINKS = 8  # about so many times smaller than text


def split(source: TableSource) -> list[TableSource]:
    """The table's parts, each a source for `read_rows`. Only the whole gives true row numbers."""
    return _split_frame(source) if is_table(source) else _split_files(source)


def _split_frame(frame: TableSource) -> list[TableSource]:
    """Slices of a frame of pandas, Polars or Arrow. Any other table stays whole."""
    is_pandas = hasattr(type(frame), "iloc")
    if not (is_pandas or hasattr(type(frame), "height") or isinstance(frame, pa.Table)):
        return [frame]
    rows = frame.iloc if is_pandas else frame
    return [rows[first : first + PART_ROWS] for first in range(0, len(frame), PART_ROWS)] or [frame]


def _split_files(source: TableSource) -> list[list[TableFile]]:
    """Large files are cut, and small ones share a part."""
    parts: list[list[TableFile]] = []
    room = 0
    for listed in files_of(source):
        stamp = listed.location.stamp()
        file = listed._replace(stamp=stamp)
        size = stamp[0]
        weight = size if _is_plain_text(file) else size * PARQUET_SHRINKS
        try:
            spans = list(_spans(file, size)) if weight > PART_BYTES else []
        except (pa.ArrowException, OSError) as error:
            raise unreadable(file.location, error) from None
        if len(spans) > 1:
            parts += [[span] for span in spans]
            room = 0
            continue
        if weight >= room:
            parts.append([])
            room = PART_BYTES
        parts[-1].append(file)
        room -= weight
    return parts


def _is_plain_text(file: TableFile) -> bool:
    return READERS.get(file.suffix) is csv_rows and file.is_plain


def _spans(file: TableFile, size: int) -> Iterator[TableFile]:
    """The file in spans of row groups or of bytes, if it can be cut."""
    if READERS.get(file.suffix) is parquet_rows:
        metadata = footer(file.location, file.stamp)
        first, rows = 0, 0
        for stop in range(1, metadata.num_row_groups + 1):
            rows += metadata.row_group(stop - 1).num_rows
            if rows >= PART_ROWS or stop == metadata.num_row_groups:
                yield file._replace(span=range(first, stop))
                first, rows = stop, 0
    elif _is_plain_text(file):
        encoding, lines = head_of(file.location, file.location.stream())
        if encoding.startswith("utf-16"):  # where a line break is not one byte
            return
        count = math.ceil(size / PART_BYTES)
        for first, stop in itertools.pairwise(size * i // count for i in range(count + 1)):
            yield file._replace(span=range(first, stop), head=(encoding, lines))
