"""Episodes from a simulator."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from mcdist.core.coverage import TableCoverage
from mcdist.core.episodes import Episodes, Outcomes, SummedOutcomes, counting
from mcdist.envs.simulator.draws import STREAM
from mcdist.errors import McdistError
from mcdist.kernels.lanes import WORD_LANES
from mcdist.kernels.scratch import Scratch
from mcdist.problems.pairs import PairOutcomes, PairPolicies
from mcdist.problems.played import PlayedSource
from mcdist.problems.simulator.acting import TableActing, cumulative
from mcdist.problems.simulator.game import SMALLEST_WEIGHT, Game
from mcdist.problems.simulator.players import CompiledPlayer, PlainPlayer
from mcdist.problems.simulator.sharing import Programs, compiled
from mcdist.problems.simulator.wave import FIRST_WEIGHT, NO_RECORD, Block, EpisodeTotals, StepRecord
from mcdist.problems.source import SUMMED_STEPS, Shard
from mcdist.problems.tabular import TabularSource

SUMMED_EPISODES = 1 << 16  # at most, in a block that keeps no record of its steps
PYTHON_COST, PYTHON_BLOCK_STEPS = 5000.0, 1 << 12
NO_PROBABILITIES = (
    "doubly_robust and model_based need the policy's probabilities. "
    "Declare the simulator's `actions`, and let the policy return probabilities instead of drawing from rng."
)


class SimulatorSource(PlayedSource):
    """Plays a game. Without `programs`, its compiled code is its own, as it must be if its tables are to change."""

    stream = STREAM
    cost = 0.5

    def __init__(self, game: Game, on_policy: Sequence[bool], seed: int, programs: Programs | None = None) -> None:
        self.game = game
        self.on_policy = tuple(on_policy)
        self.seed = seed
        self.space = game.simulator.space
        self.start_state = game.start_state
        self.weights, self.chances = game.acting.weights, game.acting.chances  # how many an episode and a step have
        first = Block(seed, 0, self.run_length)
        self.player: CompiledPlayer | PlainPlayer
        if game.simulator.compile:
            self.player = programs.player(game, first) if programs else compiled(game, first)
        else:
            self.player = PlainPlayer(game)
            self.python = True
            self.cost = PYTHON_COST
            self.block_steps = PYTHON_BLOCK_STEPS
            self.player.check(first)

    def identity(self) -> list[object]:
        return [repr(self.game.simulator.ranges), self.game.starts, self.game.max_steps]

    def policy(self, target: int) -> np.ndarray:
        raise McdistError(NO_PROBABILITIES)

    def _play(self, first: int, count: int, record: StepRecord, scratch: Scratch) -> tuple[int | None, EpisodeTotals]:
        width = FIRST_WEIGHT + self.game.acting.weights + len(self.game.outputs.carried)
        totals = EpisodeTotals(scratch("cut", count, bool), scratch("sums", count * width).reshape(width, count))
        steps = self.player.play(Block(self.seed, first, self.run_length), totals, record, scratch)
        return steps, totals

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes | None:
        size = room + WORD_LANES
        policies = self.chances
        episode, pair = (scratch(name, size, np.uint32) for name in ("episode", "pair"))
        chances = scratch("chances", policies * size).reshape(policies, size)
        record = StepRecord(room, episode, pair, scratch("reward", size), chances)
        steps, totals = self._play(first, count, record, scratch)
        if steps is None:
            return None
        outcomes = self.outcomes(pair[:steps], record.reward[:steps], chances[:, :steps])
        block = Episodes(first, episode[:steps], counting(steps), totals.cut, int(totals.lengths.max()), outcomes)
        self.check(block)
        return self._with_aggregates(block, totals)

    def check(self, block: Episodes) -> None:
        """Refuse what only its steps show."""

    def _with_aggregates(self, block: Episodes, totals: EpisodeTotals) -> Episodes:
        figures = totals.sums[FIRST_WEIGHT + self.weights :]
        return replace(block, aggregates=self.game.outputs.by_aggregate(totals.lengths, figures))

    def _by_target(self, rows: np.ndarray) -> list[np.ndarray | None]:
        """A row for each target, or None, from a row for each that is not the behavior."""
        others = iter(rows)
        return [None if same else next(others) for same in self.on_policy]

    def outcomes(self, pair: np.ndarray, reward: np.ndarray, chances: np.ndarray) -> Outcomes:
        if len(chances):
            return Outcomes(pair, self.space.shape, reward, chances[0], self._by_target(chances[1:]))
        return _OnPolicy(pair, self.space.shape, reward, np.empty(0), [None] * len(self.on_policy))

    def summed_blocks(self, shard: Shard, scratch: Scratch, gamma: float) -> Iterator[Episodes] | None:
        has_weights = self.weights == self.on_policy.count(False)
        return self._summed(shard, scratch) if has_weights and gamma == self.game.gamma else None

    def _summed(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        size = min(self.block_size(self.block_steps if self.python else SUMMED_STEPS), SUMMED_EPISODES)
        for first in range(shard.first, shard.stop, size):
            count = min(size, shard.stop - first)
            steps, totals = self._play(first, count, NO_RECORD, scratch)
            weights = totals.weights(self.weights)
            if weights.max(initial=0) < 1 / SMALLEST_WEIGHT:
                assert steps is not None  # without a record, there is always room
                block = SummedOutcomes(totals.gains, self._by_target(weights)).block(first, totals.cut, steps)
                yield self._with_aggregates(block, totals)
            else:  # a weight is out of a float's range, which the estimators' own pass allows for
                yield from self.blocks(Shard(first, count), scratch)


class _OnPolicy(Outcomes):
    """The outcomes of a behavior that has no probabilities."""

    def behavior(self) -> np.ndarray:
        raise McdistError(NO_PROBABILITIES)


class TabularSimulatorSource(TabularSource, SimulatorSource):
    """Plays a game whose policies are tables, which control can change."""

    def __init__(
        self,
        game: Game,
        tables: PairPolicies,
        seed: int,
        coverage: TableCoverage | None = None,
        programs: Programs | None = None,
    ) -> None:
        self.coverage = coverage
        self.tables = tables
        self.behavior = tables.behavior
        self.targets = list(tables.targets)
        super().__init__(game, [target is None for target in tables.targets], seed, programs)

    def check(self, block: Episodes) -> None:
        if self.coverage:
            self.coverage.check(block)

    def outcomes(self, pair: np.ndarray, reward: np.ndarray, chances: np.ndarray) -> Outcomes:
        return PairOutcomes(pair, reward, self.tables, chances[0] if len(chances) else None)

    def identity(self) -> list[object]:
        return [*super().identity(), self.behavior, self.targets]

    def _refresh(self, states: np.ndarray) -> None:
        cast(TableActing, self.game.acting).refresh(states, self.behavior[states])

    def move_starts(self, starts: np.ndarray) -> None:
        assert self.game.starts is not None
        self.game.starts[:] = cumulative(starts)
