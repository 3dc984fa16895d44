"""Runs the passes over a log on this machine's threads, and keeps what they make: in memory, and past that on disk."""

import contextlib
import functools
import math
import os
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

MEMORY = 300 << 20  # bytes, for each pass
Chunk = dict[str, np.ndarray]
Recipe = Callable[[], Generator[Any, None, Any]]  # yields chunks, the same each time, and may return a summary
Stored = Callable[[], Iterator[Chunk]]


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """Arrow's allocator keeps its pages, where NumPy's would fault each one in afresh."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * dtype.itemsize))


def _used_up(chunks: list[Chunk]) -> Iterator[Chunk]:
    yield chunks.pop()


class _Shelf:
    """What is needed only `once` is freed as it is taken."""

    def __init__(self, once: bool) -> None:
        self.take: Any = _used_up if once else iter
        self.held, self.lock = 0, threading.Lock()

    @functools.cached_property
    def file(self) -> Any:
        return tempfile.TemporaryFile(prefix="mcdist-")

    def put(self, chunk: Chunk) -> Stored:
        with self.lock:
            self.held += sum(values.nbytes for values in chunk.values())
            if self.held < MEMORY:
                return functools.partial(self.take, [chunk])
            offset = self.file.seek(0, os.SEEK_END)
            for values in chunk.values():
                self.file.write(_bytes(values))
        return _Spilled(self.file, self.lock, offset, chunk)


def _bytes(values: np.ndarray) -> memoryview:
    return values.ravel().view(np.uint8).data


class _Spilled:
    def __init__(self, file: Any, lock: Any, offset: int, chunk: Chunk) -> None:
        self.file, self.lock, self.offset = file, lock, offset
        self.layout = {name: (values.shape, values.dtype) for name, values in chunk.items()}

    def __call__(self) -> Iterator[Chunk]:
        chunk = {name: empty(*layout) for name, layout in self.layout.items()}
        with self.lock:
            self.file.seek(self.offset)
            for values in chunk.values():
                self.file.readinto(_bytes(values))
        yield chunk

    def __reduce__(self) -> Any:
        return functools.partial, (iter, list(self()))


def follow(recipe: Recipe, take: Callable[[Any], Any]) -> Any:
    """Give each of the recipe's chunks to `take`, and return its summary."""
    with contextlib.closing(recipe()) as chunks:
        while True:
            try:
                take(next(chunks))
            except StopIteration as end:
                return end.value


class Crew:
    def __init__(self, workers: int = 1) -> None:
        self.workers = workers

    def for_parts(self, parts: Sequence[Any]) -> "Crew":
        """A crew that can read these."""
        return self

    def keep(self, recipes: Sequence[Recipe], once: bool = False) -> Generator[tuple[Any, list[Stored]], None, None]:
        """In order, each recipe's summary and its chunks, which are stored one by one or else all as one."""
        return self._map(recipes, _Shelf(once).put)

    def deal(self, recipes: Sequence[Recipe], piles: int) -> list[list[Stored]]:
        """The recipes yield the number of a pile with each chunk. Returns the piles."""
        shelf, dealt = _Shelf(once=True), list[list[Stored]]([] for _ in range(piles))
        for _, chunks in self._map(recipes, lambda made: (made[0], shelf.put(made[1]))):
            for pile, stored in chunks:
                dealt[pile].append(stored)
        return dealt

    def _map(self, recipes: Sequence[Recipe], store: Callable[[Any], Any]) -> Generator[tuple[Any, Any], None, None]:
        stopped = threading.Event()

        def run(recipe: Recipe) -> tuple[Any, list[Any]]:
            def take(chunk: Any) -> None:
                if stopped.is_set():
                    raise KeyboardInterrupt
                kept.append(store(chunk))

            kept: list[Any] = []
            return follow(recipe, take), kept

        if min(self.workers, len(recipes)) == 1:
            yield from map(run, recipes)
            return
        with ThreadPoolExecutor(self.workers, "mcdist") as pool:
            try:
                yield from pool.map(run, recipes)
            finally:
                stopped.set()
