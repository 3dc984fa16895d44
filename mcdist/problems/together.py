"""Several targets that each play their own episodes, on the same random numbers."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mcdist.core.episodes import Episodes
from mcdist.core.labels import Labels
from mcdist.core.space import Space
from mcdist.errors import McdistError
from mcdist.kernels.scratch import Scratch
from mcdist.policies.roles import Policies
from mcdist.problems.base import Problem
from mcdist.problems.numbering import Notes, Numbering
from mcdist.problems.sampling import Sampling
from mcdist.problems.source import Requirements, Shard, Source

STRETCH = 1 << 20  # episodes that one player plays before the next does, as the first one's returns are kept


@contextlib.contextmanager
def played_by(name: str) -> Iterator[None]:
    """Make an error say which of many targets or scenarios it is about."""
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
    own = {}
    for name, target in policies.targets.items():
        with played_by(name):
            own[name] = problem.sampling(Policies(target, {name: target}), paired)
    return _combined(own, first=policies.reference or 0)


def _combined(by_target: Mapping[str, Sampling], first: int) -> Sampling:
    """One sampling in which each target plays its own episodes."""
    samplings = list(by_target.values())
    longest = max(samplings, key=lambda sampling: sampling.horizon or 0)
    common = set(longest.usual_metrics).intersection(*(sampling.usual_metrics for sampling in samplings))
    seed_doubts = samplings[-1].origin.seed_doubts  # the last has all that were found
    return replace(
        longest,
        source=Together([sampling.source for sampling in samplings], first),
        exact={name: sampling.exact[name] for name, sampling in by_target.items()},
        origin=replace(longest.origin, seed_doubts=seed_doubts),
        notes=list(dict.fromkeys(note for sampling in samplings for note in sampling.notes)),
        caveats=[f"{name}: {caveat}" for name, sampling in by_target.items() for caveat in sampling.caveats],
        usual_metrics={name: metric for name, metric in longest.usual_metrics.items() if name in common},
    )


class Numberings(Numbering):
    """The players' own numberings of their states. Their spaces are alike, so the first speaks for all."""

    def __init__(self, each: Sequence[Numbering]) -> None:
        super().__init__(each[0].space)
        self.each = each
        self.is_fixed = each[0].is_fixed

    def labels(self) -> Labels | None:
        return self.each[0].labels()

    def notes(self) -> Notes:
        return {"players": [numbering.notes() for numbering in self.each]}

    def check_finished(self) -> None:
        for numbering in self.each:
            numbering.check_finished()


class Together(Source):
    """Several sources as one. The player `first`, which the others are compared with, plays each stretch first."""

    def __init__(self, players: Sequence[Source], first: int) -> None:
        self._players = players
        one = players[first]
        self.order = sorted(range(len(players)), key=lambda player: player != first)
        self.on_policy = tuple(player.on_policy[0] for player in players)
        self.length = sum(player.length for player in players)
        self.cost = one.cost
        self.stream = one.stream
        self.python = any(player.python for player in players)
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

    def identity(self) -> list[object]:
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
    by_player = notes.get("players", [notes])
    return [player.numbering.merge(own) for player, own in zip(source.players, by_player, strict=True)]
