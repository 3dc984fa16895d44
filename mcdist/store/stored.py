"""Episodes that are already made, whether mcdist saved them or a log was checked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcdist.core.features import Feature
from mcdist.core.labels import Labels
from mcdist.core.space import Space


@dataclass
class StoredRows:
    """Whole episodes, one after another, each in time order."""

    lengths: np.ndarray  # by episode
    cut: np.ndarray  # by episode
    pair: np.ndarray  # state * actions + action
    reward: np.ndarray
    chances: Mapping[str, np.ndarray]  # of each row's action, by the names in `RowPolicy.shares`
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # further ones that the run asked for, by row
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)  # by row, for metrics
    count: np.ndarray | None = None  # by episode, as in a block
    cluster: np.ndarray | None = None
    segment: np.ndarray | None = None
    summed_steps: int | None = None  # where each episode is summed into one row: how many steps they really took


class StoredEpisodes:
    """Episodes that stay with the learner.

    Their `read` travels to each worker once, and a `stretch` with each shard.
    """

    space: Space
    episodes: int
    steps: int
    cost = 1.0  # of reading a step, where playing a table's is 1
    runs_user_code = False  # as it is read
    recurs = True  # whether an episode may visit a state twice
    start_state: int | None = None  # if there is only one
    shard_starts: Sequence[int] | None = None  # where its files fix them
    shard_stops: Sequence[int] | None = None  # where shards are best stopped, if other sizes serve too
    column_labels: Mapping[str, Labels] = {}  # what the numbers stand for, in each further column of labels
    features: tuple[Feature, ...] = ()  # what the further column of that name holds

    def stretch(self, first: int, stop: int) -> object:
        """Where these episodes are."""
        raise NotImplementedError

    def read(self, stretch: Any) -> Iterator[StoredRows]:
        raise NotImplementedError

    def identity(self) -> object:
        """A checksum, or a list of them, that changes with any row."""
        raise NotImplementedError
