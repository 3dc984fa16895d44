"""Saved episodes, read back by the workers, one file to a shard."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.core.coverage import TableCoverage
from mcdist.core.episodes import Episodes, in_order
from mcdist.core.labels import Labels
from mcdist.io.locations import Location
from mcdist.kernels.lanes import Scratch
from mcdist.problems.pairs import PairOutcomes, PairPolicies, off_policy
from mcdist.problems.source import Needs, Shard, only_state
from mcdist.problems.tabular import TabularSource
from mcdist.store.manifest import Origin
from mcdist.store.shards import Entry, read_batches


class _Decoder:
    """From our own label columns to numbers, without going through text where they are integers."""

    def __init__(self, labels: Labels) -> None:
        self.labels, self.spans = labels, {}
        if all(pa.types.is_integer(c.type) or pa.types.is_boolean(c.type) for c in labels.columns.values()):
            values = {name: np.asarray(column) for name, column in labels.columns.items()}
            spans = {name: range(int(own.min()), int(own.max()) + 1) for name, own in values.items()}
            if (size := math.prod(map(len, spans.values()))) <= 1 << 24:
                self.spans, self.numbers = spans, np.zeros(size, np.uint32)
                self.numbers[self._places(labels.columns)] = np.arange(len(labels))

    def _places(self, columns: Any) -> np.ndarray:
        place: Any = 0
        for name, span in self.spans.items():
            place = place * len(span) + (np.asarray(columns[name]).astype(np.int64) - span.start)
        return np.asarray(place)

    def __call__(self, batch: Any) -> np.ndarray:
        if self.spans:
            return self.numbers.take(self._places(batch))
        only, *others = (batch[name] for name in self.labels.columns)
        if not others and pa.types.is_dictionary(only.type) and only.dictionary.equals(self.labels.keys):
            return np.asarray(only.indices).astype(np.uint32)
        return self.labels.locate(batch).astype(np.uint32)


def whole_episodes(
    folder: Location, entry: Entry, shard: Shard, unread: list[str]
) -> Iterator[tuple[int, pa.RecordBatch, np.ndarray, np.ndarray]]:
    """For each batch of the shard: its first episode, its rows, and each episode's length and whether it was cut."""
    first = shard.first
    for batch in read_batches(folder, entry, unread):
        stopped = np.asarray(batch["truncated"])
        lasts = np.flatnonzero(np.asarray(batch["terminated"]) | stopped)[: shard.stop - first]
        yield first, batch.slice(0, lasts[-1] + 1), np.diff(lasts, prepend=-1), stopped[lasts]
        if (first := first + len(lasts)) == shard.stop:
            return


class SavedSource(TabularSource):
    def __init__(
        self, folder: Location, manifest: dict[str, Any], origin: Origin, targets: Sequence[Any], needs: Needs
    ) -> None:
        assert origin.space is not None and origin.behavior is not None
        self.folder, self.space, self.behavior, self.exploring = folder, origin.space, origin.behavior, origin.exploring
        self.entries: dict[int, Entry] = {entry["first"]: entry for entry in manifest["shards"]}
        self.shard_starts, self.length = list(self.entries), manifest["rows"] / manifest["episodes"]
        self.targets = list(targets)
        differing = self.targets if origin.exploring else off_policy(targets, origin.behavior)
        self.on_policy = tuple(target is None for target in differing)
        self.policies = PairPolicies(origin.behavior, differing)
        unchecked = [] if origin.process else differing  # a table has already shown what the targets reach
        self.coverage = TableCoverage.of(self.space, origin.behavior, unchecked, needs.cover_everywhere, self.exploring)
        self.unread = ["episode", "step", "run", "target_prob"]
        if not origin.exploring:
            self.unread.append("behavior_prob")
        if origin.process:
            self.recurs, self.start_state = origin.process.model.recurs, only_state(origin.process.starts)
        self.state_of, self.action_of = _Decoder(self.space.states), _Decoder(self.space.actions)

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        for first, batch, lengths, cut in whole_episodes(self.folder, self.entries[shard.first], shard, self.unread):
            pair = self.state_of(batch) * np.uint32(len(self.space.actions)) + self.action_of(batch)
            behavior = batch["behavior_prob"].to_numpy().astype(float) if self.exploring else None
            outcomes = PairOutcomes(pair, batch["reward"].to_numpy().astype(float), self.policies, behavior)
            block = in_order(first, lengths, cut, outcomes, scratch)
            self.coverage.check(block)
            yield block

    def identity(self) -> list[Any]:
        return [[entry["xxh3_128"] for entry in self.entries.values()], self.targets]
