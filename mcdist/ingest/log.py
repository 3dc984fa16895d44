"""A log, checked and in order. Workers read its parts, and what they say of them is joined here."""

import bisect
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.fingerprint import fingerprint
from mcdist.core.space import Space, check_size
from mcdist.errors import McdistError
from mcdist.ingest.chunks import ChunkReader, Numbering
from mcdist.ingest.coding import locate_states
from mcdist.ingest.counts import PairCounts
from mcdist.ingest.grouping import Grouping
from mcdist.ingest.keys import key_order, keys_of
from mcdist.ingest.options import FURTHER, ReadOptions
from mcdist.ingest.parse import Parser
from mcdist.ingest.stretch import Piece, Stretch
from mcdist.io.tables.read import TableSource
from mcdist.io.tables.text import as_integers, as_text
from mcdist.store.stored import StoredEpisodes, StoredRows

FEWEST_SHARD_ROWS = 1 << 19  # a shard stops with a part once it has so many
MOST_SHARD_ROWS = 1 << 22  # and within a part once it has so many


class CheckedLog(StoredEpisodes):
    """A log that has been read.

    `read.py` fills it: `add` for each part and `settle_labels` in either order, and then `finish`.
    """

    cost = 4.0
    is_sorted_as_text = False  # by its ids, where the rows had to be sorted
    block_rows = 0  # to read at once, where more than usual pay

    def __init__(self, data: TableSource, options: ReadOptions, parser: Parser, is_sorted: bool) -> None:
        self.data = data
        self.options = options  # as they were asked for
        self.parser = parser  # which knows the columns that were found
        self.shard_stops: list[int] = []
        self._grouping = Grouping(parser, is_sorted, is_first=True)
        self._pieces: list[Piece] = []
        self._firsts = [0]  # how many episodes start before each piece
        self._openers: list[tuple[set[int], Numbering]] = []
        self._digests: list[str] = []
        self._user_digests: list[str] = []
        self._shard_rows = 0

    @property
    def is_summed(self) -> bool:
        """Whether each episode is one row, with its return and its weight."""
        return self.parser.options.summing

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the log was read."""
        is_one_step = self._firsts[-1] == self.parser.rows_read
        if is_one_step or {"terminated", "truncated"} & self.parser.headers.keys():
            return self.parser.notes
        return [*self.parser.notes, "The log has no end flags, so its episodes are taken as complete."]

    @property
    def outcome_headers(self) -> list[str]:
        """What the log calls its action and its reward."""
        return [self.parser.headers[name] for name in ("action", "reward") if name in self.parser.headers]

    @property
    def has_densities(self) -> bool:
        """Whether its actions are continuous, so that their probabilities are densities."""
        return self.parser.actions.have_densities

    @property
    def has_ids(self) -> bool:
        return "episode" in self.parser.headers

    def episode_ids(self) -> pa.Array:
        """The id of the episode at each position. Reading keeps none, so this goes through the log again."""
        batches = [rows.ids("episode").unique().cast(pa.string()) for rows in Parser(self.data, self.options).rows()]
        ids = pa.chunked_array(batches).unique()
        if len(ids) != self.episodes:
            raise McdistError("The log changed while it was read.")
        if not self._grouping.is_sorted:
            return as_integers(ids)
        if not self.is_sorted_as_text:
            ids = ids.cast(pa.int64())
        keys, _ = keys_of(ids, self.is_sorted_as_text)
        return ids.take(key_order(keys))

    def add(self, part: Grouping, readers: list[ChunkReader], numbering: Numbering) -> None:
        if not part.sizes:
            return
        opens = self._grouping.join(part)
        rows, starts = np.array(part.sizes).T
        starts[0] += opens
        firsts = (self._firsts[-1] + starts.cumsum()).tolist()
        for number, size in enumerate(rows):
            self._shard_rows += size
            ends_part = number == len(rows) - 1
            if self._shard_rows >= (FEWEST_SHARD_ROWS if ends_part else MOST_SHARD_ROWS):
                self.shard_stops.append(firsts[number])
                self._shard_rows = 0
        self._firsts += firsts[-len(readers) :]
        self._pieces += [Piece(reader, opens and reader is readers[0], numbering) for reader in readers]
        self._openers.append((part.openers, numbering))
        self._digests += part.digests
        self._user_digests += part.user_digests

    def settle_labels(self, numberings: list[Numbering], more_actions: Sequence[str]) -> None:
        """Put the labels in order, and the parts' numberings in step with that."""
        coder = self.parser.coder
        if not self.parser.rows_read:
            raise McdistError("The log has no rows.")
        self.parser.spelling.refuse_ambiguous()
        self.has_states = coder.has_states
        found = coder.sorted(more_actions)
        places = {name: np.append(each.places, -1).astype(np.int32) for name, each in found.items()}
        for numbering in numberings:
            numbering |= {column: places[coder.interner_of[column]][own] for column, own in numbering.items()}
        self._digests += [fingerprint(*numbering.values()) for numbering in numberings]

        states, actions = found.pop("state").labels, found.pop("action").labels
        self.column_labels = {name.removeprefix(FURTHER): each.labels for name, each in found.items()}
        shape = len(states), len(actions)
        check_size(*shape)
        counts = coder.counts()
        self.counts = PairCounts.of(shape, places["state"][counts.state], places["action"][counts.action], *counts[2:])
        self.visits = np.bincount(self.counts.state, self.counts.rows, len(states))
        self.is_taken = np.bincount(self.counts.action, minlength=len(actions)) > 0
        self.pairs = (self.counts.state * len(actions) + self.counts.action).view(np.uint32)  # that occur, in order
        self.space = self.options.space or Space(states, actions, np.broadcast_to(self.is_taken, shape), closed=False)

    def has_just_the_actions(self, more_actions: Sequence[str]) -> bool:
        """Whether its actions are those of its rows and these, and no others."""
        if self.options.space:
            return True
        return bool(self.parser.coder.sorted_actions(more_actions).labels.keys == self.space.actions.keys)

    def finish(self) -> None:
        self._grouping.finish()
        self.parser.refuse_repeats()
        self.features = self.parser.features.finish()
        self.episodes, self.steps = self._firsts[-1], self.parser.rows_read
        self.recurs = self.steps > self.episodes
        openers: set[int] = set()
        for states, numbering in self._openers:
            openers.update(numbering["state"][list(states)].tolist() if "state" in numbering else states)
        self.start_state = openers.pop() if len(openers) == 1 else None

    def stretch(self, first: int, stop: int) -> Stretch:
        """Episodes first to stop - 1. The last of them goes on until another starts."""
        begin = bisect.bisect_right(self._firsts, first) - 1
        end = bisect.bisect_right(self._firsts, stop)
        pieces = self._pieces[begin:end]
        if pieces[-1].opens and self._firsts[begin + len(pieces) - 1] == stop:
            pieces.pop()
        return Stretch(pieces, first - self._firsts[begin], stop - first, len(self.space.actions), self.block_rows)

    @staticmethod
    def read(stretch: Stretch) -> Iterator[StoredRows]:
        return stretch.batches()

    def identity(self) -> str:
        return fingerprint(self.space.identity(), self._digests)

    def users_checksum(self) -> str:
        """A checksum of the columns that seem to name users, or "" if there are none."""
        return fingerprint(self._user_digests) if self._user_digests else ""

    def refuse_label(self, name: str, label: str, why: str) -> McdistError:
        """An error that names the first row with this label in the column that we call so."""
        for rows in Parser(self.data, self.options).rows():
            found = np.asarray(pc.equal(as_text(rows.columns[name]), label).fill_null(False))
            if found.any():
                return rows.error(int(found.argmax()), name, why)
        return McdistError(f"In the log, {why}")

    def refuse_state(self, state: int, why: str) -> McdistError:
        """An error that names the first row in this state."""
        states, names = self.space.states, self.options.state_names
        if self.has_states:
            for rows in Parser(self.data, self.options).rows():
                found = locate_states(rows, names, states) == state
                if found.any():
                    return rows.error(int(found.argmax()), names[0], why)
        return McdistError("A policy by state needs a state column in the log. Name it with columns.state=...")
