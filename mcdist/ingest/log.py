"""A log, checked and in order. Workers read its parts, and what they say of them is joined here."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.fingerprint import fingerprint
from mcdist.core.interning import Interner
from mcdist.core.labels import Labels
from mcdist.core.space import Space, check_size
from mcdist.errors import McdistError
from mcdist.ingest.chunks import ChunkReader, Numbering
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


def _action_labels(texts: list[str], logged: np.ndarray) -> tuple[Labels, np.ndarray]:
    """The labels, and each text's number. A policy's false and true match a log of 0 and 1, and the reverse."""
    taken = {texts[number] for number in np.flatnonzero(np.bincount(logged))}
    for ours, theirs in itertools.permutations([("0", "1"), ("false", "true")]):
        if taken and taken <= set(ours):
            texts = [ours[theirs.index(text)] if text in theirs else text for text in texts]
    distinct = Interner()
    places = distinct.number(texts)
    labels, numbers = distinct.finish("action")
    if pa.types.is_floating(labels.columns["action"].type):
        order = np.argsort(labels.columns["action"])
        labels = Labels(labels.take(order))
        numbers = np.argsort(order).astype(np.uint32)[numbers]
    return labels, numbers[places]


class CheckedLog(StoredEpisodes):
    """`read.py` fills it: `add` for each part and `settle_labels` in either order, and then `finish`."""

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
        """What it calls its action and its reward."""
        return [self.parser.headers[name] for name in ("action", "reward") if name in self.parser.headers]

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

    def settle_labels(self, numberings: list[Numbering], more_actions: Sequence[str]) -> None:
        """Put the labels in order, and the parts' numberings in step with that."""
        parser, own = self.parser, self.options.space
        if not parser.rows_read:
            raise McdistError("The log has no rows.")
        parser.spelling.refuse_ambiguous()
        counts = parser.counter.total(parser.shape)
        self._logged_actions = counts.action
        self.has_states = bool(own or parser.interners["state"].numbers)
        labels, final = self._final_labels(more_actions)
        states, actions = labels.pop("state"), labels.pop("action")
        check_size(len(states), len(actions))
        self.column_labels = {name.removeprefix(FURTHER): of_column for name, of_column in labels.items()}
        final = {name: np.append(numbers, -1).astype(np.int32) for name, numbers in final.items()}
        for numbering in numberings:
            numbering |= {name: final[parser.coded[name]][numbers] for name, numbers in numbering.items()}
        self._digests += [fingerprint(*numbering.values()) for numbering in numberings]
        shape = len(states), len(actions)
        self.counts = PairCounts.of(shape, final["state"][counts.state], final["action"][counts.action], *counts[2:])
        self.visits = np.bincount(self.counts.state, self.counts.rows, len(states))
        self.is_taken = np.bincount(self.counts.action, minlength=len(actions)) > 0
        self.pairs = (self.counts.state * len(actions) + self.counts.action).view(np.uint32)  # that occur, in order
        self.space = own or Space(states, actions, np.broadcast_to(self.is_taken, shape), closed=False)

    def _final_labels(self, more_actions: Sequence[str]) -> tuple[dict[str, Labels], dict[str, np.ndarray]]:
        """By interner: its labels in order, and the place among them of each number that it gave out."""
        interners, own = self.parser.interners, self.options.space
        if own:
            found = {
                "state": (own.states, np.arange(len(own.states))),
                "action": (own.actions, np.arange(len(own.actions))),
            }
        else:
            any_state = Labels({"state": ["*"]}), np.arange(1)
            found = {
                "state": interners["state"].finish("state") if self.has_states else any_state,
                "action": self._with_actions(more_actions),
            }
        for name, column in self.options.further.items():
            if column.kind == "labels":
                found[FURTHER + name] = interners[FURTHER + name].finish(name)
        return {name: pair[0] for name, pair in found.items()}, {name: pair[1] for name, pair in found.items()}

    def _with_actions(self, more_actions: Sequence[str]) -> tuple[Labels, np.ndarray]:
        return _action_labels([*self.parser.interners["action"].numbers, *more_actions], self._logged_actions)

    def has_just_the_actions(self, more_actions: Sequence[str]) -> bool:
        """Whether its actions are those of its rows and these, and no others."""
        return self.options.space is not None or self._with_actions(more_actions)[0].keys == self.space.actions.keys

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
                found = states.locate(dict(zip(states.columns, map(rows.coded_labels, names), strict=True))) == state
                if found.any():
                    return rows.error(int(found.argmax()), names[0], why)
        return McdistError("A policy by state needs a state column in the log. Name it with columns.state=...")
