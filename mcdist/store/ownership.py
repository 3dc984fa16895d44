"""A file is mcdist's to replace only while it has the bytes that mcdist wrote, and the run does not read it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mcdist.errors import McdistError, listing
from mcdist.io.locations import Location, is_uri


def named_files(specs: Iterable[Any]) -> list[Location]:
    """Those of these policies that could be a path or a URI."""
    paths = [os.fspath(spec) for spec in specs if isinstance(spec, str | os.PathLike)]
    return [Location.of(path) for path in paths if "." in path or "/" in path]


def recorded_files(record: Any) -> Iterator[Location]:
    """Whatever could be a path in the record of an env or of data. Its URIs have lost their keys, and stay closed."""
    if isinstance(record, Mapping):
        record = list(record.values())
    if isinstance(record, list):
        for item in record:
            yield from recorded_files(item)
    elif not is_uri(record):
        yield from named_files([record])


def is_input(file: Location, inputs: Sequence[Location]) -> bool:
    return any(place.contains(file) for place in inputs) and file.is_file()


def refuse_inputs(place: Location, names: Iterable[str], inputs: Sequence[Location], setting: str) -> None:
    if read := [name for name in names if is_input(place / name, inputs)]:
        raise McdistError(
            f"This run reads {listing(read)} in {place}, and would replace it. Choose another folder for {setting}."
        )


def refuse_foreign(place: Location, foreign: Sequence[str], setting: str) -> None:
    if foreign:
        raise McdistError(
            f"{place} has {listing(foreign)}, which mcdist did not write, or which has changed since. "
            f"Move it, or choose another folder for {setting}."
        )
