"""A round of a race as shards. Each shard is a heat: some candidates, each with some stretches of episodes.

A position counts the episodes of all candidates together, in the order that they are played.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mcdist.core.episodes import Episodes
from mcdist.estimators.tallies.base import Part
from mcdist.problems.numbering import Notes
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.problems.together import Numberings, Together, played_by
from mcdist.run.plan import GROWTH, Plan
from mcdist.run.shard_result import Counts, ShardResult
from mcdist.run.tallying import Tallying, TallyReducer
from mcdist.store.packing import Document
from mcdist.tasks.select.stages import Stages

MOST_LEGS = 128  # in a heat, as each takes some time apart from its episodes


class Leg(NamedTuple):
    """One candidate's part in a heat."""

    candidate: int
    bounds: list[int]  # of its stretches

    @property
    def episodes(self) -> Shard:
        return Shard(self.bounds[0], self.bounds[-1] - self.bounds[0])


@dataclass(frozen=True)
class Round(Plan):
    heats: Sequence[Shard] = field(kw_only=True)  # each has its legs as its payload

    @classmethod
    def planned(cls, begin: int, stage_of: dict[int, int], stages: Stages, sizes: Plan) -> "Round":
        """Each candidate in `stage_of` plays that stage. `sizes` is a plan for one candidate alone."""
        bounds = {stage: stages.bounds_of(stage).tolist() for stage in set(stage_of.values())}
        legs = [Leg(candidate, bounds[stage]) for candidate, stage in stage_of.items()]
        episodes = sum(leg.episodes.count for leg in legs)
        size = min(max(episodes // GROWTH, sizes.least), sizes.most)
        heats = []
        position = begin
        for own in _packed([part for leg in legs for part in _parts(leg, size)], size):
            heats.append(Shard(position, sum(leg.episodes.count for leg in own), own))
            position = heats[-1].stop
        return cls(begin, position, size, size, may_stop=True, heats=heats)

    def shards(self, position: int | None = None) -> Iterator[Shard]:
        return (heat for heat in self.heats if heat.first >= (position or 0))


def _parts(leg: Leg, size: int) -> list[Leg]:
    """A leg, cut between its stretches into parts of about `size` episodes."""
    stretches = len(leg.bounds) - 1
    step = max(stretches * size // leg.episodes.count, 1)
    return [Leg(leg.candidate, leg.bounds[first : first + step + 1]) for first in range(0, stretches, step)]


def _packed(legs: list[Leg], size: int) -> Iterator[list[Leg]]:
    heat, episodes = list[Leg](), 0
    for leg in legs:
        if heat and (episodes + leg.episodes.count > size or len(heat) == MOST_LEGS):
            yield heat
            heat, episodes = [], 0
        heat.append(leg)
        episodes += leg.episodes.count
    if heat:
        yield heat


class _QuietNumberings(Numberings):
    def notes(self) -> Notes:
        """The reducer adds those of the few candidates that played."""
        return {}


class HeatSource(Together):
    """Plays the legs of a heat, one after another."""

    def __init__(self, players: Sequence[Source], names: Sequence[str]) -> None:
        super().__init__(players, first=0)
        self.names = names
        self.numbering = _QuietNumberings([player.numbering for player in players])

    def _played(self, shard: Shard, play: Callable[[Source, Shard], Iterator[Episodes]]) -> Iterator[Episodes]:
        for leg in shard.payload:
            with played_by(self.names[leg.candidate]):
                for block in play(self.players[leg.candidate], leg.episodes):
                    yield replace(block, player=leg.candidate)

    def identity(self) -> list[object]:
        return [self.names, *super().identity()]

    def reached(self) -> int:
        return sum(player.reached() for player in self.players)


class HeatTallying(Tallying):
    """Tallies a heat. Its request is of one target, and is filled for each leg in turn."""

    def __call__(self, source: Source) -> TallyReducer:
        return _HeatReducer(self, source)


class _HeatReducer(TallyReducer):
    """Each part of its result has the stretches of all the legs, with their candidates as keys."""

    def begin(self, shard: Shard, snapshot: Snapshot | None) -> None:
        self.legs = iter(shard.payload)
        self.tallied = list[ShardResult]()
        self.left = 0  # of the current leg's episodes

    def add(self, block: Episodes) -> None:
        if not self.left:
            self.leg: Leg = next(self.legs)
            self.left = self.leg.episodes.count
            self.totals.begin(np.array(self.leg.bounds[1:]))
            self.doubts_cut = self.request.facts.counted_steps is not None
        self.totals.add(replace(block, player=None), self.work)
        self.check_cuts(block)
        self.left -= len(block.cut)
        if not self.left:
            notes = self.source.players[self.leg.candidate].numbering.notes()
            self.tallied.append(self.totals.drain({"candidate": self.leg.candidate, "notes": notes}))

    def finish(self, notes: Document) -> pa.RecordBatch:
        counts = Counts()
        for leg in self.tallied:
            counts.add(leg.counts)
        keys = np.concatenate([np.full(len(leg.parts[0].keys), leg.notes["candidate"]) for leg in self.tallied])
        by_slot = zip(*(leg.parts for leg in self.tallied), strict=True)
        parts = [Part(keys, np.concatenate([part.records for part in own])) for own in by_slot]
        return ShardResult(counts, parts, {"legs": [leg.notes["notes"] for leg in self.tallied]}).to_arrow()
