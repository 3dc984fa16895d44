"""Some rows of a log, as arrays by name, and where they wait between passes: in memory, and past that on disk."""

import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.io.tables.memory import empty
from mcdist.kernels.jit import kernel

MEMORY = 300 << 20  # bytes, for each pass
FILE_SHIFT = 40  # a row's `place` is its file's number, then its own
Chunk = dict[str, np.ndarray]
Stored = Callable[[], Iterator[Chunk]]


def size_of(chunk: Chunk) -> int:
    return sum(values.nbytes for values in chunk.values())


def _room_for(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shape = sum(map(len, arrays)), *arrays[0].shape[1:]
    return empty(shape, np.result_type(*{array.dtype for array in arrays}))


def copied(*arrays: np.ndarray) -> np.ndarray:
    """One after another."""
    return np.concatenate(arrays, out=_room_for(arrays))


def column(chunks: list[Chunk], name: str) -> np.ndarray:
    return chunks[0][name] if len(chunks) == 1 else copied(*(chunk[name] for chunk in chunks))


def shifted(name: str, chunk: Chunk, previous: Chunk | None) -> np.ndarray:
    """The column's value in the row before each. For the log's first row, which opens an episode, it is its own."""
    values = chunk[name]
    return np.concatenate([previous[name][-1:] if previous else values[:1], values[:-1]])


def joined(chunks: list[Chunk]) -> Chunk:
    return {name: column(chunks, name) for name in chunks[0]}


def gathered(chunks: Iterable[Chunk], rows: int) -> Iterator[list[Chunk]]:
    """In runs, of which each but the last has at least so many rows."""
    run, held = [], 0
    for chunk in chunks:
        run.append(chunk)
        if (held := held + len(chunk["reward"])) >= rows:
            yield run
            run, held = [], 0
    if run:
        yield run


@kernel
def _scatter(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for column in range(values.shape[1]):
        for i in range(len(values)):
            out[places[i], column] = values[i, column]


def placed(chunks: list[Chunk], places: np.ndarray) -> Chunk:
    """The rows of all the chunks, each moved to its place."""
    rows = {}
    for name in chunks[0]:
        arrays, first = [chunk[name] for chunk in chunks], 0
        rows[name] = _room_for(arrays)
        for values in arrays:
            _scatter(values.reshape(len(values), -1), places[first:], rows[name].reshape(len(places), -1))
            first += len(values)
    return rows


def _used_up(chunks: list[Chunk]) -> Iterator[Chunk]:
    yield chunks.pop()


class Shelf:
    """What is needed only `once` is freed as it is taken."""

    def __init__(self, once: bool) -> None:
        self.take: Any = _used_up if once else iter
        self.held, self.lock, self.own = 0, threading.Lock(), threading.local()

    def put(self, chunk: Chunk) -> Stored:
        with self.lock:
            self.held += size_of(chunk)
            if self.held < MEMORY:
                return functools.partial(self.take, [chunk])
        if not hasattr(self.own, "file"):  # one for each thread, so that they need not queue
            self.own.file, self.own.lock = tempfile.TemporaryFile(prefix="mcdist-"), threading.Lock()
        return _Spilled(self.own.file, self.own.lock, chunk)


def _bytes(values: np.ndarray) -> memoryview:
    return values.ravel().view(np.uint8).data


class _Spilled:
    def __init__(self, file: Any, lock: Any, chunk: Chunk) -> None:
        self.file, self.lock, self.offset = file, lock, file.seek(0, os.SEEK_END)
        self.layout = {name: (values.shape, values.dtype) for name, values in chunk.items()}
        file.writelines(map(_bytes, chunk.values()))

    def __call__(self) -> Iterator[Chunk]:
        chunk = {name: empty(*layout) for name, layout in self.layout.items()}
        with self.lock:
            self.file.seek(self.offset)
            for values in chunk.values():
                self.file.readinto(_bytes(values))
        yield chunk

    def __reduce__(self) -> Any:
        return functools.partial, (iter, list(self()))
