"""Further columns of a log, which estimators and policies may ask for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from mcdist.core.features import Features


class Column(NamedTuple):
    """One or more of a log's headers, and what to make of them. Each row gets:

    numbers        a finite float
    output         a finite float, or NaN where the cell is empty
    probabilities  a float in [0, 1] for each header, as a row of a matrix
    features       a row of the matrix that `Features` describes
    users          for each header that the row's file has, a number that stands for its value, and else NaN
    labels         one number for the values of all the headers together
    action         an action's number
    state          a state's number, or -1 where the cell is empty
    """

    headers: tuple[str, ...]
    kind: Literal["numbers", "output", "probabilities", "features", "users", "labels", "action", "state"]


@dataclass
class LogRows:
    """Whole episodes of a log, one after another, each in time order."""

    first: int  # the position of the first episode
    lengths: np.ndarray  # by episode
    cut: np.ndarray  # by episode
    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    behavior: np.ndarray  # the logged probability or, without one, the action's share of its state's rows
    columns: Mapping[str, np.ndarray]  # those that a target reads its probabilities from
    features: Features | None = None
    count: np.ndarray | None = None  # by episode
    cluster: np.ndarray | None = None  # by episode

    def part(self, first: int, stop: int) -> "LogRows":
        """The episodes in this range, counted from the first here."""
        episodes = slice(first, stop)
        rows = slice(self.lengths[:first].sum(), self.lengths[:stop].sum())
        return LogRows(
            self.first + first,
            self.lengths[episodes],
            self.cut[episodes],
            self.state[rows],
            self.action[rows],
            self.reward[rows],
            self.behavior[rows],
            {name: column[rows] for name, column in self.columns.items()},
            None if self.features is None else self.features[rows],
            None if self.count is None else self.count[episodes],
            None if self.cluster is None else self.cluster[episodes],
        )

    @property
    def episode(self) -> np.ndarray:
        """The position of each row's episode."""
        return np.repeat(self.first + np.arange(len(self.lengths)), self.lengths)
