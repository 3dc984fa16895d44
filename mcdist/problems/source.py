"""What the engine needs of a source of episodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.columns import Column
from mcdist.core.episodes import MAX_BLOCK_STEPS, Episodes
from mcdist.core.labels import Labels
from mcdist.core.metrics import Metrics
from mcdist.core.model import Space
from mcdist.errors import McdistError
from mcdist.kernels.lanes import Scratch
from mcdist.kernels.philox import STREAM
from mcdist.policies.base import ANY_STATE
from mcdist.settings.groups import MAX_EPISODES

BLOCK_STEPS = 1 << 18  # Python's share of a block is then small, and saved blocks compress fastest
SHARD_WORK = 1 << 22  # in the smallest shard, as steps of a table: about ten milliseconds
SUMMED_STEPS = 1 << 23  # at most, in a block of summed episodes
LONG_BLOCK_STEPS = 1 << 21  # for long episodes, since a wave needs some hundreds to be fast


class Shard(NamedTuple):
    """Episode i of run r has the position r * run_length + i."""

    first: int
    count: int  # type: ignore[assignment]
    payload: Any = None  # what the source needs to make these episodes, beyond itself

    @property
    def stop(self) -> int:
        return self.first + self.count


@dataclass(frozen=True)
class Needs:
    """What a run wants of its episodes, beyond rewards and ratios."""

    values: str = "start"
    by_visit: bool = False  # returns from later steps too
    states: bool = False  # each step's state
    use_model: bool = False  # a table's exact variances and bounds
    return_range: Sequence[float] | None = None
    observations: bool = False  # each step's observation, to save
    paired: bool = False  # other policies play the same episodes, and are compared with this one
    columns: Mapping[str, Column] = field(default_factory=dict)  # of a log, for `Outcomes.columns`
    probabilities: bool = True  # or else a log may lack them
    next_states: bool = False  # a log's column of them, if it has one
    metrics: Metrics = field(default_factory=dict)
    usual_metrics: bool = False  # add those that this kind of problem has by default
    warmup: int = 0  # steps at the start of each episode that aggregates and summed episodes leave out

    @property
    def cover_everywhere(self) -> bool:
        """A table of values needs the behavior to cover the target even where the target never goes."""
        return self.values != "start"


@dataclass
class Snapshot:
    """The policies of one round of control."""

    number: int
    behavior: np.ndarray
    target: np.ndarray | None  # None: the behavior
    starts: np.ndarray | None  # None: as before
    length: float  # steps an episode, as last seen
    state_names: list[str]  # where states are numbered as they are met
    changed: np.ndarray | None = None  # the states that differ from the round before
    bootstrap: np.ndarray | None = None  # Q-learning's value of each state


class Source:
    """Episodes, a shard at a time. It must pickle, and unless `python` is set, be safe to share between threads.

    A new one needs `sample`, or `blocks` for stored episodes, and `identity`.
    """

    space: Space
    on_policy: tuple[bool, ...]  # by target
    stream = STREAM  # names the random stream
    run_length = MAX_EPISODES
    length = 1.0  # steps an episode, roughly
    block_steps = BLOCK_STEPS
    cost = 1.0  # of a step, where a table's is 1
    python = False  # runs the user's Python at every step
    fixed_states = True  # or else they are numbered as they are met
    recurs = True  # whether an episode may visit a state twice
    start_state: int | None = None  # if there is only one
    shard_starts: Sequence[int] | None = None  # where the data fix them
    shard_stops: Sequence[int] | None = None  # where they are best stopped, if other sizes serve too
    cell_pairs: np.ndarray | None = None  # the pairs of a table of action values, where it has only those that occur
    column_labels: Mapping[
        str, Labels
    ] = {}  # for each of `Needs.columns` that holds labels, what its numbers stand for

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        size = self.block_size(self.block_steps)
        for first in range(shard.first, shard.stop, size):
            yield from self._fitting(first, min(size, shard.stop - first), scratch)

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes | None:
        """These episodes, or None if they need buffers of more than `room` steps."""
        raise NotImplementedError

    def identity(self) -> list[Any]:
        """All the data that the episodes and their ratios depend on, beyond the settings and the user's code."""
        raise NotImplementedError

    def policy(self, target: int) -> np.ndarray:
        """For doubly robust: a target's probabilities, by state and action."""
        raise NotImplementedError

    def departure(self, target: int) -> np.ndarray:
        """The same, but it may leave out a share that is known only as the behavior's."""
        return self.policy(target)

    def follow(self, snapshot: Snapshot) -> None:
        """For control: sample under new policies from now on."""
        raise NotImplementedError

    def summed_blocks(self, shard: Shard, scratch: Scratch, gamma: float) -> Iterator[Episodes] | None:
        """The same episodes, each summed into one step, if the source can make those faster."""
        return None

    def replay(self, episodes: Sequence[int], shards: Iterable[Shard]) -> Iterator[Episodes]:
        """A block for each of these episodes, as a run with these shards played it."""
        for episode in episodes:
            yield from self.blocks(Shard(episode, 1), Scratch())

    # Between the learner and its workers.

    def load(self, shard: Shard) -> Shard:
        """On the learner: attach the payload."""
        return shard

    def prepare_to_travel(self) -> None:
        """On the learner, before the source is sent to Ray's actors."""

    def shard_notes(self) -> dict[str, Any]:
        """On a worker, after a shard: what `number_states` needs."""
        return {}

    def number_states(self, notes: dict[str, Any]) -> np.ndarray | None:
        """On the learner: its own number for each of a worker's states, if they differ."""
        return None

    def reached(self) -> int:
        """From any thread: the position up to which this process has played, where shards take long."""
        return 0

    def check_finished(self) -> None:
        """On the learner: refuse whatever only all the episodes together show."""

    def close(self) -> None:
        """When its run is over, on the learner and on each actor. It may be called twice."""

    @property
    def players(self) -> Sequence["Source"]:
        """The sources that this one is made of, if each target plays its own episodes."""
        return [self]

    @property
    def actions(self) -> Labels:
        return self.space.actions

    @property
    def state_names(self) -> list[str]:
        """The states that the learner has numbered so far, unless they are fixed."""
        return []

    def state_labels(self) -> Labels | None:
        """On a worker: the labels of the states in its blocks."""
        return self.space.states

    @property
    def has_states(self) -> bool:
        labels = self.state_labels()
        return labels is not None and labels.keys[:2].to_pylist() != [ANY_STATE]

    def listing(self) -> tuple[Space, np.ndarray]:
        """The states in the order that a user expects, and the number of each."""
        return self.space, np.arange(len(self.space.states))

    @property
    def pairs(self) -> int:
        """How many pairs of a state and an action a shard may touch, as far as is known."""
        return self.space.available.size if self.fixed_states else 0

    def block_size(self, steps: int) -> int:
        episodes = max(steps / self.length, min(512, LONG_BLOCK_STEPS / self.length), 1)
        return 1 << int(np.log2(episodes) + 0.5)

    def measure(self, by_visit: bool = False) -> None:
        """Set `length` from the first few episodes, so that it follows from the settings alone."""
        if by_visit:  # which takes more buffers by step, and they must stay in the cache
            self.block_steps = BLOCK_STEPS // (4 if self.recurs else 2)
        for count in (4, 256):
            steps = sum(len(block.episode) for block in self._fitting(0, count, Scratch()))
            self.length = steps / count
            if self.length * self.cost > 1000:
                break

    def warm_up(self) -> None:
        """On an actor, as it loads the source: load the sampler's kernels."""
        if type(self).blocks is Source.blocks:
            next(self._fitting(0, 1, Scratch()))

    def room_for(self, count: int, scratch: Scratch) -> int:
        return min(max(scratch.room, int(count * (1.25 * self.length + 1)) + 64), MAX_BLOCK_STEPS)

    def _fitting(self, first: int, count: int, scratch: Scratch) -> Iterator[Episodes]:
        """The block, halved until it fits. Its bounds depend on the episodes alone, not on the buffers."""
        room = self.room_for(count, scratch)
        while (block := self.sample(first, count, scratch, room)) is None and room < MAX_BLOCK_STEPS:
            scratch.room = room = min(4 * room, MAX_BLOCK_STEPS)
        if block is not None:
            yield block
        elif count == 1:
            raise endless(MAX_BLOCK_STEPS)
        else:
            yield from self._fitting(first, count // 2, scratch)
            yield from self._fitting(first + count // 2, count - count // 2, scratch)


def endless(limit: int) -> McdistError:
    return McdistError(f"An episode has not ended after {limit:,} steps, the limit. Set max_steps.")


def only_state(starts: np.ndarray | None) -> int | None:
    return int(starts.argmax()) if starts is not None and np.count_nonzero(starts) == 1 else None
