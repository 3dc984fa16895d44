"""Where a CSV file's header is, and whether its rows are what they seem."""

import csv
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.errors import McdistError
from mcdist.io.tables.rows import may_hold
from mcdist.io.tables.wanted import Wanted

SEPARATORS = ",;\t|"
DATE = r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[/.]\d\d?[/.]\d{4}"
QUOTE_ADVICE = 'Close the quote, or write one that is part of the text as "" inside quotes.'


class Header(NamedTuple):
    line: int  # from 0
    separator: str
    names: list[str]


def fields(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _is_number(cell: str) -> bool:
    return re.fullmatch(r'[\s"]*[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?[\s%"]*', cell) is not None


def find_header(origin: str, lines: list[str], wanted: Wanted) -> Header:
    """The first line and the separator that give the most columns that are wanted, and then the most columns."""
    candidates = [
        Header(i, mark, fields(line, mark)) for i, line in enumerate(lines) for mark in SEPARATORS if mark in f"{line},"
    ]
    header = max(candidates, key=lambda header: (wanted.score(header.names), -header.line, len(header.names)))
    for number, line in enumerate(lines[: header.line], 1):
        cells = fields(line, header.separator)
        if len(cells) == len(header.names) > 2 and all(cells) and any(map(_is_number, cells)):
            raise McdistError(
                f"{origin}, row {number}: it looks like data, but the header is in row {header.line + 1}. "
                "Put the header first."
            )
    return header


def first_cells(lines: list[str], header: Header) -> list[tuple[str, str]]:
    """The cells of the lines under the header, each with its column's name."""
    rows = [fields(line, header.separator) for line in lines[header.line + 1 :]]
    return [(name, cell) for row in rows for name, cell in zip(header.names, row, strict=False)]


def refuse_swallowed_rows(
    origin: str, batch: pa.RecordBatch, numbering: range | np.ndarray, header: Header, places: Collection[int]
) -> None:
    """Refuse a quoted cell whose lines are rows of the table. `places` are of the columns that are read."""
    for place, column in enumerate(batch.columns):
        if not (may_hold(column, "\n") or may_hold(column, "\r")):
            continue
        has_lines = pc.match_substring_regex(column, r"[\r\n]")
        is_wide = pc.greater_equal(pc.count_substring(column, header.separator), batch.num_columns - 1)
        for index in np.flatnonzero(pc.and_(has_lines, is_wide)):
            cells = [column[index].as_py() for column in batch.columns]
            if _holds_rows(cells, place, header.separator, places):
                raise McdistError(
                    f"{origin}, row {numbering[index]}, column {header.names[place]}: "
                    f"a quote opens here, and takes in the rows after it. {QUOTE_ADVICE}"
                )


def _holds_rows(cells: list[str], place: int, separator: str, places: Collection[int]) -> bool:
    """Whether, without the quotes around this cell, there would be several rows with a number in the same column."""
    lines = [line.split(separator) for line in re.split(r"[\r\n]+", cells[place])]
    lines[0] = cells[:place] + lines[0]
    lines[-1] = lines[-1] + cells[place + 1 :]
    rows = [line for line in lines if len(line) == len(cells)]
    if len(rows) < 2:
        return False
    numbers = [sum(_is_number(row[column]) for row in rows) for column in places if column != place]
    return place in places or not any(numbers) or max(numbers) > 1
