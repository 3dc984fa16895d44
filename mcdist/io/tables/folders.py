"""The files of a folder that make one table, in order. A file that may hold rows is read or refused."""

import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from mcdist.errors import McdistError
from mcdist.io.locations import Location

# Tables whose folders also hold files of rows that were deleted, replaced or never committed.
_VERSIONED = {
    "a Delta table": r"(^|/)_delta_log/",
    "a Hudi table": r"(^|/)\.hoodie/",
    "an Iceberg table": r"(^|/)metadata/[^/]*\.metadata\.json",
    "the output of a Spark stream": r"(^|/)_spark_metadata/",
}
_LITTER = re.compile(
    r"""(?ix)
    (^|/) (\.git | \.ipynb_checkpoints | __MACOSX) /
    | (^|/) (\._ | ~\$) [^/]* $                         # left by macOS and Office
    | (^|/) (readme | licen[cs]e) (\.txt | \.rst)? $
    | (^|/) (thumbs\.db | _manifest\.json) $
    | \.(md | ini | crc) $
    """
)
# What browsers and people add to the name of a copy.
_COPY = re.compile(r"(?i)( ?\(\d+\)|[-_. ]+(copy|backup|bak|old)[-_ ]?\(?\d*\)?)$|copy of ")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class TableFile(NamedTuple):
    location: Location
    partition: dict[str, str | None]  # the columns in its path, as in year=2024/part-0.parquet
    span: range | None = None  # the row groups to read or, of text, the lines that start after a break in these bytes
    stamp: tuple[int, int | None] | None = None  # which a worker must find too
    head: tuple[str, list[str]] | None = None  # its encoding and first lines, where they have been read

    @property
    def suffix(self) -> str:
        return suffix_of(self.location.name)

    @property
    def is_plain(self) -> bool:
        """Whether it is not compressed as a whole."""
        return _uncompressed(name := self.location.name.lower()) == name


def suffix_of(name: str) -> str:
    return PurePosixPath(_uncompressed(name.lower())).suffix


def _uncompressed(name: str) -> str:
    return name.removesuffix(".gz").removesuffix(".zst").removesuffix(".bz2")


def table_files(place: Location, suffixes: set[str]) -> list[TableFile]:
    """The file, or the files of the folder. `suffixes` are those that mark a file as a table."""
    if place.is_file():
        return [TableFile(place, {})]
    if not place.is_folder():
        raise McdistError(f"There is no file or folder {place}.")
    everything = place.files(recursive=True)
    _refuse_versioned(place, everything + _records_above(place))
    names = []
    for name in sorted(everything, key=_by_number):
        if _LITTER.search(name):
            continue
        if not _is_hidden(name):
            names.append(name)
        elif suffix_of(name) in suffixes:
            raise McdistError(
                f"{place / name} may hold rows, but a name that starts with . or _ says to skip it. "
                "Rename it, or move it out of the folder."
            )
    if not names:
        raise McdistError(f"The folder {place} holds no tables.")
    _refuse_copies(place, names)
    return [TableFile(place / name, _partition(name)) for name in names]


def _by_number(name: str) -> list[str | int]:
    """A key to sort by, so that part-2 comes before part-10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"([0-9]+)", name))]


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in name.split("/"))


def _partition(name: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder]
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, value in pairs}


def _records_above(place: Location) -> list[str]:
    """Where the folder is a partition, or Iceberg's `data`, the files in which the table above may keep versions."""
    root = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", place.path)
    if root == place.path or not place.local:  # a key for an object store may open this folder alone
        return []
    folders = ("_delta_log", ".hoodie", "metadata")
    records = {name: replace(place, path=f"{root}/{name}") for name in folders}
    return [f"{name}/{file}" for name, folder in records.items() if folder.is_folder() for file in folder.files()]


def _refuse_versioned(place: Location, names: list[str]) -> None:
    for kind, pattern in _VERSIONED.items():
        if any(re.search(pattern, name) for name in names):
            raise McdistError(
                f"{place} holds files of {kind}, which may include rows that are no longer in it. "
                "Read it with its own library, and pass the frame or save it as Parquet."
            )


def _refuse_copies(place: Location, names: list[str]) -> None:
    by_stem: dict[str, str] = {}
    for name in names:
        stem = str(PurePosixPath(_uncompressed(name)).with_suffix(""))
        if (other := by_stem.setdefault(stem, name)) != name:
            raise McdistError(
                f"{place} holds both {other} and {name}, which may be the same rows. Move one out, or rename it."
            )
    for stem, name in by_stem.items():
        original = by_stem.get(_COPY.sub("", stem), name)
        if original != name and (place / original).checksum() == (place / name).checksum():
            raise McdistError(f"{place} holds both {original} and {name}, which are the same rows. Move one out.")
