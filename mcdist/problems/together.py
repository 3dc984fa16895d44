"""Several targets that each play their own episodes, on the same random numbers."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.core.labels import Labels
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.kernels.lanes import Scratch
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.numbering import Notes, Numbering
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements, Shard, Source

STRETCH = 1 << 20  # episodes that one player plays before the next does, as the first one's returns are kept


@contextlib.contextmanager
def played_by(name: str) -> Iterator[None]:
    """An error then says which of many targets or scenarios it is about."""
    try:
        yield
    except McdistError as error:
        error.args = (f"With {name}: {error}",)
        raise


def sampling_of(problem: Problem, policies: Policies, needs: Requirements, saving: bool) -> Sampling:
    """Episodes of the behavior or, if there is none, of each target."""
    if not policies.play_apart:
        return problem.sampling(policies, needs)
    if saving:
        raise McdistError("save keeps one behavior's episodes. Set behavior=average, or save one target at a time.")
    paired = replace(needs, paired=True)
    own = []
    for name, target in policies.targets.items():
        with played_by(name):
            own.append(problem.sampling(Policies(target, {name: target}), paired))
    longest = max(own, key=lambda sampling: sampling.horizon or 0)
    source = Together([sampling.source for sampling in own], first=policies.reference or 0)
    exact = {name: exact for each in own for name, exact in each.exact.items()}
    notes = list(dict.fromkeys(note for each in own for note in each.notes))
    caveats = [f"{name}: {caveat}" for name, each in zip(policies.targets, own, strict=True) for caveat in each.caveats]
    origin = replace(longest.origin, seed_doubts=own[-1].origin.seed_doubts)  # the last has all that were found
    usual = {
        name: metric
        for name, metric in longest.usual_metrics.items()
        if all(name in each.usual_metrics for each in own)
    }
    return replace(
        longest, usual_metrics=usual, source=source, exact=exact, notes=notes, caveats=caveats, origin=origin
    )


class Numberings(Numbering):
    """Each player numbers its own states. Their spaces are alike, so the first speaks for all."""

    def __init__(self, each: Sequence[Numbering]) -> None:
        super().__init__(each[0].space)
        self.each, self.is_fixed = each, each[0].is_fixed

    def labels(self) -> Labels | None:
        return self.each[0].labels()

    def notes(self) -> Notes:
        return {"players": [numbering.notes() for numbering in self.each]}

    def check_finished(self) -> None:
        for numbering in self.each:
            numbering.check_finished()


class Together(Source):
    """A stretch of episodes is played by the player `first`, which the others are compared with, and then by those."""

    def __init__(self, players: Sequence[Source], first: int) -> None:
        self._players, one = players, players[first]
        self.order = sorted(range(len(players)), key=lambda player: player != first)
        self.on_policy = tuple(player.on_policy[0] for player in players)
        self.length, self.cost = sum(player.length for player in players), one.cost
        self.stream, self.python = one.stream, any(player.python for player in players)
        self.numbering = Numberings([player.numbering for player in players])
        self.recurs, self.start_state = one.recurs, one.start_state

    @property
    def players(self) -> Sequence[Source]:
        return self._players

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self._players[0].space

    def _played(self, shard: Shard, play: Callable[[Source, Shard], Iterator[Episodes]]) -> Iterator[Episodes]:
        for first in range(shard.first, shard.stop, STRETCH):
            stretch = Shard(first, min(STRETCH, shard.stop - first))
            for player in self.order:
                self._players[player].run_length = self.run_length
                for block in play(self._players[player], stretch):
                    yield replace(block, player=player)

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        return self._played(shard, lambda source, stretch: source.blocks(stretch, scratch))

    def summed_blocks(self, shard: Shard, scratch: Scratch, gamma: float) -> Iterator[Episodes]:
        def play(source: Source, stretch: Shard) -> Iterator[Episodes]:
            return source.summed_blocks(stretch, scratch, gamma) or source.blocks(stretch, scratch)

        return self._played(shard, play)

    def identity(self) -> list[Any]:
        return [player.identity() for player in self._players]

    def policy(self, target: int) -> np.ndarray:
        return self._players[target].policy(0)

    def prepare_to_travel(self) -> None:
        for player in self._players:
            player.prepare_to_travel()

    def warm_up(self) -> None:
        for player in self._players:
            player.warm_up()

    def reached(self) -> int:
        return sum(player.reached() for player in self._players) // len(self._players)

    def close(self) -> None:
        for player in self._players:
            player.close()


def number_states(source: Source, notes: Notes) -> list[np.ndarray | None]:
    """For each player: the learner's number for each of a worker's states, if they differ."""
    return [
        player.numbering.merge(own) for player, own in zip(source.players, notes.get("players", [notes]), strict=True)
    ]
