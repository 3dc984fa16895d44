"""What a log shows of each pair of a state and an action that occurs in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcdist.kernels.jit import kernel

DENSE = 1 << 17  # pairs, up to which each has a place whether or not it occurs


@kernel
def _survey(
    state: np.ndarray | None, action: np.ndarray, actions: int, count: np.ndarray | None, least: np.ndarray | None,
    greatest: np.ndarray | None, seen: np.ndarray,
) -> None:  # fmt: skip
    """Add each entry to its pair's row of `seen`: the count, and the least and greatest probability."""
    for i in range(len(action)):
        cell = seen[np.uint64(action[i] if state is None else state[i] * actions + action[i])]
        cell[0] += 1 if count is None else count[i]
        if least is not None:
            cell[1] = min(cell[1], least[i])
        if greatest is not None:
            cell[2] = max(cell[2], greatest[i])


class PairCounts(NamedTuple):
    """The rows of each pair that occurs, in the order of states, and then of actions."""

    state: np.ndarray
    action: np.ndarray
    rows: np.ndarray
    least: np.ndarray  # of the logged probabilities
    greatest: np.ndarray

    @classmethod
    def of(
        cls,
        shape: tuple[int, int],
        state: np.ndarray | None,
        action: np.ndarray,
        rows: np.ndarray | None,
        least: np.ndarray | None,
        greatest: np.ndarray | None,
    ) -> "PairCounts":
        """Add up entries in which a pair may repeat. `state` is None without states, and `rows` for one each."""
        size = shape[0] * shape[1]
        pairs = None
        if size > DENSE:  # then each pair that occurs stands as an action of one state
            place = action if state is None else state * np.int32(shape[1]) + action
            pairs, action = np.unique(place, return_inverse=True)
            state = None
        seen = np.zeros((size if pairs is None else len(pairs), 3))  # rows, least and greatest
        seen[:, 1] = np.inf
        _survey(state, action.astype(np.int32, copy=False), shape[1], rows, least, greatest, seen)
        found = np.flatnonzero(seen[:, 0])
        pairs = (found if pairs is None else pairs).astype(np.int32)
        return cls(*np.divmod(pairs, np.int32(shape[1])), *seen[found].T.copy())


class PairCounter:
    """Adds counts up, seldom enough to take little time and often enough to take little memory."""

    def __init__(self) -> None:
        self.parts = [PairCounts(*np.zeros((2, 0), np.int32), *np.zeros((3, 0)))]
        self.added = 0  # entries, since they were last added up

    def add(self, counts: PairCounts, shape: tuple[int, int]) -> None:
        self.parts.append(counts)
        self.added += len(counts.rows)
        if self.added > len(self.parts[0].rows) + DENSE:
            self.total(shape)

    def total(self, shape: tuple[int, int]) -> PairCounts:
        if len(self.parts) > 1:
            columns: Sequence[np.ndarray] = [np.concatenate(column) for column in zip(*self.parts, strict=True)]
            self.parts = [PairCounts.of(shape, *columns)]
            self.added = 0
        return self.parts[0]
