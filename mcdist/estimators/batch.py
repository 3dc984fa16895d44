"""Tallies as they travel, in one Arrow record batch, and as the learner adds them up."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mcdist.estimators import by_step, moments, paired, sequential
from mcdist.estimators.estimators import Slot
from mcdist.estimators.moments import WIDTH, new_records

Rows = tuple[np.ndarray, np.ndarray]  # keys, and their records
MERGE = {
    "moments": moments.merge_rows,
    "by_step": moments.merge_rows,
    "sequential": sequential.merge_rows,
    "paired": paired.merge_rows,
}


@dataclass
class Counts:
    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    revisits: int = 0  # steps at a cell that their episode had already been to, where that is looked at
    lowest: float = np.inf  # of the returns, if asked for
    highest: float = -np.inf

    def add(self, other: "Counts") -> None:
        self.episodes += other.episodes
        self.steps += other.steps
        self.truncated += other.truncated
        self.revisits += other.revisits
        self.lowest, self.highest = min(self.lowest, other.lowest), max(self.highest, other.highest)


@dataclass
class Tally:
    """What one shard returns: for each slot, only the keys that it touched."""

    counts: Counts
    rows: list[Rows]
    notes: dict[str, Any] = field(default_factory=dict)  # the file saved, and states newly met

    def to_arrow(self) -> pa.RecordBatch:
        """Empties this tally as it goes, so that a large one is not held twice."""
        header: dict[str, Any] = {
            "counts": vars(self.counts),
            "sizes": [len(keys) for keys, _ in self.rows],
            "notes": self.notes,
        }
        keys = np.concatenate([keys for keys, _ in self.rows])
        records = np.empty((len(keys), WIDTH))
        for _, part in _split(keys, records, header["sizes"]):
            part[:] = self.rows.pop(0)[1]
        columns = {"key": keys, "record": pa.FixedSizeListArray.from_arrays(records.ravel(), WIDTH)}
        return pa.record_batch(columns, metadata={"tally": json.dumps(header)})

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> "Tally":
        header = json.loads(batch.schema.metadata[b"tally"])
        # The learner merges in place. From a thread that needs no copy, and from Ray it does.
        keys = np.require(np.frombuffer(batch.column(0).buffers()[1], np.int64, len(batch)), requirements="W")
        records = np.frombuffer(batch.column(1).values.buffers()[1], float, len(batch) * WIDTH).reshape(-1, WIDTH)
        records = np.require(records, requirements="W")
        return cls(Counts(**header["counts"]), list(_split(keys, records, header["sizes"])), header["notes"])


def _split(keys: np.ndarray, records: np.ndarray, sizes: list[int]) -> Iterator[Rows]:
    begin = 0
    for size in sizes:
        yield keys[begin : begin + size], records[begin : begin + size]
        begin += size


def grown(records: np.ndarray, size: int) -> np.ndarray:
    if size <= len(records):
        return records
    larger = new_records(max(size, len(records) * 3 // 2))
    larger[: len(records)] = records
    return larger


class Totals:
    """The merge of tallies, in the order given. A start slot has one record, whatever its segments."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.counts = Counts()
        self.records = {slot: new_records(1) for slot in slots}

    def merge(self, slot: Slot, keys: np.ndarray, records: np.ndarray) -> None:
        if slot.scope == "start" and slot.kind == "moments":
            keys = np.zeros(len(keys), np.int64)
        elif len(keys):
            self.records[slot] = grown(self.records[slot], int(keys.max()) + 1)
        MERGE[slot.kind](self.records[slot], keys, records)

    def add(self, tally: Tally) -> None:
        self.counts.add(tally.counts)
        for slot, rows in zip(list(self.records), tally.rows, strict=True):
            self.merge(slot, *rows)

    def summary(self, slot: Slot, gamma: float) -> np.ndarray:
        """A slot's records, as they are read."""
        return by_step.summary(self.records[slot], gamma) if slot.kind == "by_step" else self.records[slot]

    def state(self) -> dict[str, Any]:
        return {"counts": vars(self.counts), "records": list(self.records.values())}

    def restore(self, state: dict[str, Any]) -> None:
        self.counts = Counts(**state["counts"])
        self.records = dict(zip(self.records, state["records"], strict=True))
