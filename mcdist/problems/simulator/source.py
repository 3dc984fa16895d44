"""Episodes from a simulator."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.core.coverage import Gaps
from mcdist.core.episodes import MAX_BLOCK_STEPS, Episodes, Outcomes, counting
from mcdist.kernels.lanes import WORD_LANES, Scratch
from mcdist.problems.pairs import PairOutcomes, PairPolicies
from mcdist.problems.simulator.acting import Acting, TableActing, cumulative
from mcdist.problems.simulator.draws import STREAM
from mcdist.problems.simulator.game import SMALLEST_WEIGHT, Game
from mcdist.problems.simulator.players import CompiledPlayer, PlainPlayer
from mcdist.problems.simulator.rules import Simulator
from mcdist.problems.simulator.wave import Block, Record, Totals
from mcdist.problems.source import Shard, Source, endless, only_state
from mcdist.problems.tabular import TabularSource

SUMMED_STEPS, SUMMED_EPISODES = 1 << 23, 1 << 16  # in a block that keeps no record of its steps
PYTHON_COST = 5000.0


class SimulatorSource(Source):
    """Its policies may be functions. Then each step's probabilities are recorded."""

    stream = STREAM
    cost = 0.5
    summable = True  # whether the game carries each target's weight along

    def __init__(
        self,
        simulator: Simulator,
        acting: Acting,
        on_policy: Sequence[bool],
        seed: int,
        starts: np.ndarray | None,
        max_steps: int | None,
        gamma: float = 1.0,
    ) -> None:
        self.space, self.seed, self.max_steps, self.on_policy = simulator.space, seed, max_steps, tuple(on_policy)
        self.start_state, self.game = only_state(starts), Game(simulator, acting, starts, max_steps, gamma)
        self.recorded_chances = acting.chances_recorded
        self.player = CompiledPlayer(self.game) if simulator.compile else PlainPlayer(self.game)
        if not simulator.compile:
            self.python, self.cost, self.block_steps = True, PYTHON_COST, 1 << 12
        self.player.check(Block(seed, 0, self.run_length))

    def _play(self, first: int, count: int, record: Record | None, scratch: Scratch) -> tuple[int | None, Totals]:
        width = 2 + self.game.acting.weights
        totals = Totals(scratch("cut", count, bool), scratch("sums", count * width).reshape(width, count))
        steps = self.player.play(Block(self.seed, first, self.run_length), totals, record, scratch)
        if steps is not None and self.max_steps is None and totals.cut.any():
            raise endless(MAX_BLOCK_STEPS)
        return steps, totals

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes | None:
        size = room + WORD_LANES
        episode, pair = (scratch(name, size, np.uint32) for name in ("episode", "pair"))
        chances = scratch("chances", self.recorded_chances * size).reshape(self.recorded_chances, size)
        record = Record(room, episode, pair, scratch("reward", size), chances)
        steps, totals = self._play(first, count, record, scratch)
        if steps is None:
            return None
        outcomes = self._outcomes(pair[:steps], record.reward[:steps], chances[:, :steps])
        return Episodes(first, episode[:steps], counting(steps), totals.cut, int(totals.sums[0].max()), outcomes)

    def _by_target(self, rows: np.ndarray) -> list[np.ndarray | None]:
        """From a row for each target that is not the behavior."""
        others = iter(rows)
        return [None if same else next(others) for same in self.on_policy]

    def _outcomes(self, pair: np.ndarray, reward: np.ndarray, chances: np.ndarray) -> Outcomes:
        behavior = chances[0] if len(chances) else np.ones(len(pair))
        return Outcomes(pair, self.space.shape, reward, behavior, self._by_target(chances[1:]))

    def summed_blocks(self, shard: Shard, scratch: Scratch, gamma: float) -> Iterator[Episodes] | None:
        return self._summed(shard, scratch) if self.summable and gamma == self.game.gamma else None

    def _summed(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        size = min(self.block_size(self.block_steps if self.python else SUMMED_STEPS), SUMMED_EPISODES)
        for first in range(shard.first, shard.stop, size):
            count = min(size, shard.stop - first)
            steps, totals = self._play(first, count, None, scratch)
            gain, weights = totals.sums[1], totals.sums[2:]
            if weights.max(initial=0) < 1 / SMALLEST_WEIGHT:
                outcomes = _Summed(gain, self._by_target(weights))
                yield Episodes(first, counting(count), counting(count), totals.cut, 1, outcomes, steps)
            else:  # a weight is out of a float's range, which the estimators' own pass allows for
                yield from self.blocks(Shard(first, count), scratch)


class _Summed(Outcomes):
    """Each episode as one step."""

    def __init__(self, gain: np.ndarray, weights: list[np.ndarray | None]) -> None:
        self.reward, self.weights = gain, weights

    def ratio(self, index: int) -> np.ndarray | None:
        return self.weights[index]


class SimulatedSource(SimulatorSource, TabularSource):
    """Its policies are tables, which control can change."""

    def __init__(
        self,
        simulator: Simulator,
        behavior: np.ndarray,
        targets: Sequence[np.ndarray | None],
        seed: int,
        starts: np.ndarray | None,
        exploring: bool,
        max_steps: int | None,
        anywhere: bool,
        changing: bool = False,
        gamma: float = 1.0,
    ) -> None:
        self.behavior, self.anywhere = behavior.copy(), anywhere
        same = [t is None or (not changing and not exploring and np.array_equal(t, behavior)) for t in targets]
        self.targets = [None if on else np.array(t) for t, on in zip(targets, same, strict=True)]
        self.policies = PairPolicies(self.behavior, self.targets, changing)
        others = [target for target in self.targets if target is not None]
        # Whether any state has a gap is known once; each block then only looks for visits to one.
        playable = self.behavior.any(axis=1)
        self.gappy = not changing and any(
            ((t > 0) & (behavior == 0)).any() or not t[playable].any(axis=1).all() for t in others
        )
        self.summable = not (changing or exploring or self.gappy)
        self.acting = TableActing(simulator, self.behavior, others if self.summable else [], exploring, changing)
        super().__init__(simulator, self.acting, same, seed, starts, max_steps, gamma)

    def _outcomes(self, pair: np.ndarray, reward: np.ndarray, chances: np.ndarray) -> Outcomes:
        return PairOutcomes(pair, reward, self.policies, chances[0] if len(chances) else None)

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes | None:
        block = super().sample(first, count, scratch, room)
        if block is not None and self.gappy:
            Gaps(self.space, self.behavior, self.targets, self.anywhere).refuse(block)
        return block

    def identity(self) -> list[Any]:
        return [self.game.simulator.identity(), self.behavior, self.targets, self.game.starts, self.max_steps]

    def _refresh(self, states: np.ndarray) -> None:
        self.acting.refresh(states, self.behavior[states])

    def move_starts(self, starts: np.ndarray) -> None:
        assert self.game.starts is not None
        self.game.starts[:] = cumulative(starts)
