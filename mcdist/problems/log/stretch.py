"""Whole episodes, from chunks of rows that may begin and end anywhere."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcdist.core.episodes import MAX_BLOCK_STEPS
from mcdist.errors import McdistError
from mcdist.problems.log import passes
from mcdist.problems.log.chunks import Chunk, Stored, joined

BLOCK_ROWS = 1 << 17  # about so many are estimated from at once


class Piece(NamedTuple):
    """Chunks of rows. Their `starts` are the rows that open an episode."""

    chunks: Stored
    opens: bool  # whether its first row does, though its worker could not know
    numbering: passes.Numbering


class Stretch(NamedTuple):
    """Some episodes of a log, which a worker can fetch."""

    pieces: list[Piece]
    skipped: int  # episodes that start in the pieces before these
    episodes: int

    def chunks(self) -> Iterator[Chunk]:
        """Of whole episodes: the columns by row, and `lengths` and `cut` by episode."""
        skipped, wanted, held = self.skipped, self.episodes, list[Chunk]()
        for rows, ends, numbering in self._stored():
            if skipped >= len(ends) and not held:
                skipped -= len(ends)
                continue
            begin, ends = (0, ends[:wanted]) if held else (ends[skipped], ends[skipped + 1 :][:wanted])
            before = sum(len(part["reward"]) for part in held) - begin
            if len(ends):
                yield _whole([*held, _rows(rows, begin, ends[-1], numbering)], before + ends)
                begin, held, wanted = ends[-1], [], wanted - len(ends)
            elif before > MAX_BLOCK_STEPS:
                raise McdistError(f"An episode of the log is past the limit of {MAX_BLOCK_STEPS:,} steps.")
            if not wanted:
                return
            held.append(_rows(rows, begin, None, numbering))
        yield _whole(held, np.array([sum(len(part["reward"]) for part in held)]))

    def _stored(self) -> Iterator[tuple[Chunk, np.ndarray, passes.Numbering]]:
        for chunks, opens, numbering in self.pieces:
            for number, chunk in enumerate(chunks()):
                starts = np.append(0, chunk["starts"]) if opens and not number else chunk["starts"]
                for first in range(0, len(chunk["reward"]), BLOCK_ROWS):
                    rows = {name: chunk[name][first : first + BLOCK_ROWS] for name in chunk if name != "starts"}
                    own = slice(*starts.searchsorted([first, first + BLOCK_ROWS]))
                    yield rows, starts[own] - first, numbering


def _rows(chunk: Chunk, begin: int, stop: int | None, numbering: passes.Numbering) -> Chunk:
    return passes.renumbered({name: values[begin:stop] for name, values in chunk.items()}, numbering)


def _whole(parts: list[Chunk], ends: np.ndarray) -> Chunk:
    rows = joined(parts)
    cut = rows["cut"][ends - 1] if "cut" in rows else np.zeros(len(ends), bool)
    return rows | {"lengths": np.diff(ends, prepend=0).astype(np.int32), "cut": cut}
