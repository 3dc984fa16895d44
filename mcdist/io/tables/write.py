"""CSV that a spreadsheet opens as text, and that our reader reads back unchanged."""

import pyarrow as pa
import pyarrow.compute as pc

from mcdist.io.tables.rows import FORMULA


def _harmless(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_string(values.type):
        return values
    number = pc.match_substring_regex(values, r"^-\d+\.?\d*(e[+-]?\d+)?$")
    return pc.if_else(number, values, pc.replace_substring_regex(values, f"^({FORMULA})", r"'\1"))


def csv_bytes(table: pa.Table) -> bytes:
    import pyarrow.csv as pacsv

    sink = pa.BufferOutputStream()
    pacsv.write_csv(pa.table([_harmless(column) for column in table.columns], table.column_names), sink)
    return bytes(sink.getvalue())
