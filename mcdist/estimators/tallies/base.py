"""What every tally answers."""

from typing import NamedTuple, Protocol

import numpy as np

from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.samples import Terms


class TermSource(Protocol):
    """What a tally needs of an estimator."""

    name: str

    def by_episode(self, batch: Batch) -> Terms: ...

    def by_visit(self, batch: Batch, scope: str) -> Terms: ...


class Part(NamedTuple):
    """A tally as it travels: only the keys that a shard touched, and their records."""

    keys: np.ndarray
    records: np.ndarray


class Tally:
    """Records by key. A worker calls `begin`, `add` and `drain` for each shard, and the learner `merge`."""

    records: np.ndarray

    def begin(self, ends: np.ndarray) -> None:
        """Start empty. The shard's stretches stop at the positions `ends`."""
        self.records[:] = 0

    def add(self, batch: Batch) -> None:
        raise NotImplementedError

    def drain(self) -> Part:
        raise NotImplementedError

    def merge(self, part: Part) -> None:
        raise NotImplementedError

    def renumber(self, part: Part, numbers: np.ndarray, actions: int) -> None:
        """If its keys are by state: give them the learner's number for each of the worker's states."""

    def restore(self, records: np.ndarray) -> None:
        self.records = records

    def summary(self) -> np.ndarray:
        """The records that an estimator reads."""
        return self.records


class PlainSums(Tally):
    """A tally whose records are plain sums, of a size that is known beforehand."""

    def drain(self) -> Part:
        return Part(np.arange(len(self.records)), self.records.copy())

    def merge(self, part: Part) -> None:
        self.records += part.records


def renumber_cells(part: Part, numbers: np.ndarray, cells_per_state: int) -> None:
    state, rest = np.divmod(part.keys, cells_per_state)
    part.keys[:] = numbers[state] * cells_per_state + rest
