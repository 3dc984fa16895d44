"""A staged log as a source."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.core import coverage
from mcdist.core.episodes import Episodes, Outcomes, in_order, look_up
from mcdist.core.model import TOLERANCE
from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import Scratch
from mcdist.policies.base import RowPolicy
from mcdist.problems.log.staged import Chunk, Numbering, StagedLog
from mcdist.problems.pairs import PairOutcomes, PairPolicies
from mcdist.problems.source import Shard, Snapshot, Source


@kernel
def _unpack(
    numbering: Numbering, state: Any, action: np.ndarray, stored: np.ndarray, pair: np.ndarray, reward: np.ndarray
) -> None:
    """Copying the rewards in order brings them into the cache faster than the backward pass would."""
    for i in range(len(action)):
        base = np.uint32(0) if state is None else numbering.state_base[np.uint32(state[i])]
        pair[i], reward[i] = base + numbering.action[np.uint32(action[i])], stored[i]


def _chances(policy: RowPolicy, piece: Chunk) -> np.ndarray:
    """The probability of each row's action."""
    parts = [piece[column] if share == 1 else share * piece[column] for column, share in policy.shares.items()]
    if policy.table is not None:
        parts.append(look_up(policy.table, piece["pair"]))
    return sum(parts[1:], parts[0])


class LogSource(Source):
    """The learner holds the rows, and sends each shard's along with it. A target is None where it is the behavior."""

    cost = 4.0
    proven_gaps: coverage.Gaps | None = None  # None where gaps are not refused, as while learning

    def __init__(self, log: StagedLog, behavior: RowPolicy, targets: Sequence[RowPolicy | None]) -> None:
        self.log, self.space, self.numbering, self.behavior = log, log.space, log.numbering, behavior
        self.on_policy = tuple(target is None for target in targets)
        self.length, self.recurs, self.start_state = log.steps / log.episodes, log.steps > log.episodes, log.start_state
        self.usual = log.usual if behavior.table is None else behavior.table
        self.has_certain_rows = bool((log.greatest >= 1).any())
        self._set_targets(targets)

    def _set_targets(self, targets: Sequence[RowPolicy | None]) -> None:
        """Where all targets are tables, a ratio is one look-up."""
        self.targets, self.tables = list(targets), [None if target is None else target.table for target in targets]
        by_row = any(target and target.shares for target in targets)
        self.policies = None if by_row else PairPolicies(self.usual, self.tables)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "log"}

    def load(self, shard: Shard) -> Shard:
        return shard._replace(payload=self.log.pieces(shard.first, shard.stop))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        first = shard.first
        for piece in shard.payload:
            block = in_order(first, piece["lengths"], piece["cut"], self._outcomes(piece, scratch), scratch)
            if self.proven_gaps is not None:
                self.proven_gaps.refuse(block)
                self._refuse_certain_rows(block, self.proven_gaps.everywhere)
            yield block
            first += len(block.cut)

    def _outcomes(self, piece: Chunk, scratch: Scratch) -> Outcomes:
        size = len(piece["action"])
        pair, reward = scratch("pair", size, np.uint32), scratch("reward", size)
        _unpack(self.numbering, piece.get("state"), piece["action"], piece["reward"], pair, reward)
        if self.policies:
            return PairOutcomes(pair, reward, self.policies, piece.get("behavior"))
        piece = {**piece, "pair": pair}
        if "behavior" not in piece:
            piece["behavior"] = look_up(self.usual, pair)
        targets = [None if target is None else _chances(target, piece) for target in self.targets]
        return Outcomes(pair, self.space.shape, reward, piece["behavior"], targets)

    def _refuse_certain_rows(self, block: Episodes, everywhere: bool) -> None:
        """A row whose action had the probability 1 proves that no other could be taken there."""
        outcomes = block.outcomes
        for index in range(len(self.targets)) if self.has_certain_rows else ():
            target = outcomes.target(index)
            if target is None:
                continue
            row = coverage.first_gap(block, index, (outcomes.behavior() >= 1) & (target < 1 - TOLERANCE), everywhere)
            if row is not None:
                state, action = divmod(int(outcomes.pair[row]), outcomes.actions)
                advice = "The log gives it the probability 1. If that is not the real one, use behavior=estimate."
                others = f"actions other than {self.space.actions.name(action)}"
                raise coverage.uncovered(self.space.states.name(state), others, advice)

    def policy(self, target: int) -> np.ndarray:
        policy = self.targets[target] or self.behavior
        if policy.table is None or policy.shares:
            raise McdistError(
                "doubly_robust needs the whole target policy, not one probability a row. Give target=FILE."
            )
        return policy.table

    def identity(self) -> list[Any]:
        policies = [self.behavior, *(target or self.behavior for target in self.targets)]
        spelt = [[p.table, p.shares.get("behavior", 0.0), p.shares.get("stated", 0.0)] for p in policies]
        return [self.log.digest(), spelt]

    def follow(self, snapshot: Snapshot) -> None:
        self._set_targets([RowPolicy(snapshot.target)])
