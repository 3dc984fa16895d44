"""Stored episodes as a source: their rows, with the probability that each policy gives to each row's action."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mcdist.core.columns import LogRows
from mcdist.core.episodes import Episodes, NeverTaken, Outcomes, in_order, look_up
from mcdist.core.features import Features
from mcdist.errors import McdistError
from mcdist.kernels.scratch import Scratch
from mcdist.policies.rows import NEEDS_TABLE, LazyTable, RowPolicy
from mcdist.problems.pairs import PairOutcomes, PairPolicies
from mcdist.problems.source import Shard, Snapshot, Source
from mcdist.store.stored import StoredEpisodes, StoredRows


class SlicedAtPairs(LazyTable):
    """A table that is too large to hold, with its entries at the sorted `pairs` that occur."""

    def __init__(self, table: LazyTable, pairs: np.ndarray, entries: np.ndarray) -> None:
        super().__init__(table.rows, table.states)
        self.pairs, self.entries = pairs, entries


def _at(table: np.ndarray | SlicedAtPairs, pair: np.ndarray) -> np.ndarray:
    if isinstance(table, SlicedAtPairs):
        return table.entries[np.searchsorted(table.pairs, pair)]
    return look_up(table, pair)


def _never_taken(distribution: np.ndarray, is_taken: np.ndarray, share: float) -> NeverTaken | None:
    """What a target gives to actions that the log never took.

    A row with no probability at all has an action without a number, since nothing named it beforehand.
    """
    by_row = distribution[:, ~is_taken].sum(axis=1)
    if distribution.sum() < len(distribution) - 0.5:
        by_row += ~distribution.any(axis=1)
    return NeverTaken(share * by_row, distribution.any(axis=0) & ~is_taken) if by_row.any() else None


@dataclass
class StoredPolicies:
    """The policies of a stored source. A target is None where it is the behavior."""

    behavior: RowPolicy
    targets: Sequence[RowPolicy | None]
    usual: np.ndarray | SlicedAtPairs | None = None  # the behavior by pair, for rows that lack its probability
    is_steady: bool = False  # every row has the `usual` probability


class _SparseOutcomes(Outcomes):
    cell_pairs: np.ndarray

    def pair_cells(self) -> tuple[np.ndarray, int]:
        return np.searchsorted(self.cell_pairs, self.pair).astype(np.uint32), len(self.cell_pairs)


class StoredSource(Source):
    """Blocks of stored episodes. Each shard says where its rows are."""

    taken_actions: np.ndarray | None = None  # if blocks are to say where a target takes any other
    saved_columns: Callable[[StoredRows], Mapping[str, object]] | None = None  # if the rows are saved again

    def __init__(
        self, stored: StoredEpisodes, policies: StoredPolicies, checksum: Callable[[], Sequence[object]]
    ) -> None:
        """`checksum` gives the source's identity."""
        self.stored, self.checksum = stored, checksum  # which stay with the learner
        self.read = stored.read
        self.space = stored.space
        self.length = stored.steps / stored.episodes
        self.cost = stored.cost
        self.python = stored.runs_user_code
        self.recurs, self.start_state = stored.recurs, stored.start_state
        self.shard_starts, self.shard_stops = stored.shard_starts, stored.shard_stops
        self.features = stored.features
        self.on_policy = tuple(target is None for target in policies.targets)
        self.checks: list[Callable[[Episodes], None]] = []  # each may refuse a block
        self.behavior, self.usual, self.is_steady = policies.behavior, policies.usual, policies.is_steady
        self._aim_at(policies.targets)

    def _aim_at(self, targets: Sequence[RowPolicy | None]) -> None:
        """Take these as the targets. Where all depends on the pair alone, a ratio is one look-up."""
        self.targets = list(targets)
        self._by_pair: PairPolicies | None = None
        any_by_row = any(target and target.by_row for target in targets)
        if self.is_steady and isinstance(self.usual, np.ndarray) and not any_by_row:
            self._by_pair = PairPolicies(self.usual, [target.table if target else None for target in targets])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("stored", "checksum")}

    def load(self, shard: Shard) -> Shard:
        return shard._replace(payload=self.stored.stretch(shard.first, shard.stop))

    def blocks(self, shard: Shard, scratch: Scratch) -> Iterator[Episodes]:
        first = shard.first
        for rows in self.read(shard.payload):
            outcomes = self._outcomes(first, rows)
            outcomes.policy_columns = rows.columns
            outcomes.outputs = rows.outputs
            outcomes.features = self._features(rows)
            outcomes.users = rows.columns.get("users")
            outcomes.next_state = rows.columns.get("next_state")
            if self.saved_columns:
                outcomes.saved_columns = self.saved_columns(rows)
            block = in_order(first, rows.lengths, rows.cut, outcomes, scratch)
            block.count, block.cluster, block.segment = rows.count, rows.cluster, rows.segment
            block.summed_steps = rows.summed_steps
            for check in self.checks:
                check(block)
            yield block
            first += len(rows.lengths)

    def _outcomes(self, first: int, rows: StoredRows) -> Outcomes:
        if self._by_pair and self.numbering.cell_pairs is None:
            return PairOutcomes(rows.pair, rows.reward, self._by_pair)
        chances = dict(rows.chances)
        if "behavior" not in chances and self.usual is not None:
            chances["behavior"] = _at(self.usual, rows.pair)
        if self.behavior.computed:
            chances["behavior"], _ = self._chances(self.behavior, first, rows, chances)
        answers = [self._chances(target, first, rows, chances) if target else (None, None) for target in self.targets]
        targets = [of_action for of_action, _ in answers]
        if self.numbering.cell_pairs is None:
            outcomes = Outcomes(rows.pair, self.space.shape, rows.reward, chances["behavior"], targets)
        else:
            outcomes = _SparseOutcomes(rows.pair, self.space.shape, rows.reward, chances["behavior"], targets)
            outcomes.cell_pairs = self.numbering.cell_pairs
        outcomes.never_taken = {target: beyond for target, (_, beyond) in enumerate(answers) if beyond}
        return outcomes

    def _chances(
        self, policy: RowPolicy, first: int, rows: StoredRows, known: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, NeverTaken | None]:
        """The probability of each row's action, and of any actions that the log never took."""
        parts = [known[column] if share == 1 else share * known[column] for column, share in policy.shares.items()]
        if policy.table is not None:
            parts.append(_at(policy.table, rows.pair))
        never_taken = None
        for share, computed in policy.computed:
            shown = self._shown(first, rows, known["behavior"])
            if self.taken_actions is None or not computed.may_leave(self.taken_actions):
                parts.append(share * computed(shown))
                continue
            distribution = computed.distribution(shown)
            parts.append(share * distribution[np.arange(len(distribution)), shown.action])
            never_taken = _never_taken(distribution, self.taken_actions, share)  # a target has one such part at most
        return sum(parts[1:], parts[0]), never_taken

    def _features(self, rows: StoredRows) -> Features | None:
        return Features(self.features, rows.columns["features"]) if self.features else None

    def _shown(self, first: int, rows: StoredRows, behavior: np.ndarray) -> LogRows:
        """The rows as a policy is shown them."""
        state, action = np.divmod(rows.pair.view(np.int32), np.int32(len(self.space.actions)))
        by_row = state, action, rows.reward, behavior, rows.columns, self._features(rows)
        return LogRows(first, rows.lengths, rows.cut, *by_row, rows.count, rows.cluster)

    def policy(self, target: int) -> np.ndarray:
        policy = self.targets[target] or self.behavior
        if "behavior" in policy.shares:
            raise McdistError(
                "This estimator needs each target's whole policy, but a target here is the logged behavior or a "
                "blend with it, and a log has only its probability of the action taken. Set behavior=estimate, "
                "or choose another estimator."
            )
        if policy.table is None or policy.by_row:
            raise McdistError(NEEDS_TABLE)
        return policy.table

    def identity(self) -> list[object]:
        return list(self.checksum())

    def follow(self, snapshot: Snapshot) -> None:
        self._aim_at([RowPolicy(snapshot.target)])
