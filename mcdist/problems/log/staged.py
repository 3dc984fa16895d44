"""A log, checked and in order. Workers read its parts, and the learner joins what they say of them."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdist.core.labels import Interner, Labels
from mcdist.core.model import Space, check_size, fingerprint
from mcdist.errors import McdistError
from mcdist.io.locations import Unreachable
from mcdist.io.tables.parts import split
from mcdist.io.tables.text import as_text
from mcdist.problems.log import passes, shuffle
from mcdist.problems.log.cells import NeedsRows
from mcdist.problems.log.checks import Unordered
from mcdist.problems.log.chunks import Stored
from mcdist.problems.log.counts import Counts
from mcdist.problems.log.crew import Crew
from mcdist.problems.log.limits import refuse_unnamed_limit
from mcdist.problems.log.order import Grouping
from mcdist.problems.log.parse import Parser
from mcdist.problems.log.reading import Reading
from mcdist.problems.log.stretch import Piece, Stretch

SHARD_ROWS = 1 << 19, 1 << 22  # a shard stops with a part once it has the first, and anywhere once it has the second


def _actions(texts: list[str], logged: np.ndarray) -> tuple[Labels, np.ndarray]:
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
        labels, numbers = Labels(labels.take(order)), np.argsort(order).astype(np.uint32)[numbers]
    return labels, numbers[places]


class StagedLog:
    """`space` has the states and actions seen, and any `more_actions` that a policy names."""

    def __init__(self, data: Any, reading: Reading, more_actions: Sequence[str] = (), crew: Crew | None = None) -> None:
        self.data, self.more_actions = data, more_actions
        try:
            self._stage_parts(Parser(data, replace(reading)), crew or Crew())
        except NeedsRows:
            self._stage_parts(Parser(data, replace(reading, summing=False)), crew or Crew())
        refuse_unnamed_limit(data, self.parser)

    def _stage_parts(self, parser: Parser, crew: Crew) -> None:
        """Whatever is wrong in the parts, or between them, the whole log read in one go names or settles."""
        if len(parts := split(parser.data)) > 1:
            readers = crew.for_parts(parts)
            try:
                return self._stage(parser.for_parts(parts), parts, readers)
            except Unreachable:
                raise  # which may pass, and must not decide how the log is cut
            except McdistError:
                pass
        return self._stage(parser, [parser.data], Crew(crew.workers))

    def _stage(self, parser: Parser, parts: list[Any], crew: Crew) -> None:
        with contextlib.suppress(Unordered):
            return self._as_they_come(parser, parts, crew)
        return self._sort(parser, parts, crew)

    def _as_they_come(self, parser: Parser, parts: list[Any], crew: Crew) -> None:
        self._begin(parser, is_sorted=False)
        recipes = [functools.partial(passes.as_they_come, parser, part, part is parts[0]) for part in parts]
        numberings = []
        with contextlib.closing(crew.keep(recipes)) as kept:
            for (reader, grouping), stored in kept:
                numberings.append(self.parser.merge(reader))
                self._add(grouping, stored, numberings[-1])
        self._label(numberings)
        self._finish()

    def _sort(self, parser: Parser, parts: list[Any], crew: Crew) -> None:
        piles, are_text = self._dealt(parser, parts, crew, as_text=False)
        groups, checker = [piles] if parser.is_whole else [[pile] for pile in piles], self.parser.without_labels()
        recipes = [functools.partial(passes.sorting, checker, group, are_text, group is groups[0]) for group in groups]
        with contextlib.closing(crew.keep(recipes)) as kept:
            for grouping, stored in kept:
                self._add(grouping, stored, {})
        self._finish()

    def _dealt(self, parser: Parser, parts: list[Any], crew: Crew, as_text: bool) -> tuple[list[list[Stored]], bool]:
        """The rows in piles by their ids, and whether those are ordered as text."""
        self._begin(parser, is_sorted=True)
        recipes: list[Any] = [functools.partial(passes.with_keys, parser, part, as_text) for part in parts]
        unsorted, numberings, samples, are_text = [], [], [], set()
        with contextlib.closing(crew.keep(recipes, once=True)) as kept:
            for (reader, sample, kinds), stored in kept:
                numberings.append(self.parser.merge(reader))
                unsorted.append(stored)
                samples += sample
                are_text |= kinds
        if len(are_text) > 1:
            unsorted.clear()
            return self._dealt(parser, parts, crew, as_text=True)
        self._label(numberings)
        lowest = shuffle.bounds(samples)
        recipes = [functools.partial(passes.dealing, *part, lowest) for part in zip(unsorted, numberings, strict=True)]
        return crew.deal(recipes, len(lowest)), True in are_text

    def _begin(self, parser: Parser, is_sorted: bool) -> None:
        self.parser = parser.for_part(None)
        self._grouping = Grouping(self.parser, is_sorted, is_first=True)
        self._pieces: list[Piece] = []
        self._firsts = [0]  # how many episodes start before each piece
        self._openers: list[tuple[set[int], passes.Numbering]] = []
        self._digests: list[str] = []
        self.shard_stops: list[int] = []
        self._shard_rows = 0

    def _add(self, part: Grouping, stored: list[Stored], numbering: passes.Numbering) -> None:
        if not part.sizes:
            return
        opens, (rows, starts) = self._grouping.join(part), np.array(part.sizes).T
        starts[0] += opens
        firsts = (self._firsts[-1] + starts.cumsum()).tolist()
        for number, size in enumerate(rows, 1):
            self._shard_rows += size
            if self._shard_rows >= SHARD_ROWS[number < len(rows)]:
                self._shard_rows, self.shard_stops = 0, [*self.shard_stops, firsts[number - 1]]
        self._firsts += firsts[-len(stored) :]
        self._pieces += [Piece(chunks, opens and chunks is stored[0], numbering) for chunks in stored]
        self._openers.append((part.openers, numbering))
        self._digests += part.digests

    def _label(self, numberings: list[passes.Numbering]) -> None:
        """Put the labels in order, and the parts' numberings in step with that."""
        parser, own = self.parser, self.parser.reading.space
        if not parser.rows_read:
            raise McdistError("The log has no rows.")
        parser.spelling.settle_doubts()
        counts = parser.counting.total(parser.shape)
        if own:
            states, actions = own.states, own.actions
            final = {"state": np.arange(len(states)), "action": np.arange(len(actions))}
        else:
            parser.interners["action"].number(list(self.more_actions))
            states, final = Labels({"state": ["*"]}), {"state": np.arange(1)}
            actions, final["action"] = _actions(list(parser.interners["action"].numbers), counts.action)
            if parser.interners["state"].numbers:
                states, final["state"] = parser.interners["state"].finish("state")
        check_size(len(states), len(actions))
        self.has_states = bool(own or parser.interners["state"].numbers)
        self.column_labels = {}
        for name, column in parser.reading.further.items():
            if column.kind == "labels":
                self.column_labels[name], final[f"+{name}"] = parser.interners[f"+{name}"].finish(name)
        final = {name: np.append(numbers, -1).astype(np.int32) for name, numbers in final.items()}
        for numbering in numberings:
            numbering |= {name: final[parser.coded[name]][numbers] for name, numbers in numbering.items()}
        self._digests += [fingerprint(*numbering.values()) for numbering in numberings]
        shape = len(states), len(actions)
        self.counts = Counts.of(shape, final["state"][counts.state], final["action"][counts.action], *counts[2:])
        self.visits = np.bincount(self.counts.state, self.counts.rows, len(states))
        logged = np.bincount(self.counts.action, minlength=len(actions)) > 0
        self.space = own or Space(states, actions, np.broadcast_to(logged, shape), closed=False)

    def _finish(self) -> None:
        self._grouping.finish()
        self.parser.refuse_repeats()
        self.episodes, self.steps = self._firsts[-1], self.parser.rows_read
        openers = {int(own["state"][x]) if "state" in own else x for states, own in self._openers for x in states}
        self.start_state = openers.pop() if len(openers) == 1 else None

    def stretch(self, first: int, stop: int) -> Stretch:
        """Episodes first to stop - 1. The last of them goes on until another starts."""
        begin, end = bisect.bisect_right(self._firsts, first) - 1, bisect.bisect_right(self._firsts, stop)
        pieces = self._pieces[begin:end]
        if pieces[-1].opens and self._firsts[begin + len(pieces) - 1] == stop:
            pieces.pop()
        return Stretch(pieces, first - self._firsts[begin], stop - first)

    def digest(self) -> str:
        return fingerprint(self.space.identity(), self._digests)

    def refuse_label(self, name: str, label: str, why: str) -> McdistError:
        """An error that names the first row with this label in the column that we call so."""
        for rows in Parser(self.data, self.parser.reading).rows():
            if (found := np.asarray(pc.equal(as_text(rows.columns[name]), label).fill_null(False))).any():
                return rows.error(int(found.argmax()), name, why)
        return McdistError(f"In the log, {why}")

    def refuse_state(self, state: int, why: str) -> McdistError:
        """An error that names the first row in this state."""
        states, names = self.space.states, self.parser.reading.state_names
        for rows in Parser(self.data, self.parser.reading).rows() if self.has_states else ():
            found = states.locate(dict(zip(states.columns, map(rows.coded_labels, names), strict=True))) == state
            if found.any():
                return rows.error(int(found.argmax()), names[0], why)
        return McdistError("A policy by state needs a state column in the log. Name it with columns.state=...")
