"""The files of a run. result.json goes last, and marks the run as finished."""

import csv
import functools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mcdist.core.labels import typed
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables.read import Wanted, named, read_all
from mcdist.io.tables.write import csv_bytes
from mcdist.results.base import Result
from mcdist.results.tasks import RESULTS
from mcdist.settings.groups import OutputSettings
from mcdist.store.folder import FORMAT, RESULT, RunFolder
from mcdist.store.lasting import lasting
from mcdist.store.spool import Spool, Tables

R = TypeVar("R", bound=Result)
PAGE = "report.html"


def _file(table: str) -> str:
    return "policy.csv" if table == "policy" else f"{table}.parquet"


def names(kind: type[Result], tables: Sequence[str], output: OutputSettings) -> list[str]:
    """Every file that a run may write."""
    drawn = [PAGE, *(f"{name}.{output.plot_format}" for name in kind.pictures)] if output.report else []
    return [*map(_file, tables), RESULT, *drawn]


def _reader(place: Location, table: str) -> Callable[[], pa.Table]:
    """The table as it is now, to be read later or not at all."""
    file = place / _file(table)
    if not file.is_file():
        raise McdistError(f"{file} is missing from this finished run. Set overwrite=true to run again.")
    return functools.partial(_read, file, file.checksum())


def _read(file: Location, checksum: str | None) -> pa.Table:
    if file.checksum() != checksum:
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


def write(result: Result, folder: RunFolder, output: OutputSettings) -> None:
    sources = result.tables.sources
    spooled = [name for name, source in sources.items() if isinstance(source, Spool)]
    for name in list(sources):
        file = folder.staged(_file(name))
        if name == "policy":
            file.write(csv_bytes(result.tables[name]))
        else:
            _write_parquet(file, sources[name] if name in spooled else result.tables[name])
    folder.staged(RESULT).write(json.dumps(result.document, indent=1, allow_nan=False).encode())
    folder.replace_result([_file(name) for name in sources])
    for name in spooled:
        sources[name] = _reader(folder.place, name)
    if output.report:
        _draw(result, folder, output.plot_format)


def _draw(result: Result, folder: RunFolder, plot_format: str) -> None:
    from mcdist.report import page

    pictures = page.pictures(result)
    beside = pictures if plot_format == "png" else page.pictures(result, plot_format)
    contents = {f"{name}.{plot_format}": content for name, content in beside.items()}
    contents[PAGE] = page.whole(result, pictures).encode()
    free = [name for name in contents if not folder.is_foreign(name)]
    for name in free:
        folder.staged(name).write(contents[name])
    folder.add(free)


def load(folder: str | os.PathLike[str]) -> Result:
    place = Location.of(folder)
    if not (place / RESULT).is_file():
        place = Location.of(lasting(os.fspath(folder)))  # where a Ray job put it
    return _load(place)


def _load(place: Location) -> Result:
    file = place / RESULT
    if not file.is_file():
        raise McdistError(
            f"{place} holds no finished run: it has no {RESULT}. A sweep's runs are in its folders 0, 1, ..."
        )
    try:
        document = json.loads(file.read())
        if document["format"] > FORMAT:
            raise McdistError(f"{file} has format {document['format']}, from a newer mcdist. Upgrade to read it.")
        result, tables = RESULTS[document["task"]].from_document(document), document["tables"]
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise McdistError(f"{file} is damaged, or is not a result of mcdist.") from None
    result.tables, result.out = Tables({name: _reader(place, name) for name in tables}), place
    return result


def reopen(kind: type[R], folder: RunFolder, output: OutputSettings) -> R:
    """The finished run that `out` already holds."""
    result = _load(folder.place)
    for name in (RESULT, *map(_file, result.tables)):
        if folder.is_foreign(name):
            raise McdistError(f"{folder.place / name} is damaged, or was edited. Move or delete it to run again.")
    has_pictures = any(name.endswith(output.plot_format) for name in folder.written)
    if output.report and not ((folder.place / PAGE).is_file() and has_pictures):
        _draw(result, folder, output.plot_format)
    assert isinstance(result, kind)
    return result
