"""Whole episodes, from chunks of rows that may begin and end anywhere."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.errors import McdistError
from mcdist.ingest import groups
from mcdist.ingest.chunks import Chunk, ChunkReader, Numbering, gathered, joined, renumbered
from mcdist.ingest.options import FURTHER, OUTPUT
from mcdist.store.stored import StoredRows

BLOCK_ROWS = 1 << 17  # about so many are estimated from at once


class Piece(NamedTuple):
    """Chunks of rows. Their `starts` are the rows that open an episode."""

    read: ChunkReader
    opens: bool  # whether its first row does, though its worker could not know
    numbering: Numbering


class Stretch(NamedTuple):
    """Some episodes of a log, which a worker can fetch."""

    pieces: list[Piece]
    skipped: int  # episodes that start in the pieces before these
    episodes: int
    actions: int  # how many the log has
    fewest_rows: int = 0  # of a batch, where larger ones than usual pay

    def batches(self) -> Iterator[StoredRows]:
        # A chunk often has just under half of BLOCK_ROWS, and should then not be copied again.
        for chunks in gathered(self.chunks(), max(BLOCK_ROWS * 3 // 8, self.fewest_rows)):
            yield _as_stored(joined(chunks), self.actions)

    def chunks(self) -> Iterator[Chunk]:
        """Of whole episodes: the columns by row, and `lengths` and `cut` by episode."""
        skipped, wanted = self.skipped, self.episodes
        held: list[Chunk] = []  # the rows of an episode whose end is yet to come
        for rows, starts, numbering in self._slices():
            if held:
                begin, ends = 0, starts
            elif skipped < len(starts):
                begin, ends = starts[skipped], starts[skipped + 1 :]
            else:
                skipped -= len(starts)
                continue
            ends = ends[:wanted]
            offset = _rows_in(held) - begin
            if len(ends):
                yield _whole([*held, _rows(rows, begin, ends[-1], numbering)], offset + ends)
                begin = ends[-1]
                held = []
                wanted -= len(ends)
            elif offset > MAX_BLOCK_STEPS:
                raise McdistError(f"An episode of the log is past the limit of {MAX_BLOCK_STEPS:,} steps.")
            if not wanted:
                return
            held.append(_rows(rows, begin, None, numbering))
        yield _whole(held, np.array([_rows_in(held)]))

    def _slices(self) -> Iterator[tuple[Chunk, np.ndarray, Numbering]]:
        """At most BLOCK_ROWS rows at a time, with those among them that start an episode."""
        for read, opens, numbering in self.pieces:
            for number, chunk in enumerate(read()):
                starts = np.append(0, chunk["starts"]) if opens and not number else chunk["starts"]
                for first in range(0, len(chunk["reward"]), BLOCK_ROWS):
                    rows = {name: chunk[name][first : first + BLOCK_ROWS] for name in chunk if name != "starts"}
                    own = slice(*starts.searchsorted([first, first + BLOCK_ROWS]))
                    yield rows, starts[own] - first, numbering


def _rows_in(chunks: list[Chunk]) -> int:
    return sum(len(chunk["reward"]) for chunk in chunks)


def _rows(chunk: Chunk, begin: int, stop: int | None, numbering: Numbering) -> Chunk:
    return renumbered({name: values[begin:stop] for name, values in chunk.items()}, numbering)


def _whole(parts: list[Chunk], ends: np.ndarray) -> Chunk:
    rows = joined(parts)
    cut = rows["cut"][ends - 1] if "cut" in rows else np.zeros(len(ends), bool)
    return rows | {"lengths": np.diff(ends, prepend=0).astype(np.int32), "cut": cut}


def _as_stored(chunk: Chunk, actions: int) -> StoredRows:
    lengths, cut, reward = chunk["lengths"], chunk["cut"], chunk["reward"]
    chances: Chunk = {name: chunk[name] for name in ("behavior", "stated") if name in chunk}
    if "steps" in chunk:  # episodes that were summed, whose weight stands as `stated`
        chances["behavior"] = np.ones(len(reward))
        no_pair = np.zeros(len(reward), np.uint32)
        return StoredRows(lengths, cut, no_pair, reward, chances, summed_steps=int(chunk["steps"].sum()))
    pair = chunk["state"] * np.int32(actions) + chunk["action"] if "state" in chunk else chunk["action"]
    further = {name.removeprefix(FURTHER): values for name, values in chunk.items() if name.startswith(FURTHER)}
    rows = StoredRows(lengths, cut, pair.view(np.uint32), reward, chances, further)
    rows.outputs = {name.removeprefix(OUTPUT): values for name, values in further.items() if name.startswith(OUTPUT)}
    rows.count = groups.counts(further.get("count"), lengths)
    rows.cluster = groups.of_episodes("cluster", further.get("cluster"), lengths)
    rows.segment = groups.of_first_rows(further.get("by"), lengths)
    return rows
