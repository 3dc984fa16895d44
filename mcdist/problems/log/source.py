"""A staged log as a source, and what the log itself says about coverage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdist.core.episodes import Episodes, Outcomes, in_order, look_up
from mcdist.core.model import TOLERANCE
from mcdist.errors import McdistError
from mcdist.kernels.jit import kernel
from mcdist.kernels.lanes import Scratch
from mcdist.problems import gaps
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


@dataclass
class RowPolicy:
    """A table by state and action, plus shares of the log's own columns."""

    table: np.ndarray | None = None
    behavior: float = 0.0
    stated: float = 0.0  # of target_prob

    def __rmul__(self, share: float) -> "RowPolicy":
        return RowPolicy(None if self.table is None else share * self.table, share * self.behavior, share * self.stated)

    def __add__(self, other: "RowPolicy") -> "RowPolicy":
        tables: list[Any] = [table for table in (self.table, other.table) if table is not None]
        return RowPolicy(
            sum(tables[1:], tables[0]) if tables else None, self.behavior + other.behavior, self.stated + other.stated
        )

    def of(self, piece: Chunk) -> np.ndarray:
        parts = [
            piece[name] if share == 1 else share * piece[name]
            for name, share in (("behavior", self.behavior), ("stated", self.stated))
            if share
        ]
        parts += [] if self.table is None else [look_up(self.table, piece["pair"])]
        return sum(parts[1:], parts[0])


class LogSource(Source):
    """The learner holds the rows, and sends each shard's along with it."""

    cost = 4.0

    def __init__(
        self, log: StagedLog, behavior: RowPolicy, targets: Sequence[RowPolicy], anywhere: bool | None
    ) -> None:
        """`anywhere` says where gaps are refused: None is nowhere, as while learning."""
        self.log, self.space, self.behavior, self.targets = log, log.space, behavior, list(targets)
        self.on_policy = tuple(target is behavior for target in targets)
        self.length, self.recurs, self.start_state = log.steps / log.episodes, log.steps > log.episodes, log.start_state
        self.numbering = log.numbering
        self.anywhere = anywhere if behavior.table is None else None
        self.usual = log.usual if behavior.table is None else behavior.table
        self._tabulate()
        self.has_certain_rows = bool((log.greatest >= 1).any())
        logged, visits = log.count > 0, log.count.sum(axis=1)
        constant = (~logged | (log.greatest - log.least <= TOLERANCE)).all(axis=1)
        complete = constant & (log.greatest.sum(axis=1) >= 1 - TOLERANCE)
        unlogged = [None if t.table is None else np.where(logged, 0, t.table) for t in targets]
        self.unsupported = [None if x is None else float((x.sum(axis=1) * visits).sum() / log.steps) for x in unlogged]
        # By target and state: an action that the behavior is shown never to take, or -1.
        self.left_out = [
            None if x is None else np.where(complete & x.any(axis=1), x.argmax(axis=1), -1) for x in unlogged
        ]

    def _tabulate(self) -> None:
        """Where all targets are tables, a ratio is one look-up."""
        tables = [None if on else target.table for on, target in zip(self.on_policy, self.targets, strict=True)]
        by_row = any(not on and (t.behavior or t.stated) for on, t in zip(self.on_policy, self.targets, strict=True))
        self.policies = None if by_row else PairPolicies(self.usual, tables)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "log"}

    def load(self, shard: Shard) -> Shard:
        return shard._replace(payload=self.log.pieces(shard.first, shard.stop))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        first = shard.first
        for piece in shard.payload:
            block = in_order(first, piece["lengths"], piece["cut"], self._outcomes(piece, scratch), scratch)
            for index, on in enumerate(self.on_policy):
                if not on and self.anywhere is not None:
                    self._refuse_gaps(block, index, self.anywhere)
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
        targets = [None if on else t.of(piece) for on, t in zip(self.on_policy, self.targets, strict=True)]
        return Outcomes(pair, self.space.shape, reward, piece["behavior"], targets)

    def _refuse_gaps(self, block: Episodes, index: int, anywhere: bool) -> None:
        outcomes, left_out, states, actions = (
            block.outcomes,
            self.left_out[index],
            self.space.states,
            self.space.actions,
        )

        def never_logged(step: int) -> str:
            assert left_out is not None
            advice = "The logged probabilities there already sum to 1 without it, so this log cannot judge that target."
            return gaps.uncovered(
                states.name(outcomes.state[step]), actions.name(left_out[outcomes.state[step]]), advice
            )

        def certain(step: int) -> str:
            state, action = divmod(int(outcomes.pair[step]), outcomes.actions)
            return (
                f"The behavior does not cover the target: in state {states.name(state)} the log gives action "
                f"{actions.name(action)} the probability 1, and the target takes others too. "
                "If the logged probabilities are not the real ones, use behavior=estimate."
            )

        if left_out is not None and left_out.max() >= 0:
            gaps.refuse_gaps(block, index, left_out.take(outcomes.state) >= 0, anywhere, never_logged)
        if self.has_certain_rows and (target := outcomes.target(index)) is not None:
            gaps.refuse_gaps(block, index, (outcomes.behavior() >= 1) & (target < 1 - TOLERANCE), anywhere, certain)

    def policy(self, target: int) -> np.ndarray:
        policy = self.targets[target]
        if policy.table is None or policy.behavior or policy.stated:
            raise McdistError(
                "doubly_robust needs the whole target policy, not one probability a row. Give target=FILE."
            )
        return policy.table

    def identity(self) -> list[Any]:
        return [self.log.digest(), [list(vars(policy).values()) for policy in (self.behavior, *self.targets)]]

    def follow(self, snapshot: Snapshot) -> None:
        self.targets = [RowPolicy(snapshot.target)]
        self._tabulate()
