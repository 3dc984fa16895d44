"""A file is mcdist's to replace only while it has the bytes that mcdist wrote, and the run does not read it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mcdist.errors import McdistError, listing
from mcdist.io.locations import Location


def named_files(*settings: Any) -> Iterator[Location]:
    """Whatever in these values could be a path or a URI, in lists and dicts too."""
    for value in settings:
        if isinstance(value, Mapping):
            yield from named_files(*value.values())
        elif isinstance(value, list | tuple):
            yield from named_files(*value)
        elif isinstance(value, os.PathLike) or (isinstance(value, str) and ("." in value or "/" in value)):
            yield Location.of(value)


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
