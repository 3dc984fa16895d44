"""A staged log as a source."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.core import coverage
from mcdist.core.columns import LogRows
from mcdist.core.episodes import Episodes, Outcomes, in_order, look_up
from mcdist.core.model import TOLERANCE
from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import Scratch
from mcdist.policies.base import RowPolicy
from mcdist.problems.log.parse import FURTHER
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


def _further(piece: Chunk) -> dict[str, np.ndarray]:
    return {name.removeprefix(FURTHER): values for name, values in piece.items() if name.startswith(FURTHER)}


def _rows(first: int, piece: Chunk, actions: int) -> LogRows:
    state, action = np.divmod(piece["pair"], np.uint32(actions))
    by_row = state, action, piece["reward"], piece["behavior"], _further(piece)
    return LogRows(first, piece["lengths"], piece["cut"], *by_row)


def head(log: StagedLog, most_rows: int) -> LogRows:
    """The first episodes that fit in so many rows, and at least one."""
    pieces: list[Chunk] = []
    first, room = 0, most_rows
    while first < log.episodes and room > 0:
        for piece in log.pieces(first, min(first + (1 << 16), log.episodes)):
            piece["pair"] = np.empty(len(piece["action"]), np.uint32)
            reward = np.empty(len(piece["action"]))
            _unpack(
                log.numbering, piece.pop("state", None), piece.pop("action"), piece["reward"], piece["pair"], reward
            )
            pieces.append({"behavior": look_up(log.usual, piece["pair"])} | piece)
            first, room = first + len(piece["cut"]), room - len(reward)
    whole = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    ends = whole["lengths"].cumsum()
    episodes = max(int(np.searchsorted(ends, most_rows, "right")), 1)
    kept = {
        name: values[: episodes if name in ("lengths", "cut") else ends[episodes - 1]] for name, values in whole.items()
    }
    return _rows(0, kept, len(log.space.actions))


def _chances(policy: RowPolicy, piece: Chunk, rows: LogRows | None) -> np.ndarray:
    """The probability of each row's action."""
    parts = [piece[column] if share == 1 else share * piece[column] for column, share in policy.shares.items()]
    if policy.table is not None:
        parts.append(look_up(policy.table, piece["pair"]))
    parts += [share * chances(rows) for share, chances in policy.computed if rows]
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
        self.column_labels = log.column_labels
        self._set_targets(targets)

    def _set_targets(self, targets: Sequence[RowPolicy | None]) -> None:
        """Where all targets are tables, a ratio is one look-up."""
        self.targets, self.tables = list(targets), [None if target is None else target.table for target in targets]
        by_row = any(target and target.by_row for target in targets) or bool(self.behavior.computed)
        self.policies = None if by_row else PairPolicies(self.usual, self.tables)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "log"}

    def load(self, shard: Shard) -> Shard:
        return shard._replace(payload=self.log.pieces(shard.first, shard.stop))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        first = shard.first
        for piece in shard.payload:
            outcomes = self._outcomes(first, piece, scratch)
            outcomes.columns = _further(piece)
            block = in_order(first, piece["lengths"], piece["cut"], outcomes, scratch)
            if self.proven_gaps is not None:
                self.proven_gaps.refuse(block)
                self._refuse_certain_rows(block, self.proven_gaps.everywhere)
            yield block
            first += len(block.cut)

    def _outcomes(self, first: int, piece: Chunk, scratch: Scratch) -> Outcomes:
        size = len(piece["action"])
        pair, reward = scratch("pair", size, np.uint32), scratch("reward", size)
        _unpack(self.numbering, piece.get("state"), piece["action"], piece["reward"], pair, reward)
        if self.policies:
            return PairOutcomes(pair, reward, self.policies, piece.get("behavior"))
        piece = {**piece, "pair": pair}
        if "behavior" not in piece:
            piece["behavior"] = look_up(self.usual, pair)
        is_computed = any(policy and policy.computed for policy in (self.behavior, *self.targets))
        rows = _rows(first, piece, len(self.space.actions)) if is_computed else None
        if self.behavior.computed:
            piece["behavior"] = _chances(self.behavior, piece, rows)
        targets = [None if target is None else _chances(target, piece, rows) for target in self.targets]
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
        if policy.table is None or policy.by_row:
            raise McdistError(
                "This estimator needs the whole target policy, not one probability a row. Give target=FILE."
            )
        return policy.table

    def departure(self, target: int) -> np.ndarray:
        policy = self.targets[target] or self.behavior
        is_blend = policy.shares.keys() == {"behavior"} and not policy.computed
        return policy.table if is_blend and policy.table is not None else self.policy(target)

    def identity(self) -> list[Any]:
        policies = [self.behavior, *(target or self.behavior for target in self.targets)]
        spelt = [[p.table, p.shares.get("behavior", 0.0), p.shares.get("stated", 0.0)] for p in policies]
        computed = [[share, chances.identity()] for policy in policies for share, chances in policy.computed]
        return [self.log.digest(), spelt, *computed]

    def follow(self, snapshot: Snapshot) -> None:
        self._set_targets([RowPolicy(snapshot.target)])
