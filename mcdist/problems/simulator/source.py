"""Episodes from a compiled simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from mcdist.core.episodes import MAX_BLOCK_STEPS, Episodes, in_order
from mcdist.core.labels import label_text
from mcdist.errors import McdistError, UserCodeError
from mcdist.io.usercode import user_code
from mcdist.kernels.lanes import Scratch
from mcdist.problems import gaps
from mcdist.problems.gaps import refuse_table_gaps
from mcdist.problems.pairs import PairOutcomes, PairPolicies
from mcdist.problems.simulator import compiler
from mcdist.problems.simulator.rules import Simulator
from mcdist.problems.simulator.stream import Stream
from mcdist.problems.source import check_rewards, only_state
from mcdist.problems.tabular import TabularSource


def _cumulative(chances: np.ndarray) -> np.ndarray:
    """Running sums that reach exactly 1 at the last entry that can be drawn."""
    sums = chances.cumsum(axis=-1)
    return np.where(sums >= sums[..., -1:], 1.0, sums)


class SimulatedSource(TabularSource):
    cost = 8.0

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
    ) -> None:
        self.simulator, self.space, self.seed, self.anywhere = simulator, simulator.space, seed, anywhere
        self.behavior, self.starts, self.start_state = behavior.copy(), starts, only_state(starts)
        same = [t is None or (not changing and not exploring and np.array_equal(t, behavior)) for t in targets]
        self.targets = [None if on else np.array(t) for t, on in zip(targets, same, strict=True)]
        self.on_policy = tuple(same)
        self.policies = PairPolicies(self.behavior, self.targets, changing)
        # Whether any state has a gap is known once; each block then only looks for visits to one.
        self.gappy = not changing and any(
            t is not None and (((t > 0) & (behavior == 0)).any() or not t.any(axis=1).all()) for t in self.targets
        )
        parts = np.column_stack([np.asarray(c, np.int64) for c in self.space.states.columns.values()])
        self.rules = compiler.Rules(
            behavior=np.empty(behavior.shape),
            certain=np.empty(len(behavior), np.int64),
            starts=np.ones(1) if starts is None else _cumulative(starts),
            start_states=parts[:1] if starts is None else parts,
            exploring=exploring,
            max_steps=max_steps or 2 * MAX_BLOCK_STEPS,
            run_length=0,
        )
        self._refresh(np.arange(len(behavior)))

    def _refresh(self, states: np.ndarray) -> None:
        rows = self.behavior[states]
        choices = np.count_nonzero(rows, axis=1)
        self.rules.behavior[states] = _cumulative(rows)
        self.rules.certain[states] = np.where(choices == 1, rows.argmax(axis=1), np.where(choices, -1, -2))

    def sample(self, first: int, count: int, scratch: Scratch, room: int) -> Episodes | None:
        record = compiler.Record(
            scratch("pair", room, np.uint32),
            scratch("reward", room),
            scratch("lengths", count, np.int64),
            scratch("cut", count, bool),
            scratch("trouble", len(self.simulator.ranges), np.int64),
        )
        steps = self._run(first, record)
        if steps == compiler.NO_ROOM:
            return None
        if steps < 0:
            state = label_text(record.trouble if len(record.trouble) > 1 else record.trouble[0])
            if steps == compiler.NO_POLICY:
                raise McdistError(gaps.lacking("behavior", state))
            raise UserCodeError(f"{self.simulator.name} reached the state {state}, outside {self.simulator.ranges}.")
        check_rewards(record.reward[:steps], self.simulator.name)
        outcomes = PairOutcomes(record.pair[:steps], record.reward[:steps], self.policies)
        if self.rules.exploring:
            chances = outcomes.behavior()
            chances[record.lengths.cumsum() - record.lengths] = 1 / outcomes.actions
            outcomes = PairOutcomes(outcomes.pair, outcomes.reward, self.policies, chances)
        block = in_order(first, record.lengths, record.cut, outcomes, scratch)
        if self.gappy:
            refuse_table_gaps(block, self.space, self.behavior, self.targets, self.anywhere)
        return block

    def _run(self, first: int, record: compiler.Record) -> int:
        loop = compiler.episode_loop(self.simulator, self.starts is not None)
        rules, rng = self.rules._replace(run_length=self.run_length), Stream.new(self.seed)
        with user_code(f"The simulator {self.simulator.name}"):
            try:
                return int(loop(rules, rng, first, record))
            except (NumbaError, UnsupportedBytecodeError) as error:
                raise compiler.compile_error(error, self.simulator.name) from None
            except Exception:
                # Compiled code keeps no traceback, so the episode is played again in Python.
                position = int(rng.state.run) * self.run_length + int(rng.state.index)
                loop.py_func(rules, Stream.new(self.seed), position, record._replace(lengths=record.lengths[:1]))
                raise

    def identity(self) -> list[Any]:
        return [self.simulator.identity(), self.behavior, self.targets, self.starts, self.rules.max_steps]

    def move_starts(self, starts: np.ndarray) -> None:
        self.rules.starts[:] = _cumulative(starts)
