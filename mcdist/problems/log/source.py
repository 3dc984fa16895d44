"""A staged log as a source."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mcdist.core import coverage
from mcdist.core.arrays import dense_rows
from mcdist.core.columns import LogRows
from mcdist.core.episodes import Episodes, Outcomes, in_order, look_up
from mcdist.errors import McdistError
from mcdist.kernels.lanes import Scratch
from mcdist.policies.base import RowPolicy, Sliced
from mcdist.problems.log import groups
from mcdist.problems.log.chunks import Chunk, gathered, joined
from mcdist.problems.log.evidence import judge
from mcdist.problems.log.reading import FURTHER
from mcdist.problems.log.staged import StagedLog
from mcdist.problems.log.stretch import BLOCK_ROWS
from mcdist.problems.pairs import PairOutcomes, PairPolicies
from mcdist.problems.source import Shard, Snapshot, Source


def shares(log: StagedLog) -> np.ndarray:
    """Of each pair that the log has, in its state's rows."""
    return log.counts.rows / log.visits[log.counts.state]


def by_pair(log: StagedLog, values: np.ndarray) -> Any:
    """A table by state and action, from a value for each pair that the log has."""
    rows = functools.partial(dense_rows, log.counts.state, log.counts.action, values, width=len(log.space.actions))
    return Sliced.if_large(rows, log.space)


def _further(piece: Chunk) -> dict[str, np.ndarray]:
    return {name.removeprefix(FURTHER): values for name, values in piece.items() if name.startswith(FURTHER)}


def _rows(first: int, piece: Chunk) -> LogRows:
    state = piece.get("state", np.zeros_like(piece["action"]))
    further, lengths = _further(piece), piece["lengths"]
    by_row = state, piece["action"], piece["reward"], piece["behavior"], further, further.get("features")
    count = groups.counts(further.get("count"), lengths)
    cluster = groups.of_episodes("cluster", further.get("cluster"), lengths)
    return LogRows(first, lengths, piece["cut"], *by_row, count, cluster)


def head(log: StagedLog, most_rows: int) -> LogRows:
    """The first episodes that fit in so many rows, and at least one."""
    source, pieces, rows = LogSource(log, RowPolicy(), []), [], 0
    for piece in log.stretch(0, log.episodes).chunks():
        pieces.append(source.with_pairs(piece))
        if (rows := rows + len(piece["reward"])) >= most_rows:
            break
    whole = joined(pieces)
    ends = whole["lengths"].cumsum()
    episodes = max(int(np.searchsorted(ends, most_rows, "right")), 1)
    return _rows(
        0, {name: x[: episodes if name in ("lengths", "cut") else ends[episodes - 1]] for name, x in whole.items()}
    )


class _LoggedOutcomes(Outcomes):
    cell_pairs: np.ndarray | None = None

    def pair_cells(self) -> tuple[np.ndarray, int]:
        if self.cell_pairs is None:
            return super().pair_cells()
        return np.searchsorted(self.cell_pairs, self.pair).astype(np.uint32), len(self.cell_pairs)


class LogSource(Source):
    """Each shard says where its rows are. A target is None where it is the behavior."""

    cost = 4.0
    proven_gaps: coverage.TableCoverage | None = None  # None where gaps are not refused, as while learning
    refuses_never_taken = False

    def __init__(
        self, log: StagedLog, behavior: RowPolicy, targets: Sequence[RowPolicy | None], estimated: bool = False
    ) -> None:
        self.log, self.space, self.behavior, self.targets = log, log.space, behavior, list(targets)
        self.on_policy = tuple(target is None for target in targets)
        self.length, self.recurs, self.start_state = log.steps / log.episodes, log.steps > log.episodes, log.start_state
        self.shard_stops, self.column_labels = log.shard_stops, log.column_labels
        self.is_taken = np.bincount(log.counts.action, minlength=len(log.space.actions)) > 0
        self.has_certain_rows = bool((log.counts.greatest >= 1).any()) and not log.parser.actions.have_densities
        self.judged = [None if x is None or x.table is None else judge(log, x.table, estimated) for x in targets]
        # A table that is not held whole is looked up among the pairs that the log has.
        self.logged = (log.counts.state * len(log.space.actions) + log.counts.action).view(np.uint32)
        self.chances = [judged and judged.chances for judged in self.judged]
        self.usual = log.counts.least
        if not log.parser.reading.needs_behavior:
            self.usual = shares(log) if behavior.table is None else judge(log, behavior.table, True).chances
        self.usual_table = by_pair(log, self.usual)
        # Where all depends on the pair alone, a ratio is one look-up.
        varies = (log.counts.least < log.counts.greatest).any() or behavior.computed or log.parser.reading.summing
        self.is_by_pair = not (varies or isinstance(self.usual_table, Sliced) or any(x and x.by_row for x in targets))
        self._policies = PairPolicies(self.usual_table, [x.table if x else None for x in self.targets])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("log", "judged")}

    def load(self, shard: Shard) -> Shard:
        return shard._replace(payload=self.log.stretch(shard.first, shard.stop))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        first = shard.first
        for piece in map(joined, gathered(shard.payload.chunks(), BLOCK_ROWS // 2)):
            outcomes = self._outcomes(first, piece)
            further, lengths = _further(piece), piece["lengths"]
            outcomes.policy_columns = further
            outcomes.features, outcomes.next_state = further.get("features"), further.get("next_state")
            block = in_order(first, lengths, piece["cut"], outcomes, scratch)
            block.count = groups.counts(further.get("count"), lengths)
            block.cluster = groups.of_episodes("cluster", further.get("cluster"), lengths)
            block.segment = groups.of_first_rows(further.get("by"), lengths)
            block.summed_steps = int(piece["steps"].sum()) if "steps" in piece else None
            if self.proven_gaps is not None:
                self.proven_gaps.check(block)
                if self.has_certain_rows:
                    everywhere = self.proven_gaps.coverage.everywhere
                    coverage.check_certain_steps(block, len(self.targets), self.space, everywhere)
            yield block
            first += len(block.cut)

    def with_pairs(self, piece: Chunk) -> Chunk:
        """With each row's `pair`, and its `behavior` if the log has none."""
        if "steps" in piece:  # episodes that were summed, whose weight stands as `stated`
            return piece | {"pair": np.zeros(len(piece["steps"]), np.uint32), "behavior": np.ones(len(piece["steps"]))}
        pair = (
            piece["state"] * np.int32(len(self.space.actions)) + piece["action"]
            if "state" in piece
            else piece["action"]
        )
        piece = piece | {"pair": pair.view(np.uint32)}
        if "behavior" not in piece:
            piece["behavior"] = self._look_up(self.usual_table, self.usual, piece["pair"])
        return piece

    def _look_up(self, table: Any, logged: Any, pair: np.ndarray) -> np.ndarray:
        return logged[np.searchsorted(self.logged, pair)] if isinstance(table, Sliced) else look_up(table, pair)

    def _chances(self, policy: RowPolicy, logged: Any, first: int, piece: Chunk) -> np.ndarray:
        """The probability of each row's action."""
        parts = [piece[column] if share == 1 else share * piece[column] for column, share in policy.shares.items()]
        if policy.computed and self.refuses_never_taken:
            self._refuse_never_taken(policy, _rows(first, piece))
        if policy.table is not None:
            parts.append(self._look_up(policy.table, logged, piece["pair"]))
        parts += [share * chances(_rows(first, piece)) for share, chances in policy.computed]
        return sum(parts[1:], parts[0])

    def _refuse_never_taken(self, policy: RowPolicy, rows: LogRows) -> None:
        """A policy by row has no table for `judge`. A written chance tells of the logged action alone."""
        for _, part in policy.computed:
            if not part.written:
                coverage.check_actions(part.distribution(rows), self.is_taken, self.space.actions)

    def _outcomes(self, first: int, piece: Chunk) -> Outcomes:
        piece = self.with_pairs(piece)
        if self.is_by_pair and self.cell_pairs is None:
            return PairOutcomes(piece["pair"], piece["reward"], self._policies)
        if self.behavior.computed:
            piece["behavior"] = self._chances(self.behavior, None, first, piece)
        targets = [
            None if x is None else self._chances(x, logged, first, piece)
            for x, logged in zip(self.targets, self.chances, strict=True)
        ]
        outcomes = _LoggedOutcomes(piece["pair"], self.space.shape, piece["reward"], piece["behavior"], targets)
        outcomes.cell_pairs = self.cell_pairs
        return outcomes

    def policy(self, target: int) -> Any:
        policy = self.targets[target] or self.behavior
        if policy.table is None or policy.by_row:
            raise McdistError(
                "This estimator needs the whole target policy, not one probability a row. Give target=FILE."
            )
        return policy.table

    def departure(self, target: int) -> Any:
        policy = self.targets[target] or self.behavior
        is_blend = policy.shares.keys() == {"behavior"} and not policy.computed
        return policy.table if is_blend and policy.table is not None else self.policy(target)

    def identity(self) -> list[Any]:
        policies = [self.behavior, *(target or self.behavior for target in self.targets)]
        spelt: list[Any] = [[p.shares.get("behavior", 0.0), p.shares.get("stated", 0.0)] for p in policies]
        spelt += [[p.table] for p in policies if not isinstance(p.table, Sliced)]
        spelt += [[x.chances, x.gaps, *x.never_logged] for x in self.judged if x]
        computed = [[share, chances.identity()] for policy in policies for share, chances in policy.computed]
        return [self.log.digest(), spelt, *computed]

    def follow(self, snapshot: Snapshot) -> None:
        self.targets = [RowPolicy(snapshot.target)]
        self._policies = PairPolicies(self.usual_table, [snapshot.target])
