"""Keeps results out of the folders that Ray deletes."""

import re
from pathlib import Path

from mcdist.errors import McdistError
from mcdist.io.locations import is_uri


def lasting(place: str) -> str:
    """The same place, unless it is in a Ray job's working directory, which Ray deletes."""
    if is_uri(place):
        return place
    pattern = r".*/session_[^/]+/runtime_resources/working_dir_files/[^/]+(/.*)?"
    doomed = re.fullmatch(pattern, Path(place).expanduser().resolve().as_posix())
    if doomed:
        return f"{Path.home()}/mcdist-results{doomed[1] or ''}"
    if re.search(r"/session_[\d_-]+(/|$)", Path(place).resolve().as_posix()):
        raise McdistError(f"{place} is in Ray's temporary folder, which does not last. Give a full path or a URI.")
    return place
