"""The files of a run. result.json goes last, and marks the run as finished."""

import csv
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mcdist.core.labels import typed
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.io.tables.read import Wanted, named, read_all
from mcdist.io.tables.write import csv_bytes
from mcdist.report import page
from mcdist.report.presenter import ReportPresenter
from mcdist.results.base import Result
from mcdist.results.tasks import RESULTS
from mcdist.settings.groups import OutputSettings
from mcdist.store import released
from mcdist.store.folder import RESULT, RunFolder
from mcdist.store.packing import stored_json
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


def _write_parquet(file: Location, parts: Iterator[pa.Table]) -> None:
    import pyarrow.parquet as pq

    first = next(parts)
    coded = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    options = {"use_dictionary": coded, "store_schema": False, "write_statistics": ["run", "episodes"]}
    with file.publish() as stream, pq.ParquetWriter(stream, first.schema, **options) as writer:
        for part in itertools.chain([first], parts):
            writer.write_table(part)


def write(result: Result, folder: RunFolder, output: OutputSettings) -> None:
    sources = result.tables.sources
    spooled = [name for name, source in sources.items() if isinstance(source, Spool)]
    for name, source in list(sources.items()):
        file = folder.staged(_file(name))
        if name == "policy":
            file.write(csv_bytes(result.tables[name]))
        else:
            _write_parquet(file, source.tables() if isinstance(source, Spool) else iter([result.tables[name]]))
    folder.staged(RESULT).write(json.dumps(result.document, indent=1, allow_nan=False).encode())
    folder.replace_result([_file(name) for name in sources])
    sources |= {name: _reader(folder.place, name) for name in spooled}
    if output.report:
        _draw(result, folder, output.plot_format)


def _draw(result: Result, folder: RunFolder, plot_format: str) -> None:
    from mcdist.report import pictures  # which is slow to import

    in_page = pictures.encoded(result)
    beside = in_page if plot_format == "png" else pictures.encoded(result, plot_format)
    contents = {f"{name}.{plot_format}": content for name, content in beside.items()}
    contents[PAGE] = page.whole(result, in_page).encode()
    free = [name for name in contents if not folder.ledger.is_foreign(name)]
    for name in free:
        folder.staged(name).write(contents[name])
    folder.add(free)


def load(place: Location) -> Result:
    if not (place / RESULT).is_file():
        raise McdistError(f"{place} holds no finished run: it has no {RESULT}. For a sweep, name one job's folder.")
    with stored_json(place / RESULT, ", or is not a result of mcdist.") as document:
        result = RESULTS[document["task"]].from_document(released.result_as_now(document))
        tables = document["tables"]
    result.tables = Tables({name: _reader(place, name) for name in tables})
    result.out = place
    result.presenter = ReportPresenter()
    return result


def reopen(kind: type[R], folder: RunFolder, output: OutputSettings) -> R:
    """The finished run that `out` already holds."""
    result = load(folder.place)
    for name in (RESULT, *map(_file, result.tables)):
        if folder.ledger.is_foreign(name):
            raise McdistError(f"{folder.place / name} is damaged, or was edited. Move or delete it to run again.")
    has_pictures = any(name.endswith(output.plot_format) for name in folder.ledger.by_name)
    if output.report and not ((folder.place / PAGE).is_file() and has_pictures):
        _draw(result, folder, output.plot_format)
    assert isinstance(result, kind)
    return result
