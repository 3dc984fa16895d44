"""A table too long for memory, written in parts that a checkpoint can count on."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mcdist.errors import McdistError
from mcdist.io.locations import Location

PART_ROWS = 1 << 19


class Spool:
    def __init__(self, folder: Location, parts: list[int], owner: Any = None) -> None:
        self.folder, self.parts, self._owner = folder, parts, owner  # `owner` keeps a temporary folder alive
        self._batches: list[Any] = []
        self._rows = 0

    def add(self, batch: Any) -> None:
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
            self._batches, self._rows = [], 0
        return self.parts

    def tables(self) -> Iterator[pa.Table]:
        first = 0
        for rows in self.parts:
            if not (part := self._part(first, rows)).is_file():
                raise McdistError(f"{part} is missing. Delete {self.folder} to start the run again.")
            yield pa.ipc.open_file(part.open()).read_all()
            first += rows
        if self._batches:
            yield pa.Table.from_batches(self._batches)
