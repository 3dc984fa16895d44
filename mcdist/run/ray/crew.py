"""Runs the passes over a log as Ray tasks. Ray makes again whatever a lost node held."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from mcdist.errors import McdistError
from mcdist.io.tables.folders import TableFile
from mcdist.problems.log.crew import Chunk, Crew, Recipe, Stored, follow
from mcdist.problems.log.parse import NeedsRows
from mcdist.run.ray.actors import ATTEMPTS
from mcdist.run.ray.cluster import connect


def _summary(recipe: Recipe) -> Any:
    """An error comes back as a value, so that Ray neither wraps nor prints it."""
    try:
        return follow(recipe, lambda chunk: None)
    except (McdistError, NeedsRows) as error:
        return error


def _piles(recipe: Recipe, count: int) -> list[Any]:
    """The piles, and a last empty one to wait for."""
    piles: list[list[Chunk]] = [[] for _ in range(count + 1)]
    for pile, chunk in recipe():
        piles[pile].append(chunk)
    return piles


def _fetch(pile: Any) -> Iterator[Chunk]:
    import ray

    return iter(ray.get(pile))


def _sees(files: list[TableFile]) -> bool:
    with contextlib.suppress(OSError):
        return all(file.location.stamp() == file.stamp for file in files)
    return False


class RayCrew(Crew):
    """It keeps nothing that can be read again, as reading a part costs less than moving its rows."""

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

    def _started(self, function: Callable[..., Any], recipes: Sequence[Recipe], **options: Any) -> Iterator[Any]:
        """Each recipe's task, with a few more already running. None is cancelled, as that can crash Ray's driver."""
        ray = self.cluster.ray
        task = ray.remote(scheduling_strategy="SPREAD", max_retries=ATTEMPTS, **options)(function)
        tasks = map(task.remote, recipes)
        flying = collections.deque(itertools.islice(tasks, self.actors or 2 * max(self.cluster.cpus(), 1)))
        while flying:
            yield flying.popleft()
            flying.extend(itertools.islice(tasks, 1))

    def keep(self, recipes: Sequence[Recipe], once: bool = False) -> Generator[tuple[Any, list[Stored]], None, None]:
        for answer, recipe in zip(self._started(_summary, recipes, num_cpus=1), recipes, strict=True):
            if isinstance(summary := self.cluster.ray.get(answer), Exception):
                raise summary
            yield summary, [recipe]

    def deal(self, recipes: Sequence[Recipe], piles: int) -> list[list[Stored]]:
        def sort_out(recipe: Recipe) -> list[Any]:
            return _piles(recipe, piles)

        dealt = []
        # These take no CPU, or a lost pile could not be made again while the actors hold them all.
        for answers in self._started(sort_out, recipes, num_cpus=0, num_returns=piles + 1):
            self.cluster.ray.get(answers.pop())
            dealt.append([functools.partial(_fetch, answer) for answer in answers])
        return [list(pile) for pile in zip(*dealt, strict=True)]
