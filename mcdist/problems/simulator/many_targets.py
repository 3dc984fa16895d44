"""Many targets that are functions, off-policy. The behavior's episodes are played once for each group of them.

Each target adds to the compiled code, and compiling grows faster than its length.
"""

from collections.abc import Sequence

import numpy as np

from mcdist.core.episodes import sort_by_episode
from mcdist.kernels.scratch import Scratch
from mcdist.problems.simulator.game import Game
from mcdist.problems.simulator.sharing import Programs
from mcdist.problems.simulator.source import SimulatorSource
from mcdist.problems.simulator.wave import FIRST_WEIGHT, EpisodeTotals, StepRecord
from mcdist.problems.source import SUMMED_STEPS

BLOCK_NUMBERS = 1 << 23  # at most, of the targets' weights or probabilities in a block


class ManyTargetsSource(SimulatorSource):
    """Plays games that differ only in their targets. Those of the later ones stand after the first game's."""

    def __init__(self, games: Sequence[Game], on_policy: Sequence[bool], seed: int, programs: Programs) -> None:
        super().__init__(games[0], on_policy, seed, programs)
        self.later = [SimulatorSource(game, [False] * game.acting.weights, seed, programs) for game in games[1:]]
        self.weights = sum(game.acting.weights for game in games)
        self.chances = 1 + self.weights

    def block_size(self, steps: int) -> int:
        numbers = self.weights * (1 if steps == SUMMED_STEPS else self.length)  # of an episode
        return min(super().block_size(steps), 1 << int(np.log2(max(BLOCK_NUMBERS / numbers, 1))))

    def _play(self, first: int, count: int, record: StepRecord, scratch: Scratch) -> tuple[int | None, EpisodeTotals]:
        own = self.game.acting.weights
        steps, totals = super()._play(first, count, record._replace(chances=record.chances[: 1 + own]), scratch)
        if steps is None:
            return None, totals
        cut, sums = totals.cut.copy(), totals.sums.copy()  # the later games use the same buffers
        weights: list[np.ndarray] = []
        order = _by_episode(record, steps, count)
        for source in self.later:
            source.run_length = self.run_length
            its_record = _like(record, source.chances)
            _, its_totals = source._play(first, count, its_record, scratch)
            if record.room:  # a game's steps come in an order of its own
                row = 1 + own + len(weights)
                its_order = _by_episode(its_record, steps, count)
                record.chances[row : row + source.weights, order] = its_record.chances[1:, its_order]
            weights += list(its_totals.weights(source.weights).copy())
        before, figures = np.split(sums, [FIRST_WEIGHT + own])
        return steps, EpisodeTotals(cut, np.vstack([before, *weights, figures]))


def _like(record: StepRecord, policies: int) -> StepRecord:
    """An empty record with as much room, for so many policies."""
    if not record.room:
        return record
    episode, pair, reward = map(np.empty_like, (record.episode, record.pair, record.reward))
    return StepRecord(record.room, episode, pair, reward, np.empty((policies, len(reward))))


def _by_episode(record: StepRecord, steps: int, episodes: int) -> np.ndarray:
    """The places of the recorded steps, one episode's after another's."""
    order = np.empty(steps if record.room else 0, np.uint32)
    sort_by_episode(record.episode[: len(order)], order, np.empty(episodes + 1, np.uint32))
    return order
