"""Some rows of a log, as arrays by name, and where they wait between passes: in memory, and past that on disk."""

import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BufferedRandom
from typing import Any

import numpy as np

from mcdist.core.episodes import look_up
from mcdist.io.tables.memory import empty
from mcdist.kernels.jit import kernel

MEMORY = 300 << 20  # bytes, for each pass
FILE_SHIFT = 40  # a row's `place` is its file's number, then its own
Chunk = dict[str, np.ndarray]
Parsed = dict[str, Any]  # a chunk that may still have its ids as an Arrow array, and its places as a range
ChunkReader = Callable[[], Iterator[Chunk]]
Numbering = dict[str, np.ndarray]  # by column: the log's number for each of a part's own, and a last -1 for -1


def renumbered(chunk: Chunk, numbering: Numbering) -> Chunk:
    return chunk | {name: look_up(numbers, chunk[name]) for name, numbers in numbering.items() if name in chunk}


def size_of(chunk: Chunk) -> int:
    return sum(values.nbytes for values in chunk.values())


def _room_for(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shape = sum(map(len, arrays)), *arrays[0].shape[1:]
    return empty(shape, np.result_type(*{array.dtype for array in arrays}))


def copied(*arrays: np.ndarray) -> np.ndarray:
    """The arrays one after another, in memory of their own."""
    return np.concatenate(arrays, out=_room_for(arrays))


def split_like(whole: np.ndarray, arrays: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """The whole in slices, each as long as one of the arrays."""
    first = 0
    for array in arrays:
        yield whole[first : first + len(array)]
        first += len(array)


def column(chunks: list[Chunk], name: str) -> np.ndarray:
    return chunks[0][name] if len(chunks) == 1 else copied(*(chunk[name] for chunk in chunks))


def shifted(name: str, chunk: Chunk, previous: Chunk | None) -> np.ndarray:
    """The column's value in the row before each. For the log's first row, which opens an episode, it is its own."""
    values = chunk[name]
    return np.concatenate([previous[name][-1:] if previous else values[:1], values[:-1]])


def joined(chunks: list[Chunk]) -> Chunk:
    return {name: column(chunks, name) for name in chunks[0]}


def gathered(chunks: Iterable[Chunk], rows: int) -> Iterator[list[Chunk]]:
    """The chunks in runs, of which each but the last has at least so many rows."""
    run, held = [], 0
    for chunk in chunks:
        run.append(chunk)
        held += len(chunk["reward"])
        if held >= rows:
            yield run
            run, held = [], 0
    if run:
        yield run


@kernel
def _scatter(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        out[places[i]] = values[i]


@kernel
def _scatter_rows(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        for entry in range(values.shape[1]):
            out[places[i], entry] = values[i, entry]


def placed(chunks: list[Chunk], places: np.ndarray) -> Chunk:
    """The rows of all the chunks, each moved to its place."""
    own_places = list(split_like(places, [chunk["reward"] for chunk in chunks]))
    rows = {}
    for name in chunks[0]:
        arrays = [chunk[name] for chunk in chunks]
        rows[name] = out = _room_for(arrays)
        scatter = _scatter if out.ndim == 1 else _scatter_rows
        for values, own in zip(arrays, own_places, strict=True):
            scatter(values, own, out)
    return rows


def _used_up(chunks: list[Chunk]) -> Iterator[Chunk]:
    yield chunks.pop()


class ChunkStore:
    """Keeps chunks in memory up to a limit, and the rest on disk. Threads may share it."""

    def __init__(self, read_once: bool = False) -> None:
        """A chunk that is `read_once` is freed as it is taken."""
        self.take: Callable[[list[Chunk]], Iterator[Chunk]] = _used_up if read_once else iter
        self.held = 0  # bytes
        self.lock = threading.Lock()
        self.own = threading.local()

    def put(self, chunk: Chunk) -> ChunkReader:
        with self.lock:
            self.held += size_of(chunk)
            if self.held < MEMORY:
                return functools.partial(self.take, [chunk])
        if not hasattr(self.own, "file"):  # one for each thread, so that they need not queue
            self.own.file = tempfile.TemporaryFile(prefix="mcdist-")
            self.own.lock = threading.Lock()
        return _Spilled(self.own.file, self.own.lock, chunk)


def _bytes(values: np.ndarray) -> memoryview:
    return values.ravel().view(np.uint8).data


class _Spilled:
    def __init__(self, file: BufferedRandom, lock: threading.Lock, chunk: Chunk) -> None:
        self.file, self.lock = file, lock
        self.offset = file.seek(0, os.SEEK_END)
        self.layout = {name: (values.shape, values.dtype) for name, values in chunk.items()}
        file.writelines(map(_bytes, chunk.values()))

    def __call__(self) -> Iterator[Chunk]:
        chunk = {name: empty(*layout) for name, layout in self.layout.items()}
        with self.lock:
            self.file.seek(self.offset)
            for values in chunk.values():
                self.file.readinto(_bytes(values))
        yield chunk

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial, (iter, list(self()))
