"""Whole episodes, from chunks of rows that may begin and end anywhere."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.errors import McdistError
from mcdist.ingest.chunks import Chunk, ChunkReader, Numbering, joined, renumbered
from mcdist.ingest.options import FURTHER, OUTPUT
from mcdist.store.stored import StoredRows

BLOCK_ROWS = 1 << 17  # about so many are estimated from at once
MOST_COPIES = 1e12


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
        for chunk in self.chunks(max(BLOCK_ROWS * 3 // 8, self.fewest_rows)):
            yield _as_stored(chunk, self.actions)

    def chunks(self, fewest_rows: int = 0) -> Iterator[Chunk]:
        """Whole episodes: the columns by row, and `lengths` and `cut` by episode. The last may have fewer rows."""
        skipped, wanted = self.skipped, self.episodes
        waiting = _WaitingRows()
        for rows, starts, numbering in self._slices():
            if waiting.parts:
                begin, ends = 0, starts
            elif skipped < len(starts):
                begin, ends = starts[skipped], starts[skipped + 1 :]
            else:
                skipped -= len(starts)
                continue
            ends = ends[:wanted]
            wanted -= len(ends)
            waiting.end_episodes(ends - begin)
            if len(ends) and (waiting.whole_rows >= fewest_rows or not wanted):
                waiting.add(_rows(rows, begin, ends[-1], numbering))
                yield waiting.joined()
                if not wanted:
                    return
                begin = ends[-1]
                waiting = _WaitingRows()
            waiting.add(_rows(rows, begin, None, numbering))
        waiting.end_episodes(np.zeros(1, np.int64))
        yield waiting.joined()

    def _slices(self) -> Iterator[tuple[Chunk, np.ndarray, Numbering]]:
        """At most BLOCK_ROWS rows at a time, with those among them that start an episode."""
        for read, opens, numbering in self.pieces:
            for number, chunk in enumerate(read()):
                starts = np.append(0, chunk["starts"]) if opens and not number else chunk["starts"]
                for first in range(0, len(chunk["reward"]), BLOCK_ROWS):
                    rows = {name: chunk[name][first : first + BLOCK_ROWS] for name in chunk if name != "starts"}
                    own = slice(*starts.searchsorted([first, first + BLOCK_ROWS]))
                    yield rows, starts[own] - first, numbering


class _WaitingRows:
    """Rows that are yet to be handed on, and where the episodes among them end."""

    def __init__(self) -> None:
        self.parts: list[Chunk] = []
        self.ends: list[np.ndarray] = []
        self.rows = 0
        self.whole_rows = 0  # those of the episodes that have ended

    def add(self, part: Chunk) -> None:
        self.parts.append(part)
        self.rows += len(part["reward"])

    def end_episodes(self, ends: np.ndarray) -> None:
        """`ends` count from the first row of the part that is added next."""
        if len(ends):
            self.ends.append(self.rows + ends)
            self.whole_rows = self.rows + int(ends[-1])
        elif self.rows - self.whole_rows > MAX_BLOCK_STEPS:
            raise McdistError(f"An episode of the log is past the limit of {MAX_BLOCK_STEPS:,} steps.")

    def joined(self) -> Chunk:
        rows, edges = joined(self.parts), np.concatenate([[0], *self.ends])
        lengths = (edges[1:] - edges[:-1]).astype(np.int32)
        cut = rows["cut"][edges[1:] - 1] if "cut" in rows else np.zeros(len(lengths), bool)
        return rows | {"lengths": lengths, "cut": cut}


def _rows(chunk: Chunk, begin: int, stop: int | None, numbering: Numbering) -> Chunk:
    return renumbered({name: values[begin:stop] for name, values in chunk.items()}, numbering)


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
    if "count" in further:
        rows.count = _checked_counts(_of_episodes("count", further["count"], lengths))
    if "cluster" in further:
        rows.cluster = _of_episodes("cluster", further["cluster"], lengths)
    if "by" in further:
        rows.segment = _of_first_rows(further["by"], lengths)
    return rows


def _of_first_rows(column: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return column if len(column) == len(lengths) else column[lengths.cumsum() - lengths]


def _of_episodes(name: str, column: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """By episode, a column that must not change within one."""
    values = _of_first_rows(column, lengths)
    if len(values) < len(column) and (np.repeat(values, lengths) != column).any():
        raise McdistError(f"columns.{name} changes within an episode. It must be the same in all the episode's rows.")
    return values


def _checked_counts(count: np.ndarray) -> np.ndarray:
    wrong = count[(count < 0) | (count > MOST_COPIES) | (count != count.round())]
    if len(wrong):
        raise McdistError(f"columns.count has {wrong[0]:g}. A count is a whole number from 0 to {MOST_COPIES:g}.")
    return count
