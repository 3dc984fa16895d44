"""What the engine needs of a source of episodes."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mcdist.core.columns import Column
from mcdist.core.episodes import Episodes
from mcdist.core.labels import Labels
from mcdist.core.metrics import Metrics
from mcdist.core.space import Space
from mcdist.kernels.philox import STREAM
from mcdist.kernels.scratch import Scratch
from mcdist.problems.numbering import Numbering
from mcdist.settings.groups import MAX_EPISODES

BLOCK_STEPS = 1 << 18  # Python's share of a block is then small, and saved blocks compress fastest
SHARD_WORK = 1 << 22  # in the smallest shard, as steps of a table: about ten milliseconds
SUMMED_STEPS = 1 << 23  # at most, in a block of summed episodes
LONG_BLOCK_STEPS = 1 << 21  # for long episodes, since a wave needs some hundreds to be fast


class Shard(NamedTuple):
    """A stretch of episodes that is one job. Episode i of run r has the position r * run_length + i."""

    first: int
    count: int  # type: ignore[assignment]
    payload: Any = None  # what the source needs to make these episodes, beyond itself

    @property
    def stop(self) -> int:
        return self.first + self.count


@dataclass(frozen=True)
class Requirements:
    """What a run wants of its episodes, beyond rewards and ratios."""

    values: str = "start"
    by_visit: bool = False  # returns from later steps too
    states: bool = False  # each step's state
    use_model: bool = False  # a table's exact variances and bounds
    return_range: Sequence[float] | None = None
    saving: bool = False  # all that saved episodes show of each step
    observations: bool = False  # each step's observation, to save
    paired: bool = False  # other policies play the same episodes, and are compared with this one
    racing: bool = False  # it may be one of thousands that play only a few episodes, so it must cost little to set up
    columns: Mapping[str, Column] = field(default_factory=dict)  # of a log, for `Outcomes.columns`
    probabilities: bool = True  # or else a log may lack them
    next_states: bool = False  # a log's column of them, if it has one
    metrics: Metrics = field(default_factory=dict)
    usual_metrics: bool = False  # add those that this kind of problem has by default
    warmup: int = 0  # steps at the start of each episode that aggregates and summed episodes leave out

    @property
    def cover_everywhere(self) -> bool:
        """Whether the behavior must cover the target even where that never goes, as for a table of values."""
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

    A new one needs `blocks` and `identity`.
    """

    space: Space
    on_policy: tuple[bool, ...]  # by target
    stream = STREAM  # names the random stream
    run_length = MAX_EPISODES
    length = 1.0  # steps an episode, roughly
    cost = 1.0  # of a step, where a table's is 1
    python = False  # runs the user's Python at every step
    recurs = True  # whether an episode may visit a state twice
    start_state: int | None = None  # if there is only one
    recording: "Source | None" = None  # plays the same episodes for saving, where these blocks lack some of that
    shard_starts: Sequence[int] | None = None  # where the data fix them
    shard_stops: Sequence[int] | None = None  # where they are best stopped, if other sizes serve too

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        raise NotImplementedError

    def identity(self) -> list[object]:
        """All the data that the episodes and their ratios depend on, beyond the settings and the user's code."""
        raise NotImplementedError

    def policy(self, target: int) -> np.ndarray:
        """For estimators that model the problem: a target's probabilities, by state and action."""
        raise NotImplementedError

    def follow(self, snapshot: Snapshot) -> None:
        """For control: sample under new policies from now on."""
        raise NotImplementedError

    def summed_blocks(self, shard: Shard, scratch: Scratch, gamma: float) -> Iterator[Episodes] | None:
        """The same episodes, each summed into one step, if the source can make those faster."""
        return None

    # Between the learner and its workers.

    def load(self, shard: Shard) -> Shard:
        """On the learner: attach the payload."""
        return shard

    def prepare_to_travel(self) -> None:
        """On the learner, before the source is sent to Ray's actors."""

    def warm_up(self) -> None:
        """On an actor, as it loads the source."""

    def reached(self) -> int:
        """From any thread: the position up to which this process has played, where shards take long."""
        return 0

    def close(self) -> None:
        """When its run is over, on the learner and on each actor. It may be called twice."""

    @functools.cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.space)

    @property
    def players(self) -> Sequence["Source"]:
        """The sources that this one is made of, if each target plays its own episodes."""
        return [self]

    @property
    def actions(self) -> Labels:
        return self.space.actions


def only_state(starts: np.ndarray | None) -> int | None:
    """The state in which all episodes start, if there is one."""
    return int(starts.argmax()) if starts is not None and np.count_nonzero(starts) == 1 else None
