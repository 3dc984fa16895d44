"""A file is mcdist's to replace only while it has the bytes that mcdist wrote, and the run does not read it."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from mcdist.errors import McdistError, listing
from mcdist.io.locations import Location, is_uri


def named_files(specs: Iterable[object]) -> list[Location]:
    """Those of these policies that could be a path or a URI."""
    paths = [os.fspath(spec) for spec in specs if isinstance(spec, str | os.PathLike)]
    return [Location.of(path) for path in paths if "." in path or "/" in path]


def recorded_files(record: object) -> Iterator[Location]:
    """Whatever could be a path in the record of an env or of data. Its URIs have lost their keys, and stay closed."""
    if isinstance(record, Mapping):
        record = list(record.values())
    if isinstance(record, list):
        for item in record:
            yield from recorded_files(item)
    elif not is_uri(record):
        yield from named_files([record])


@dataclass
class Ledger:
    """What mcdist wrote in a folder, by checksum. Runs, saved episodes and sweeps each store theirs, and ask this."""

    place: Location
    setting: str  # the one that names the folder
    inputs: Sequence[Location] = ()  # that the run reads
    by_name: dict[str, list[str | None]] = field(default_factory=dict)
    under_any_name: Set[str] = frozenset()

    def is_foreign(self, name: str) -> bool:
        """Whether a file of this name is there, with other bytes than mcdist wrote."""
        file = self.place / name
        if file.is_folder():
            return True
        checksum = file.checksum()
        return not (checksum is None or checksum in self.under_any_name or checksum in self.by_name.get(name, ()))

    def is_input(self, name: str) -> bool:
        file = self.place / name
        return any(place.contains(file) for place in self.inputs) and file.is_file()

    def may_remove(self, name: str) -> bool:
        return name in self.by_name and not self.is_foreign(name) and not self.is_input(name)

    def enter(self, name: str, checksum: str | None) -> None:
        """The file may still have its earlier bytes, so those stay on record."""
        self.by_name[name] = [*self.by_name.get(name, ()), checksum]

    def check_room(self, names: Sequence[str], trusted: Collection[str] = ()) -> None:
        """Refuse unless these files may be replaced. The `trusted` ones are not read."""
        advice = f"another folder for {self.setting}."
        if read := list(filter(self.is_input, names)):
            raise McdistError(f"This run reads {listing(read)} in {self.place}, and would replace it. Choose {advice}")
        if foreign := [name for name in names if name not in trusted and self.is_foreign(name)]:
            raise McdistError(
                f"{self.place} has {listing(foreign)}, which mcdist did not write, or which has changed since. "
                f"Move it, or choose {advice}"
            )
