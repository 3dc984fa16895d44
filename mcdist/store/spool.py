"""A result's tables, which are made only when asked for. One too long for memory is spooled, in parts."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location

PART_ROWS = 1 << 19


class Spool:
    """A table that is written in parts. Without a folder, it has a temporary one for as long as it lives."""

    def __init__(self, folder: Location | None) -> None:
        if folder is None:
            self._temporary = tempfile.TemporaryDirectory(prefix="mcdist-")
        self.folder = folder or Location.of(self._temporary.name)
        self.parts: list[int] = []  # the rows in each
        self.derived: dict[str, Callable[[pa.Table], pa.Array]] = {}  # columns that are not kept, but made on reading
        self._batches: list[pa.RecordBatch] = []
        self._rows = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self._rows += len(batch)
        if self._rows >= PART_ROWS:
            self.flush()

    def _part(self, first: int, rows: int) -> Location:
        return self.folder / f"rows-{first}-{rows}.arrow"

    def flush(self) -> list[int]:
        """The rows in each part."""
        if self._rows:
            with self._part(sum(self.parts), self._rows).publish() as stream:
                with pa.ipc.new_file(stream, self._batches[0].schema) as writer:
                    writer.write_table(pa.Table.from_batches(self._batches))
            self.parts.append(self._rows)
            self._batches = []
            self._rows = 0
        return self.parts

    def tables(self) -> Iterator[pa.Table]:
        for table in self._kept():
            for name, make in self.derived.items():
                table = table.append_column(name, make(table))
            yield table

    def _kept(self) -> Iterator[pa.Table]:
        first = 0
        for rows in self.parts:
            if not (part := self._part(first, rows)).is_file():
                raise McdistError(f"{part} is missing. Delete {self.folder} to start the run again.")
            yield pa.ipc.open_file(part.open()).read_all()
            first += rows
        if self._batches:
            yield pa.Table.from_batches(self._batches)


TableMaker: TypeAlias = Spool | Callable[[], pa.Table] | pa.Table


class Tables(Mapping[str, pa.Table]):
    """A result's tables by name. The source of each is a table, a function that makes it, or a spool."""

    def __init__(self, sources: Mapping[str, TableMaker] | None = None) -> None:
        self.sources = dict(sources or {})

    def __getitem__(self, name: str) -> pa.Table:
        table = self.sources[name]
        if isinstance(table, Spool):
            table = pa.concat_tables(table.tables())
        elif callable(table):
            table = table()
        plain = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in table.schema]
        self.sources[name] = table.cast(pa.schema(plain))
        return self.sources[name]

    def __contains__(self, name: object) -> bool:
        return name in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)

    def __reduce__(self) -> tuple[object, ...]:
        return Tables, (dict(self),)
