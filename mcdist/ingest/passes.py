"""What a worker does with a part of a log, or with a pile of its rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.cancelling import check_cancelled
from mcdist.ingest import sort, sums
from mcdist.ingest.chunks import Chunk, ChunkReader, ChunkStore, Numbering, Parsed, renumbered, size_of
from mcdist.ingest.grouping import Grouping
from mcdist.ingest.keys import keys_of
from mcdist.ingest.parse import Parser
from mcdist.ingest.retries import ReadAgain
from mcdist.io.tables.read import TableSource

SENT_BYTES = 1 << 22  # of a part; more would cost a node as much to send as to read again


class GroupedRows(NamedTuple):
    """Rows in order, with their episodes found and checked."""

    grouping: Grouping
    readers: list[ChunkReader]  # one for each chunk, or one for all


@dataclass
class Survey:
    """What a node found in a part that is in order."""

    grouping: Grouping
    chunks: list[Chunk] | None  # None where they are too large to send

    @property
    def nbytes(self) -> int:
        return SENT_BYTES


class KeyedRows(NamedTuple):
    """A part's rows as they are to be dealt, each with the key of its episode."""

    parser: Parser
    readers: list[ChunkReader]
    sampled_keys: list[np.ndarray]
    are_text: set[bool]  # whether its batches' ids were taken as text


def _kept(chunks: Iterable[Chunk], store: ChunkStore) -> list[ChunkReader]:
    readers = []
    for chunk in chunks:
        check_cancelled()
        readers.append(store.put(chunk))
    return readers


@dataclass(frozen=True)
class OrderedPart:
    """A part of a log, taken to be in order until a row shows that it is not."""

    parser: Parser
    source: TableSource
    is_first: bool

    def _open(self) -> tuple[Grouping, Iterator[Chunk]]:
        parser = self.parser.for_part(self.source)
        grouping = Grouping(parser, is_sorted=False, is_first=self.is_first)
        return grouping, map(grouping.chunk, parser.batches())

    def keep(self, store: ChunkStore) -> GroupedRows:
        grouping, chunks = self._open()
        return GroupedRows(grouping, _kept(chunks, store))

    def survey(self) -> Survey | ReadAgain:
        """Check the part on a node. A signal comes as a value, which Ray neither wraps nor prints."""
        grouping, chunks = self._open()
        small, size = [], 0
        try:
            for chunk in chunks:
                size += size_of(chunk)
                if size <= SENT_BYTES:
                    small.append(chunk)
        except ReadAgain as signal:
            return signal
        return Survey(grouping, small if size <= SENT_BYTES else None)

    def read_again(self) -> Iterator[Chunk]:
        """The same chunks as before."""
        return self._open()[1]


def with_keys(parser: Parser, part: TableSource, as_text: bool, store: ChunkStore) -> KeyedRows:
    parser = parser.for_part(part)
    rows = KeyedRows(parser, [], [], set())

    def keys(ids: pa.Array) -> np.ndarray:
        words, is_text = keys_of(ids, as_text)
        rows.are_text.add(is_text)
        return words

    def to_deal(batch: Parsed) -> Chunk:
        return sums.marked(batch) if _needs_no_sorting(parser) else _to_sort(batch, parser)

    for chunk in sums.partly_summed(map(to_deal, parser.batches(keys))):
        check_cancelled()
        rows.sampled_keys.append(chunk["key"][:: sort.SAMPLED].copy())
        rows.readers.append(store.put(chunk))
    return rows


def _needs_no_sorting(parser: Parser) -> bool:
    """Whether sums can make all the checks. They cannot name a wrong row, which reading the log whole is for."""
    if not parser.options.summing or parser.is_whole or parser.unnamed.watched:
        return False
    shows_order = len(parser.origins) > 1 or parser.headers.keys() & {"time", "terminated", "truncated"}
    return "step" in parser.headers or not shows_order


def _to_sort(batch: Parsed, parser: Parser) -> Chunk:
    if "step" in batch and batch["step"].max() < 1 << 14:  # fewer bytes to move
        batch["step"] = batch["step"].astype(np.int16)
    place = batch.pop("place")
    files_give_order = len(parser.origins) > 1 and not {"step", "time"} & batch.keys()
    if parser.is_whole or files_give_order:
        batch["place"] = np.arange(place.start, place.stop) if isinstance(place, range) else place
    return batch


def _chunks(readers: list[ChunkReader]) -> Iterator[Chunk]:
    for read in readers:
        check_cancelled()
        yield from read()


def dealt(
    readers: list[ChunkReader], numbering: Numbering, lowest: np.ndarray, store: ChunkStore
) -> list[tuple[int, ChunkReader]]:
    """A part's rows in chunks that each belong to one pile, with that pile's number."""
    chunks = (renumbered(chunk, numbering) for chunk in _chunks(readers))
    return [(pile, store.put(chunk)) for pile, chunk in sort.dealt(chunks, lowest)]


def sorted_piles(
    parser: Parser, piles: list[list[ChunkReader]], as_text: bool, is_first: bool, store: ChunkStore
) -> GroupedRows:
    grouping = Grouping(parser, is_sorted=True, is_first=is_first)
    readers = []
    for pile in filter(None, piles):
        chunks = list(_chunks(pile))
        if "marks" in chunks[0]:
            rows = sums.of_marked(chunks, parser.headers)
        else:
            rows = sort.in_order(chunks, as_text, with_ids=parser.is_whole)
        readers.append(store.put(grouping.chunk(rows)))
    return GroupedRows(grouping, readers)
