"""The files of a run. result.json goes last, and marks the run as finished."""

import csv
import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mcdist.core.labels import typed
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables.read import Wanted, named, read_all
from mcdist.io.tables.write import csv_bytes
from mcdist.results import Result
from mcdist.store.folder import RESULT
from mcdist.store.spool import Spool

R = TypeVar("R", bound=Result)
PAGE = "report.html"


def strict(value: Any) -> Any:
    """Plain JSON data, with null for whatever is unknown or infinite."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _file(table: str) -> str:
    return "policy.csv" if table == "policy" else f"{table}.parquet"


def names(kind: type[Result], tables: Sequence[str]) -> list[str]:
    """Every file that a run may write."""
    return [*map(_file, tables), PAGE, *(f"{name}.png" for name in kind.pictures)]


def _read(file: Location) -> pa.Table:
    if file.name.endswith(".csv"):
        return _read_policy(file)
    import pyarrow.parquet as pq

    return pq.ParquetFile(file.open()).read()


def _read_policy(file: Location) -> pa.Table:
    headers = next(csv.reader([file.read().split(b"\n", 1)[0].decode()]))
    batches = read_all([file], Wanted(named(*headers)))
    labels = {name: typed(pa.concat_arrays([rows.labels(name) for rows in batches])) for name in headers[:-1]}
    return pa.table({**labels, "probability": np.concatenate([rows.numbers("probability") for rows in batches])})


def _write_parquet(file: Location, source: Any) -> None:
    import pyarrow.parquet as pq

    with file.publish() as stream:
        writer = None
        for table in source.tables() if isinstance(source, Spool) else [source]:
            coded = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
            writer = writer or pq.ParquetWriter(
                stream, table.schema, use_dictionary=coded, store_schema=False, write_statistics=["run", "episodes"]
            )
            writer.write_table(table)
        assert writer is not None
        writer.close()


def write(result: Result, place: Location, report: bool) -> None:
    sources = result.tables.sources
    for name, source in list(sources.items()):
        file = place / _file(name)
        if name == "policy":
            file.write(csv_bytes(result.tables[name]))
        elif isinstance(source, Spool):
            _write_parquet(file, source)
            sources[name] = functools.partial(_read, file)
        else:
            _write_parquet(file, result.tables[name])
    result.document["tables"] = list(sources)
    (place / RESULT).write(json.dumps(result.document, indent=1, allow_nan=False).encode())
    if report:
        _draw(result, place)


def _draw(result: Result, place: Location) -> None:
    from mcdist.report import page

    pictures = page.pictures(result)
    for name, png in pictures.items():
        (place / f"{name}.png").write(png)
    (place / PAGE).write(page.whole(result, pictures).encode())


def reopen(kind: type[R], place: Location, report: bool) -> R:
    try:
        document = json.loads((place / RESULT).read())
        files = {name: place / _file(name) for name in document["tables"]}
    except (ValueError, KeyError):
        raise McdistError(f"{place / RESULT} is damaged. Set overwrite=true to run again.") from None
    for file in (file for file in files.values() if not file.is_file()):
        raise McdistError(f"{file} is missing from this finished run. Set overwrite=true to run again.")
    result = kind(document, {name: functools.partial(_read, file) for name, file in files.items()}, place)
    if report and not (place / PAGE).is_file():
        _draw(result, place)
    return result
