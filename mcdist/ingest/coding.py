"""Numbers a log's states, actions and other labels as they come, and counts each pair of a state and an action."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.interning import Interner, JointInterner, StateInterner
from mcdist.core.labels import Labels
from mcdist.core.space import MAX_PAIRS
from mcdist.errors import McdistError, listing
from mcdist.ingest.chunks import Numbering, Parsed
from mcdist.ingest.counts import PairCounter, PairCounts
from mcdist.ingest.options import FURTHER, ReadOptions
from mcdist.io.tables.rows import Rows
from mcdist.io.tables.wanted import named
from mcdist.policies.listed import locate_actions

MAX_LABELS = 1 << 23
ANY = "*"  # the one label of a log without states, or of actions that are not read


class SortedLabels(NamedTuple):
    labels: Labels
    places: np.ndarray  # among them, of each number that was given out while the log was read


def _already_sorted(labels: Labels) -> SortedLabels:
    return SortedLabels(labels, np.arange(len(labels)))


class LabelCoder:
    """Numbers the labels of one part of a log, or merges those of all. An env's own labels already have numbers."""

    def __init__(self, options: ReadOptions) -> None:
        self.space, self.state_columns = options.space, options.state_columns
        self.counter = PairCounter()
        self.interners: dict[str, Interner] = {}
        if not self.space:
            states = StateInterner() if self.state_columns == ["state"] else JointInterner(self.state_columns)
            self.interners = {"state": states, "action": Interner()}
        self.interner_of = named("state", "action")  # each column of labels
        for name, (headers, kind) in options.further.items():
            if kind == "labels":
                self.interners[FURTHER + name] = JointInterner(headers)
                self.interner_of[FURTHER + name] = FURTHER + name
            elif kind in ("state", "action"):
                self.interner_of[FURTHER + name] = kind

    @property
    def shape(self) -> tuple[int, int]:
        """How many states and actions there are so far."""
        if self.space:
            return self.space.shape
        return self.interners["state"].count or 1, self.interners["action"].count or 1

    @property
    def has_states(self) -> bool:
        return bool(self.space or self.interners["state"].count)

    def states(self, rows: Rows, names: list[str]) -> np.ndarray:
        """The number of each row's state, whose parts are in these columns."""
        if len(names) != len(self.state_columns):
            raise rows.error(0, names[0], f"a state has the columns {listing(self.state_columns)}. Name one for each.")
        if self.space is None:
            return self.interners["state"].encode_columns(rows, names)
        numbers = locate_states(rows, names, self.space.states)
        if (numbers < 0).any():
            rows.refuse(numbers < 0, names[0], f"unknown state. {self.space.states.describe('state')}")
        return numbers

    def actions(self, rows: Rows, name: str) -> np.ndarray:
        if self.space is None:
            return self.interners["action"].encode_columns(rows, [name])
        alone = replace(rows, columns={"action": rows.columns[name]}, headers={"action": rows.headers[name]})
        return locate_actions(alone, self.space.actions)

    def unread_actions(self, rows: Rows) -> np.ndarray:
        """One number for all the rows."""
        number = 0 if self.space else self.interners["action"].number(pa.array([ANY]))[0]
        return np.full(len(rows), number, np.int32)

    def further(self, rows: Rows, name: str, names: list[str]) -> np.ndarray:
        """The numbers of a further column of labels, whose parts are in the columns of these `names`."""
        return self.interners[FURTHER + name].encode_columns(rows, names)

    def refuse_too_many(self, origin: str) -> None:
        states, actions = self.shape
        if max(states, actions) > MAX_LABELS or states * actions > MAX_PAIRS:
            raise McdistError(
                f"{origin} has over {states:,} states and {actions:,} actions; the limits are {MAX_LABELS:,} "
                f"of each and {MAX_PAIRS:,} pairs. If no table by state is needed, set columns.state=null."
            )

    def count(self, batch: Parsed) -> None:
        chances = batch.get("behavior")
        counts = PairCounts.of(self.shape, batch.get("state"), batch["action"], None, chances, chances)
        self.counter.add(counts, self.shape)

    def counts(self) -> PairCounts:
        """The counts of all the rows so far, by the numbers that were given out."""
        return self.counter.total(self.shape)

    def merge(self, part: "LabelCoder") -> Numbering:
        """Take in a part's labels and counts. Returns our numbers for the part's."""
        numbers = {name: ours.merge(part.interners[name]) for name, ours in self.interners.items()}
        numbers = {name: ours for name, ours in numbers.items() if len(ours)}
        self.refuse_too_many("The log")
        counts = part.counts()
        if "state" in numbers:
            counts = counts._replace(state=numbers["state"][counts.state])
        if "action" in numbers:
            counts = counts._replace(action=numbers["action"][counts.action])
        self.counter.add(counts, self.shape)
        return {column: np.append(numbers[name], -1) for column, name in self.interner_of.items() if name in numbers}

    def sorted(self, more_actions: Sequence[str]) -> dict[str, SortedLabels]:
        """The labels of each interner in order, once all have come."""
        if self.space:
            found = {"state": _already_sorted(self.space.states), "action": _already_sorted(self.space.actions)}
        else:
            found = {"state": self._sorted_states(), "action": self.sorted_actions(more_actions)}
        for name, interner in self.interners.items():
            if name.startswith(FURTHER):
                found[name] = SortedLabels(*interner.finish(name.removeprefix(FURTHER)))
        return found

    def _sorted_states(self) -> SortedLabels:
        if not self.has_states:
            return _already_sorted(Labels({"state": [ANY]}))
        return SortedLabels(*self.interners["state"].finish("state"))

    def sorted_actions(self, more_actions: Sequence[str]) -> SortedLabels:
        """The log's actions and these. A policy's false and true match a log of 0 and 1, and the reverse."""
        texts = [*self.interners["action"].texts.to_pylist(), *more_actions]
        taken = {texts[number] for number in np.flatnonzero(np.bincount(self.counts().action))}
        for ours, theirs in itertools.permutations([("0", "1"), ("false", "true")]):
            if taken and taken <= set(ours):
                texts = [ours[theirs.index(text)] if text in theirs else text for text in texts]
        distinct = Interner()
        numbers = distinct.number(pa.array(texts, pa.string()))
        labels, places = distinct.finish("action")
        if pa.types.is_floating(labels.columns["action"].type):
            order = np.argsort(labels.columns["action"])
            labels = Labels(labels.take(order))
            places = np.argsort(order).astype(np.uint32)[places]
        return SortedLabels(labels, places[numbers])


def locate_states(rows: Rows, names: Sequence[str], states: Labels) -> np.ndarray:
    """The place among the `states` of each row's, whose parts are in these columns, or -1."""
    return states.locate(dict(zip(states.columns, map(rows.coded_labels, names), strict=True)))
