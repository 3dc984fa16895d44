"""Episode files: one for each shard, written by the worker that made it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from mcdist.core.episodes import Episodes, Outcomes, look_up, sort_by_episode
from mcdist.core.labels import Labels
from mcdist.core.observations import to_arrow
from mcdist.errors import McdistError
from mcdist.io.locations import Location
from mcdist.kernels.jit import kernel
from mcdist.kernels.scratch import Scratch
from mcdist.store.packing import Document
from mcdist.store.receipts import leave_receipt

PREFIX = "episodes-"
USUAL = ("episode", "step", "state", "action", "reward", "behavior_prob", "target_prob", "terminated", "truncated")
RESERVED = (*USUAL, "run", "observation", "behavior_support", "action_mask")
OUTPUT_MARK = "output_"  # is put before an output whose name another column has
Lookup = Callable[[np.ndarray], pa.Array | np.ndarray]  # from outcomes to a column's values
Entry = Document  # a file's line in the manifest


def output_column(name: str, states: Labels | None) -> str:
    """The name that an output is saved under."""
    is_taken = name in RESERVED or (states is not None and name in states.columns)
    return OUTPUT_MARK + name if is_taken else name


class _Checksummed:
    """A stream that sums what passes through it."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.digest = xxhash.xxh3_128()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.digest.update(data)
        self.size += self.stream.write(data)


@kernel
def _lay_out(
    first: int,
    ends: np.ndarray,
    cut: np.ndarray,
    episode: np.ndarray,
    step: np.ndarray,
    ended: np.ndarray,
    stopped: np.ndarray,
) -> None:
    """Fill the columns that say where each row stands, given zeros in all four."""
    for e in range(len(cut)):
        last = ends[e] - 1
        ended[last], stopped[last] = not cut[e], cut[e]
    number, count = first, 0
    for i in range(len(episode)):
        episode[i], step[i], closes = number, count, ended[i] | stopped[i]
        number, count = number + closes, (count + 1) * (1 - closes)


def _narrowest(low: int, high: int) -> np.dtype:
    return np.min_scalar_type(min(int(low), -1 - int(high)))  # a negative number asks for a signed type


def _label_column(labels: pa.Array, index: np.ndarray) -> Lookup:
    """A function from outcomes to this column, in a narrow type. `index` is each outcome's label."""
    if pa.types.is_integer(labels.type) or pa.types.is_boolean(labels.type):
        values = np.asarray(labels)
        if values.dtype != bool:
            values = values.astype(_narrowest(values.min(), values.max()))
        by_outcome = values[index]
        return lambda outcomes: _array(look_up(by_outcome, outcomes))
    codes = index.astype(_narrowest(0, len(labels)))
    return lambda outcomes: pa.DictionaryArray.from_arrays(look_up(codes, outcomes), labels, safe=False)


def _array(values: np.ndarray) -> pa.Array:
    if values.dtype != bool:
        return pa.array(values)
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, pa.py_buffer(np.packbits(values, bitorder="little"))])


@dataclass(frozen=True)
class Columns:
    """What decides the types of a run's columns."""

    actions: Labels
    episodes: int  # in all, at most
    longest: int  # a bound on an episode's steps
    run_length: int | None  # for a study, whose rows say which run an episode is of
    fixed_states: bool  # whether every block has the same state labels
    fixed_outcomes: bool  # whether every block has the same rewards and probabilities


class Encoder:
    """Turns a block into a record batch, of whole episodes in order."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._outcomes: Outcomes | None = None

    def encode(self, block: Episodes, states: Labels | None, scratch: Scratch) -> pa.RecordBatch:
        """The batch holds only as long as `scratch` is left alone."""
        columns, size = self.columns, len(block.episode)
        if block.outcomes is not self._outcomes:
            self._outcomes = block.outcomes
            self._lookups = self._make_lookups(block.outcomes, states)
        order = scratch("save order", size, np.uint32)
        ends = scratch("save ends", len(block.cut) + 1, np.uint32)
        sort_by_episode(block.episode, order, ends)
        outcomes = look_up(block.outcome, order)
        episode = scratch("save episode", size, np.int32 if columns.episodes < 1 << 31 else np.int64)
        step = scratch("save step", size, np.int16 if columns.longest < 1 << 15 else np.int32)
        ended, stopped = np.zeros((2, size), bool)
        _lay_out(block.first, ends, block.cut, episode, step, ended, stopped)
        arrays = {"episode": episode, "step": step, **{name: of(outcomes) for name, of in self._lookups.items()}}
        arrays |= {"terminated": _array(ended), "truncated": _array(stopped)}
        if columns.run_length:
            arrays["run"] = episode // columns.run_length
        return pa.record_batch(arrays)

    def _make_lookups(self, outcomes: Outcomes, states: Labels | None) -> dict[str, Lookup]:
        """For each column, a function from outcomes to its values."""
        lookups: dict[str, Lookup] = {}
        for name, labels in states.columns.items() if states else ():
            fixed = self.columns.fixed_states
            lookups[name] = _label_column(labels, outcomes.state) if fixed else labels.take(outcomes.state).take
        lookups |= {name: part.take for name, part in outcomes.state_parts.items()}
        action = outcomes.pair % np.uint32(outcomes.actions)
        lookups["action"] = _label_column(self.columns.actions.columns["action"], action)
        numbers = {"reward": outcomes.reward, "behavior_prob": outcomes.behavior(), "target_prob": outcomes.target(0)}
        for name, values in numbers.items():
            if values is not None:
                lookups[name] = functools.partial(look_up, _narrowed(values) if self.columns.fixed_outcomes else values)
        for name, values in outcomes.outputs.items():
            column = OUTPUT_MARK + name if name in outcomes.state_parts else output_column(name, states)
            lookups[column] = pa.array(values, from_pandas=True).take  # NaN becomes null
        for name, batch in outcomes.saved_columns.items():
            if batch is None:
                lookups.pop(name, None)
            else:
                lookups[name] = (batch if isinstance(batch, pa.Array) else to_arrow(batch)).take
        return lookups


def _narrowed(values: np.ndarray) -> np.ndarray:
    """The values as single bytes, if they fit. Compressing eight bytes costs five times as much as one."""
    small = values.clip(-127, 127).astype(np.int8)
    return small if np.array_equal(values, small) else values


@dataclass(frozen=True)
class Saver:
    folder: Location
    format: str
    columns: Columns

    @contextlib.contextmanager
    def writing(self, first: int, count: int, scratch: Scratch) -> Iterator["ShardWriter"]:
        name = f"{PREFIX}{first:015d}.{self.format}"
        with (self.folder / name).publish() as stream:
            writer = ShardWriter(self, _Checksummed(stream), scratch)
            try:
                yield writer
            finally:
                if writer.file is not None:
                    writer.file.close()
            leave_receipt(self.folder, writer.sink.digest.hexdigest())
        writer.entry = {
            "file": name, "first": first, "episodes": count, "rows": writer.rows,
            "bytes": writer.sink.size, "xxh3_128": writer.sink.digest.hexdigest(),
        }  # fmt: skip


class ShardWriter:
    """Writes one shard's file. Each block becomes one record batch or row group."""

    def __init__(self, saver: Saver, sink: _Checksummed, scratch: Scratch) -> None:
        self.saver, self.sink, self.scratch = saver, sink, scratch
        self.rows = 0
        self.encoder = Encoder(saver.columns)
        self.file: pa.ipc.RecordBatchFileWriter | None = None
        self.entry: Entry = {}

    def add(self, block: Episodes, states: Labels | None) -> None:
        batch = self.encoder.encode(block, states, self.scratch)
        self.file = self.file or self._open(batch.schema)
        self.file.write_batch(batch)
        self.rows += len(batch)

    def _open(self, schema: pa.Schema) -> pa.ipc.RecordBatchFileWriter:
        sink = pa.PythonFile(self.sink, "w")
        if self.saver.format == "arrow":
            return pa.ipc.new_file(sink, schema, options=pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False))
        import pyarrow.parquet as pq

        return pq.ParquetWriter(
            sink,
            schema,
            compression="zstd",
            use_dictionary=[name for name in schema.names if name != "episode"],
            column_encoding={"episode": "DELTA_BINARY_PACKED"},
            write_statistics=["episode"],
            write_page_checksum=True,
        )


def verified(folder: Location, entry: Entry) -> bytes:
    """A file's bytes, if they are the ones that were written."""
    file = folder / entry["file"]
    way_out = "Restore it, or save the episodes again."
    if not file.is_file():
        raise McdistError(f"{file} is missing, and the manifest lists it. {way_out}")
    data = file.read()
    if xxhash.xxh3_128_hexdigest(data) != entry["xxh3_128"]:
        raise McdistError(f"{file} is damaged: its checksum is not the manifest's. {way_out}")
    return data


def read_batches(folder: Location, entry: Entry, without: list[str]) -> Iterator[pa.RecordBatch]:
    source = pa.BufferReader(verified(folder, entry))
    if entry["file"].endswith(".arrow"):
        places = [i for i, name in enumerate(pa.ipc.open_file(source).schema.names) if name not in without]
        reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=places))
        return map(reader.get_batch, range(reader.num_record_batches))
    import pyarrow.parquet as pq

    file = pq.ParquetFile(source)
    names = [name for name in file.schema_arrow.names if name not in without]
    groups = (file.read_row_group(i, names, use_threads=False) for i in range(file.num_row_groups))
    return (group.combine_chunks().to_batches()[0] for group in groups)
