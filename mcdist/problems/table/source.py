"""Episodes sampled from a model's table."""

import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.core.arrays import frozen
from mcdist.core.episodes import MAX_BLOCK_STEPS, Episodes, Outcomes, SummedOutcomes
from mcdist.core.model import Model, Process
from mcdist.kernels.jit import kernel
from mcdist.kernels.scratch import Scratch
from mcdist.problems.pairs import PairPolicies, off_policy
from mcdist.problems.source import LONG_BLOCK_STEPS, SUMMED_STEPS, Shard, only_state
from mcdist.problems.table import alias, forward, summed, wavefront
from mcdist.problems.tabular import TabularSource

SUMMED_EPISODES = 1 << 18  # at most, in a block: an episode may take only nanoseconds
BUILT = ("slots", "rows", "outcomes")  # larger than the model, and quick to make from it
_making = threading.Lock()  # or each thread would make its own copy of a large column


class TableOutcomes(Outcomes):
    """The model's own outcomes. Columns that sampling does not need are made when asked for."""

    def __init__(self, model: Model, shape: tuple[int, int], policies: PairPolicies) -> None:
        self.states, self.actions = shape
        self.model = model
        self.reward = model.reward
        self.log_ratio_bound = policies.log_ratio_bound
        self._behavior, self._targets, self._pair_ratios = policies.behavior, policies.targets, policies.ratios

    def _pairs(self) -> np.ndarray:
        """The number of each pair. The copies of states that exploring starts begin in count as the states."""
        return np.arange(self._behavior.size, dtype=np.uint32) % np.uint32(self.states * self.actions)

    @functools.cached_property
    def pair(self) -> np.ndarray:  # type: ignore[override]
        return self.model.by_outcome(self._pairs())

    @functools.cached_property
    def state(self) -> np.ndarray:
        return self.model.by_outcome(self._pairs() // np.uint32(self.actions))

    def behavior(self) -> np.ndarray:
        return self.model.by_outcome(self._behavior)

    def target(self, index: int) -> np.ndarray | None:
        table = self._targets[index]
        return None if table is None else self.model.by_outcome(table)

    def ratio(self, index: int) -> np.ndarray | None:
        with _making:
            return super().ratio(index)

    def _ratio(self, index: int) -> np.ndarray | None:
        table = self._pair_ratios[index]
        return None if table is None else self.model.by_outcome(table)

    def effects(self) -> np.ndarray:
        """By outcome, its reward and any ratio of the first target, side by side. The idle outcome's row is last."""
        with _making:
            return self._effects

    @functools.cached_property
    def _effects(self) -> np.ndarray:
        ratios = self._pair_ratios[0]
        if ratios is None:
            return np.append(self.reward, 0.0).reshape(-1, 1)
        by_pair = np.column_stack([np.zeros(ratios.size + 1), np.append(ratios, 1.0)])
        effects = np.repeat(by_pair, np.append(np.diff(self.model.offsets), 1), axis=0)
        effects[:-1, 0] = self.reward
        return effects


@kernel
def refresh(
    slots: alias.Slots, rows: alias.StateRows, states: np.ndarray, behavior: np.ndarray, target: Any, ratio: Any
) -> None:
    """Rebuild what depends on the policies, for these states only."""
    actions = behavior.shape[1]
    for state in states:
        alias.fill_row(slots, rows, state, behavior[state])
        if ratio is not None:
            for action in range(actions):
                pair, chance = state * actions + action, behavior[state, action]
                for o in range(rows.offsets[pair], rows.offsets[pair + 1]):
                    ratio[o] = target[state, action] / chance if chance > 0 else 0.0


class TableSource(TabularSource):
    """Samples a model's episodes. With `changing`, rows have room for any policy that `follow` may bring."""

    may_sum = True  # summed episodes have their whole return, and no aggregates

    def __init__(
        self,
        process: Process,
        behavior: np.ndarray,
        targets: Sequence[np.ndarray | None],
        seed: int,
        changing: bool = False,
    ) -> None:
        self.process, self.seed, self.changing = process, seed, changing
        self.space, self.recurs = process.model.space, process.model.recurs
        self.start_state = only_state(process.starts)
        own = np.array if changing else functools.partial(np.require, requirements="CW")  # as `refresh` takes them
        self.behavior = own(process.unroll_behavior(behavior))
        self.targets = [None if target is None else own(process.unroll_target(target)) for target in targets]
        if not changing:
            self.targets = off_policy(self.targets, self.behavior)
        self.on_policy = tuple(target is None for target in self.targets)
        self._build()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in BUILT}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._build()

    def close(self) -> None:
        for name in BUILT:
            vars(self).pop(name, None)

    def _build(self) -> None:
        process = self.process.unrolled if self.changing else self.process.unrolled.until_rest(self.behavior)
        model, starts = process.model, process.starts
        taken = model.space.available if self.changing else self.behavior > 0
        sizes = (np.diff(model.offsets).reshape(taken.shape) * taken).sum(axis=1)
        self.openings = np.flatnonzero(starts).astype(np.int32)
        leads_to = np.append(model.next_state, self.openings)  # each start is an outcome too, after the model's
        address, self.slots, widest = alias.lay_out(np.append(sizes, len(self.openings)), leads_to, len(model.reward))
        room = np.empty(widest), np.empty(widest, np.int64), np.empty(widest, np.int64)
        self.rows = alias.StateRows(address, model.offsets, model.probability, 0, *room)
        refresh(self.slots, self.rows, np.flatnonzero(self.behavior.any(axis=1)), self.behavior, None, None)
        self._set_starts(starts)
        self.outcomes = TableOutcomes(model, self.space.shape, PairPolicies(self.behavior, self.targets, self.changing))
        model.release_scratch()

    def _set_starts(self, starts: np.ndarray) -> None:
        """Fill the row after the states': one action, whose outcomes lead to the start states."""
        row = len(starts)
        address = self.rows.address
        # Read-only like the model's, or `refresh` would be compiled twice.
        offsets = frozen(np.append(np.zeros(row + 1, np.int64), len(self.openings)))
        chances = frozen(starts[self.openings])
        rows = self.rows._replace(offsets=offsets, probability=chances, first_outcome=len(self.rows.probability))
        refresh(self.slots, rows, np.array([row]), np.ones((row + 1, 1)), None, None)
        self.start_row = int(address[row if len(self.openings) > 1 else self.openings[0]])

    def move_starts(self, starts: np.ndarray) -> None:
        self._set_starts(np.append(np.zeros(len(self.behavior) - len(starts)), starts))

    def walk(self) -> wavefront.Walk:
        limit = self.process.max_steps or 2 * MAX_BLOCK_STEPS
        return wavefront.Walk(self.slots, self.start_row, len(self.openings) > 1, limit, self.seed, self.run_length)

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes | None:
        front, episode, outcome, cut = wavefront.make_room(scratch, count, room)
        steps, longest = wavefront.sample(self.walk(), front, first, episode, outcome, cut)
        return None if steps < 0 else Episodes(first, episode[:steps], outcome[:steps], cut, longest, self.outcomes)

    def summed_blocks(self, shard: Shard, scratch: Scratch, gamma: float) -> Iterator[Episodes] | None:
        has_one_weight = all(self.on_policy[1:])
        return self._summed(shard, scratch, gamma) if has_one_weight and self.may_sum else None

    def _summed(self, shard: Shard, scratch: Scratch, gamma: float) -> Iterator[Episodes]:
        walk = self.walk()
        room = forward.make_room(scratch)
        effects = forward.Effects(self.outcomes.effects(), gamma, self.outcomes.log_ratio_bound)
        wave_size = min(wavefront.WAVE, self.block_size(LONG_BLOCK_STEPS))
        size = min(self.block_size(SUMMED_STEPS), SUMMED_EPISODES)
        for first in range(shard.first, shard.stop, size):
            sums = summed.make_sums(scratch, min(size, shard.stop - first))
            steps, scaled = summed.play_waves(walk, effects, room, wave_size, first, sums)
            if steps < 0:  # smaller blocks will fit, or show an episode that does not end
                yield from self.blocks(Shard(first, len(sums.cut)), scratch)
                continue
            weights = [None if same else sums.weight for same in self.on_policy]
            outcomes = SummedOutcomes(sums.gain, weights)
            outcomes.product = sums.product
            outcomes.exponent = sums.exponent if scaled else None
            yield outcomes.block(first, sums.cut, steps)

    def identity(self) -> list[object]:
        return [self.process.identity(), self.behavior, self.targets]

    def _refresh(self, states: np.ndarray) -> None:
        refresh(self.slots, self.rows, states, self.behavior, self.targets[0], self.outcomes.ratio(0))
