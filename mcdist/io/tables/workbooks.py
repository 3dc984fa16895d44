"""Workbooks. The sheet that has the columns is read as the CSV that it would be saved as."""

import csv
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import unreadable
from mcdist.io.tables.delimited import HEADER_SEARCH, csv_rows
from mcdist.io.tables.folders import TableFile
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.text import label_text
from mcdist.io.tables.wanted import Wanted

_LINK = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def _as_saved(cell: object) -> object:
    """A cell as CSV would have it.

    A workbook holds whole numbers as floats too, of 15 digits. An exponent shows that more have been rounded.
    """
    if not isinstance(cell, float):
        return cell
    return label_text(cell) if abs(cell) < 1e15 else f"{cell:.16e}"


def workbook_rows(part: TableFile, wanted: Wanted) -> Iterator[Rows]:
    from python_calamine import CalamineError, CalamineWorkbook

    file = part.location
    content = file.read()
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets: dict[str, list[list[Any]]] = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise unreadable(file, error) from None
    scores = {name: max(map(wanted.score, cells[:HEADER_SEARCH]), default=-1) for name, cells in sheets.items()}
    best, *others = sorted(sheets, key=lambda name: -scores[name])
    if others and scores[others[0]] >= max(min(scores[best], 3), 1):
        raise McdistError(f"{file} has the columns in two sheets, {best} and {others[0]}. Keep the rows in one.")
    if sheets[best] and part.suffix in (".xlsx", ".xlsm"):
        _refuse_uncalculated(str(file), _formulas(content, best), sheets[best], wanted)
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_saved, row) for row in sheets[best])
    yield from csv_rows(part, wanted, lambda: pa.BufferReader(text.getvalue().encode("utf-8-sig")))


def _formulas(content: bytes, sheet: str) -> dict[int, dict[int, bool]]:
    """By column and row, from 0: whether a formula's stored result may be a mere placeholder.

    Libraries that write workbooks store nothing or 0, and ask the spreadsheet to calculate as it opens the file.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        link = next(entry.get(_LINK) for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        path = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
        cells = archive.read(path[1:] if path.startswith("/") else f"xl/{path}")
    formulas: dict[int, dict[int, bool]] = defaultdict(dict)
    if not re.search(rb"[<:]f[ >/]", cells):
        return formulas
    asks = any(entry.get("fullCalcOnLoad") in ("1", "true") for entry in book.iterfind("{*}calcPr"))
    for _, cell in ElementTree.iterparse(io.BytesIO(cells)):
        if cell.tag.endswith("}row"):
            cell.clear()
        elif cell.find("{*}f") is not None and (place := re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", ""))):
            column = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(place[1])))
            stored = cell.findtext("{*}v")
            formulas[column - 1][int(place[2]) - 1] = stored is None or (asks and stored in ("", "0"))
    return formulas


def _refuse_uncalculated(
    origin: str, formulas: dict[int, dict[int, bool]], cells: list[list[Any]], wanted: Wanted
) -> None:
    """Refuse a column of formulas without results.

    A column in which some formulas have results was calculated, and its zeros are true ones.
    """
    line = max(range(min(len(cells), HEADER_SEARCH)), key=lambda line: wanted.score(cells[line]))
    headers = list(map(str, cells[line]))
    for column in wanted.match(headers).values():
        rows = [row for row in formulas[column] if row > line]
        if rows and all(formulas[column][row] for row in rows):
            raise McdistError(
                f"{origin}, row {rows[0] + 1}, column {headers[column]}: its formula was never calculated. "
                "Recalculate the workbook in a spreadsheet and save it, or write values in place of formulas."
            )
