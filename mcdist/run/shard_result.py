"""What a worker makes of a shard, and how that travels as one Arrow batch."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import Episodes
from mcdist.estimators.tallies.base import Part
from mcdist.store.packing import Document


@dataclass
class Counts:
    """How much has been sampled."""

    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    revisits: int = 0  # in control: steps at a pair that their episode had already been to
    lowest: float = np.inf  # of the returns, if asked for
    highest: float = -np.inf

    @classmethod
    def of(cls, block: Episodes) -> "Counts":
        if (count := block.count) is not None:
            steps = count[block.episode].sum() + block.warmup * count.sum()
            return cls(int(count.sum()), int(steps), int(count[block.cut != 0].sum()))
        # Where targets play apart, each episode comes once for each, and counts once.
        episodes = len(block.cut) if block.player in (None, 0) else 0
        return cls(episodes, block.steps + block.warmup * len(block.cut), int(np.count_nonzero(block.cut)))

    def add(self, other: "Counts") -> None:
        self.episodes += other.episodes
        self.steps += other.steps
        self.truncated += other.truncated
        self.revisits += other.revisits
        self.lowest = min(self.lowest, other.lowest)
        self.highest = max(self.highest, other.highest)


@dataclass
class ShardResult:
    """What one shard returns."""

    counts: Counts
    parts: list[Part]
    notes: Document = field(default_factory=dict)  # the file saved, and states newly met
    segments: dict[int, "ShardResult"] = field(default_factory=dict)
    diagnostics: "ShardResult | None" = None

    def to_arrow(self) -> pa.RecordBatch:
        """One row, with a list of keys and a list of numbers for each tally. Nothing is copied."""
        parts = list(self.parts)
        if self.diagnostics:
            parts += self.diagnostics.parts
        of_segments = [part for segment in self.segments.values() for part in segment.parts]
        if of_segments:  # which are many and small, so they share one pair of lists
            keys = np.concatenate([part.keys for part in of_segments])
            parts.append(Part(keys, np.concatenate([part.records.ravel() for part in of_segments])))
        lists = [_as_list(array) for part in parts for array in part]
        names = [str(place) for place in range(len(lists))]
        return pa.record_batch(lists, names, metadata={"header": json.dumps(self._header())})

    def _header(self) -> Document:
        widths = [part.records.shape[1] for part in self.parts]
        segments = [
            [number, vars(segment.counts), [[len(part.keys), *part.records.shape] for part in segment.parts]]
            for number, segment in self.segments.items()
        ]
        header = {"counts": vars(self.counts), "widths": widths, "notes": self.notes, "segments": segments}
        return header | {"diagnostics": self.diagnostics and self.diagnostics._header()}

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> "ShardResult":
        return cls._read(json.loads(batch.schema.metadata[b"header"]), iter(batch.columns))

    @classmethod
    def _read(cls, header: Document, lists: Iterator[pa.Array]) -> "ShardResult":
        parts = []
        for width in header["widths"]:
            keys, numbers = _next_pair(lists)
            parts.append(Part(keys, numbers.reshape(-1, width)))
        diagnostics = header["diagnostics"] and cls._read(header["diagnostics"], lists)
        result = cls(Counts(**header["counts"]), parts, header["notes"], diagnostics=diagnostics)
        if header["segments"]:
            keys, numbers = _next_pair(lists)
            for number, counts, shapes in header["segments"]:
                result.segments[number] = segment = cls(Counts(**counts), [])
                for length, rows, width in shapes:
                    segment.parts.append(Part(keys[:length], numbers[: rows * width].reshape(rows, width)))
                    keys, numbers = keys[length:], numbers[rows * width :]
        return result


def _as_list(array: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.array([0, array.size]), array.ravel())


def _next_pair(lists: Iterator[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    """A tally's keys, and the numbers of its records."""
    return _from_list(next(lists), np.int64), _from_list(next(lists), float)


def _from_list(column: pa.Array, dtype: type) -> np.ndarray:
    """The learner merges in place. From a thread that needs no copy, and from Ray it does."""
    values = column.values
    return np.require(np.frombuffer(values.buffers()[1], dtype, len(values)), requirements=["W", "A"])
