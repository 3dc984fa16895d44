"""The files of a run. result.json goes last, and marks the run as finished."""

import csv
import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mcdist.core.labels import typed
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables.read import Wanted, named, read_all
from mcdist.io.tables.write import csv_bytes
from mcdist.results import Result
from mcdist.store.folder import RESULT, RunFolder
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


def names(kind: type[Result], tables: Sequence[str], report: bool) -> list[str]:
    """Every file that a run may write."""
    drawn = [PAGE, *(f"{name}.png" for name in kind.pictures)] if report else []
    return [*map(_file, tables), RESULT, *drawn]


def _reader(folder: RunFolder, table: str) -> Callable[[], pa.Table]:
    file = folder.place / _file(table)
    return functools.partial(_read, file, folder.written.get(file.name) or [file.checksum()])


def _read(file: Location, checksums: list[str | None]) -> pa.Table:
    if file.checksum() not in checksums:
        raise McdistError(f"{file} has been changed or replaced since this result was made. Run it again for its rows.")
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


def write(result: Result, folder: RunFolder, report: bool) -> None:
    sources = result.tables.sources
    spooled = [name for name, source in sources.items() if isinstance(source, Spool)]
    for name in list(sources):
        file = folder.staged(_file(name))
        if name == "policy":
            file.write(csv_bytes(result.tables[name]))
        else:
            _write_parquet(file, sources[name] if name in spooled else result.tables[name])
    result.document["tables"] = list(sources)
    folder.staged(RESULT).write(json.dumps(result.document, indent=1, allow_nan=False).encode())
    folder.replace_result([_file(name) for name in sources])
    for name in spooled:
        sources[name] = _reader(folder, name)
    if report:
        _draw(result, folder)


def _draw(result: Result, folder: RunFolder) -> None:
    from mcdist.report import page

    pictures = page.pictures(result)
    contents = {f"{name}.png": png for name, png in pictures.items()}
    contents[PAGE] = page.whole(result, pictures).encode()
    free = [name for name in contents if not folder.is_foreign(name)]
    for name in free:
        folder.staged(name).write(contents[name])
    folder.add(free)


def reopen(kind: type[R], folder: RunFolder, report: bool) -> R:
    place = folder.place
    if folder.is_foreign(RESULT):
        raise McdistError(f"{place / RESULT} is damaged, or was edited. Move or delete it to run again.")
    document = json.loads((place / RESULT).read())
    for name in document["tables"]:
        if not (file := place / _file(name)).is_file():
            raise McdistError(f"{file} is missing from this finished run. Set overwrite=true to run again.")
    result = kind(document, {name: _reader(folder, name) for name in document["tables"]}, place)
    if report and not (place / PAGE).is_file():
        _draw(result, folder)
    return result
