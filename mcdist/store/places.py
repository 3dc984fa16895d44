"""Keeps results out of the folders that Ray deletes."""

import re
from pathlib import Path

from mcdist.errors import McdistError
from mcdist.io.locations import Location, is_uri

_RAY_SESSION = re.compile(r"/session_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d+_\d+(/|$)")  # date, time, microseconds, process


def permanent(place: str) -> str:
    """The same place, unless it is in a Ray job's working directory, which Ray deletes."""
    if is_uri(place):
        return place
    path = Path(place).expanduser().resolve().as_posix()
    doomed = re.fullmatch(r".*/session_[^/]+/runtime_resources/working_dir_files/[^/]+(/.*)?", path)
    if doomed:
        return f"{Path.home()}/mcdist-results{doomed[1] or ''}"
    if _RAY_SESSION.search(path):
        raise McdistError(f"{place} is in Ray's temporary folder, which does not last. Give a full path or a URI.")
    return place


def find_input(place: str) -> str:
    """An input's path or URI, which may be where an earlier Ray job put it."""
    return place if is_uri(place) or Path(Location.of(place).path).exists() else permanent(place)
