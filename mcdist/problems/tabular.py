"""What sources share when their policies are tables by state and action."""

import threading

import numpy as np

from mcdist.problems.played import PlayedSource
from mcdist.problems.source import Snapshot

_following = threading.Lock()  # threads share one source


class TabularSource(PlayedSource):
    """A source whose policies are tables, which control can change between its rounds."""

    behavior: np.ndarray
    targets: list[np.ndarray | None]  # None where it is the behavior
    round = -1

    def policy(self, target: int) -> np.ndarray:
        table = self.targets[target]
        return (self.behavior if table is None else table)[: len(self.space.states)]

    def follow(self, snapshot: Snapshot) -> None:
        with _following:
            if self.round == snapshot.number:
                return
            target = self.targets[0]
            changed = self._changed_states(snapshot)
            self.behavior[changed] = snapshot.behavior[changed]
            if target is not None and snapshot.target is not None:
                target[changed] = snapshot.target[changed]
            self._refresh(changed)
            if snapshot.starts is not None:
                self.move_starts(snapshot.starts)
            self.round = snapshot.number
            self.length = snapshot.length

    def _changed_states(self, snapshot: Snapshot) -> np.ndarray:
        """The states in which its policies differ from the snapshot's. It may have missed some rounds."""
        if snapshot.changed is not None and self.round == snapshot.number - 1:
            return snapshot.changed
        size = len(snapshot.behavior)
        differs = self.behavior[:size] != snapshot.behavior
        if (target := self.targets[0]) is not None:
            differs |= target[:size] != snapshot.target
        return np.flatnonzero(differs.any(axis=1))

    def _refresh(self, states: np.ndarray) -> None:
        """Rebuild what depends on the policies, for these states only."""
        raise NotImplementedError

    def move_starts(self, starts: np.ndarray) -> None:
        """Take new chances for the same start states."""
        raise NotImplementedError
