"""Saved episodes, read back by the workers, a file at a time."""

import bisect
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.labels import Labels
from mcdist.core.masks import two_masks
from mcdist.core.observations import from_arrow
from mcdist.core.space import Space
from mcdist.io.locations import Location
from mcdist.io.tables.rows import is_numeric
from mcdist.store.manifest import Manifest
from mcdist.store.shards import OUTPUT_MARK, RESERVED, Entry, read_batches
from mcdist.store.stored import StoredEpisodes, StoredRows

MOST_DIRECT = 1 << 24  # places in a table from integer labels to their numbers


class FileStretch(NamedTuple):
    """Some episodes of one file."""

    entry: Entry
    skipped: int
    episodes: int


class SavedBatch(NamedTuple):
    """Whole episodes, as they were saved."""

    rows: pa.RecordBatch
    lengths: np.ndarray
    cut: np.ndarray


def saved_schema(folder: Location, manifest: Manifest) -> pa.Schema:
    return next(read_batches(folder, manifest["shards"][0], [])).schema


def check_masks(folder: Location, manifest: Manifest) -> None:
    """For control: refuse episodes in which a state came with two masks."""
    names = set(saved_schema(folder, manifest).names)
    wanted = {"state", "action_mask"}
    if not wanted <= names:
        return
    first_masks: dict[str, np.ndarray] = {}
    for entry in manifest["shards"]:
        for rows in read_batches(folder, entry, without=list(names - wanted)):
            states, masks = rows["state"].dictionary_encode(), from_arrow(rows["action_mask"])
            _, distinct = np.unique(np.column_stack([states.indices, masks]), axis=0, return_index=True)
            for state, mask in zip(states.take(distinct).to_pylist(), masks[distinct], strict=True):
                if not np.array_equal(first_masks.setdefault(state, mask), mask):
                    raise two_masks(state, first_masks[state], mask)


def output_columns(schema: pa.Schema) -> dict[str, str]:
    """The column of each output that these files have. Any further column of numbers serves as one."""
    numbers = [field.name for field in schema if is_numeric(field.type) or field.type == pa.bool_()]
    plain = {name: name for name in numbers if name not in RESERVED}
    return plain | {name.removeprefix(OUTPUT_MARK): name for name in plain if name.startswith(OUTPUT_MARK)}


class SavedFiles(StoredEpisodes):
    """The files of a folder. A kind needs `space` and `read`."""

    def __init__(self, folder: Location, manifest: Manifest, outputs: Mapping[str, str]) -> None:
        """`outputs` has the column of each output to read."""
        self.outputs = outputs
        self.folder, self.entries = folder, manifest["shards"]
        self.episodes, self.steps = manifest["episodes"], manifest["rows"]
        self.shard_starts: list[int] = [entry["first"] for entry in self.entries]

    def stretch(self, first: int, stop: int) -> FileStretch:
        entry = self.entries[bisect.bisect_right(self.shard_starts, first) - 1]
        return FileStretch(entry, first - entry["first"], stop - first)

    def identity(self) -> list[str]:
        return [entry["xxh3_128"] for entry in self.entries]

    def outputs_in(self, rows: pa.RecordBatch) -> dict[str, np.ndarray]:
        floats = {name: rows[column].cast(pa.float64(), safe=False) for name, column in self.outputs.items()}
        return {name: values.to_numpy(zero_copy_only=False, writable=True) for name, values in floats.items()}

    def whole_episodes(self, stretch: FileStretch, unread: list[str]) -> Iterator[SavedBatch]:
        entry, skipped, wanted = stretch
        for rows in read_batches(self.folder, entry, unread):
            is_cut = np.asarray(rows["truncated"])
            ends = 1 + np.flatnonzero(np.asarray(rows["terminated"]) | is_cut)
            if skipped >= len(ends):
                skipped -= len(ends)
                continue
            begin = ends[skipped - 1] if skipped else 0
            ends = ends[skipped : skipped + wanted]
            yield SavedBatch(rows[begin : ends[-1]], np.diff(ends, prepend=begin), is_cut[ends - 1])
            skipped = 0
            wanted -= len(ends)
            if not wanted:
                return


class LabelledFiles(SavedFiles):
    """Episodes whose states and actions are those of a known space."""

    def __init__(
        self, folder: Location, manifest: Manifest, outputs: Mapping[str, str], space: Space, reads_behavior: bool
    ) -> None:
        super().__init__(folder, manifest, outputs)
        self.space, self.reads_behavior = space, reads_behavior
        self.state_of, self.action_of = _Decoder(space.states), _Decoder(space.actions)

    def read(self, stretch: FileStretch) -> Iterator[StoredRows]:
        unread = ["episode", "step", "run", "target_prob"]
        if not self.reads_behavior:
            unread.append("behavior_prob")
        for rows, lengths, cut in self.whole_episodes(stretch, unread):
            pair = self.state_of(rows) * np.uint32(len(self.space.actions)) + self.action_of(rows)
            chances = {"behavior": rows["behavior_prob"].to_numpy().astype(float)} if self.reads_behavior else {}
            reward = rows["reward"].to_numpy().astype(float)
            yield StoredRows(lengths, cut, pair, reward, chances, outputs=self.outputs_in(rows))


class _Decoder:
    """From our own label columns to numbers, without going through text where they are integers."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.spans: dict[str, range] = {}
        if all(pa.types.is_integer(c.type) or pa.types.is_boolean(c.type) for c in labels.columns.values()):
            values = {name: np.asarray(column) for name, column in labels.columns.items()}
            spans = {name: range(int(own.min()), int(own.max()) + 1) for name, own in values.items()}
            size = math.prod(map(len, spans.values()))
            if size <= MOST_DIRECT:
                self.spans = spans
                self.numbers = np.zeros(size, np.uint32)
                self.numbers[self._places(labels.columns)] = np.arange(len(labels))

    def _places(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        place = np.zeros((), np.int64)
        for name, span in self.spans.items():
            place = place * len(span) + (np.asarray(columns[name]).astype(np.int64) - span.start)
        return place

    def __call__(self, rows: pa.RecordBatch) -> np.ndarray:
        if self.spans:
            return self.numbers.take(self._places(rows))
        only, *others = (rows[name] for name in self.labels.columns)
        if not others and pa.types.is_dictionary(only.type) and only.dictionary.equals(self.labels.keys):
            return np.asarray(only.indices).astype(np.uint32)
        return self.labels.locate(rows).astype(np.uint32)
