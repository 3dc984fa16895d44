"""Runs the passes over a log as Ray tasks. Whatever a lost node held is made again."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from mcdist.errors import McdistError
from mcdist.io.tables.folders import TableFile
from mcdist.problems.log.cells import NeedsRows
from mcdist.problems.log.chunks import Chunk, Stored, joined, size_of
from mcdist.problems.log.crew import Crew, Recipe, follow
from mcdist.run.ray.actors import ATTEMPTS
from mcdist.run.ray.cluster import connect

PARTS_A_TASK = 8  # at most, as a task costs about as much as reading one
KEPT_BYTES = 1 << 22  # of a part; more would cost as much to move as to read again


def _summary(recipe: Recipe) -> Any:
    """The summary, and the chunks if they are few. An error comes as a value, which Ray neither wraps nor prints."""
    import ray

    def take(chunk: Chunk) -> None:
        sizes.append(size_of(chunk))
        if sum(sizes) <= KEPT_BYTES:
            chunks.append(chunk)

    sizes, chunks = list[int](), list[Chunk]()
    try:
        summary = follow(recipe, take)
    except (McdistError, NeedsRows) as error:
        return error
    return summary, ray.put(chunks) if len(chunks) == len(sizes) else None


def _summaries(recipes: Sequence[Recipe]) -> list[Any]:
    return list(map(_summary, recipes))


def _kept(chunks: Any, recipe: Recipe) -> Iterator[Chunk]:
    import ray

    try:
        return iter(ray.get(chunks))
    except ray.exceptions.ObjectLostError:
        return recipe()


def _piles(recipe: Recipe, count: int) -> list[Any]:
    """The piles, and a last empty one to wait for."""
    piles: list[list[Chunk]] = [[] for _ in range(count + 1)]
    for pile, chunk in recipe():
        piles[pile].append(chunk)
    return [[joined(pile)] if pile else [] for pile in piles]


def _fetch(pile: list[Any]) -> Iterator[Chunk]:
    import ray

    return itertools.chain.from_iterable(ray.get(pile))


def _sees(files: list[TableFile]) -> bool:
    with contextlib.suppress(OSError):
        return all(file.location.stamp() == file.stamp for file in files)
    return False


class RayCrew(Crew):
    def __init__(self, threads: int, actors: int | None, address: str | None) -> None:
        super().__init__(threads)
        self.actors, self.address = actors, address

    def for_parts(self, parts: Sequence[Any]) -> Crew:
        """Frames, and files that not every node has, are read here and sent."""
        if len(parts) == 1 or not isinstance(parts[0], list):
            return Crew(self.workers)
        self.cluster = connect(self.address)
        is_seen = not self.cluster.nested and all(self.cluster.ask_nodes(_sees, [parts[0][0], parts[-1][-1]]))
        return self if is_seen else Crew(self.workers)

    @property
    def _at_once(self) -> int:
        return self.actors or 2 * max(self.cluster.cpus(), 1)

    def _started(self, function: Callable[..., Any], inputs: Sequence[Any], **options: Any) -> Iterator[Any]:
        """Each input's task, with a few more already running. None is cancelled, as that can crash Ray's driver."""
        ray = self.cluster.ray
        task = ray.remote(scheduling_strategy="SPREAD", max_retries=ATTEMPTS, **options)(function)
        tasks = map(task.remote, inputs)
        flying = collections.deque(itertools.islice(tasks, self._at_once))
        while flying:
            yield flying.popleft()
            flying.extend(itertools.islice(tasks, 1))

    def keep(self, recipes: Sequence[Recipe], once: bool = False) -> Generator[tuple[Any, list[Stored]], None, None]:
        size = min(len(recipes) // (8 * self._at_once) + 1, PARTS_A_TASK)
        tasks = [recipes[first : first + size] for first in range(0, len(recipes), size)]
        answers = itertools.chain.from_iterable(map(self.cluster.ray.get, self._started(_summaries, tasks, num_cpus=1)))
        for answer, recipe in zip(answers, recipes, strict=True):
            if isinstance(answer, Exception):
                raise answer
            summary, chunks = answer
            yield summary, [recipe if chunks is None else functools.partial(_kept, chunks, recipe)]

    def deal(self, recipes: Sequence[Recipe], piles: int) -> list[list[Stored]]:
        def sort_out(recipe: Recipe) -> list[Any]:
            return _piles(recipe, piles)

        dealt = []
        # These take no CPU, or a lost pile could not be made again while the actors hold them all.
        for answers in self._started(sort_out, recipes, num_cpus=0, num_returns=piles + 1):
            self.cluster.ray.get(answers.pop())
            dealt.append(answers)
        return [[functools.partial(_fetch, list(pile))] for pile in zip(*dealt, strict=True)]
