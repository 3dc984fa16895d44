"""Runs the passes over a log on this machine's threads."""

import contextlib
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mcdist.problems.log.chunks import Shelf, Stored

Recipe = Callable[[], Generator[Any, None, Any]]  # yields chunks, the same each time, and may return a summary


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
        return self._map(recipes, Shelf(once).put)

    def deal(self, recipes: Sequence[Recipe], piles: int) -> list[list[Stored]]:
        """The recipes yield the number of a pile with each chunk. Returns the piles."""
        shelf, dealt = Shelf(once=True), list[list[Stored]]([] for _ in range(piles))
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
