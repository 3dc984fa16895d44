"""The stored source of a checked log, whose counts say what is known of its probabilities by state and action."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mcdist.core.arrays import dense_rows
from mcdist.core.space import Space
from mcdist.ingest.log import CheckedLog
from mcdist.policies.base import States
from mcdist.policies.logged import LogPolicy
from mcdist.policies.rows import LazyTable, RowPolicy
from mcdist.problems.stored.evidence import TableEvidence, evidence_on
from mcdist.problems.stored.source import SlicedAtPairs, StoredPolicies, StoredSource
from mcdist.store.stored import StoredEpisodes

SEGMENT_ROWS = 2000  # in a block, beside which the calls for a segment cost little
BLOCK_CELLS = 1 << 23
OWN_COLUMNS = 8  # that any block has, beside its features and its targets' ratios


def by_pair(log: CheckedLog, values: np.ndarray) -> np.ndarray | SlicedAtPairs:
    """A table by state and action, from a value for each pair that the log has."""
    rows = functools.partial(dense_rows, log.counts.state, log.counts.action, values, width=len(log.space.actions))
    return _with_entries(log, LazyTable.if_large(rows, log.space), values)


def _with_entries(log: CheckedLog, table: np.ndarray | LazyTable, values: np.ndarray) -> np.ndarray | SlicedAtPairs:
    """The table as the source takes it. One that is not held whole is looked up among the pairs that the log has."""
    return SlicedAtPairs(table, log.pairs, values) if isinstance(table, LazyTable) else table


def _shares(log: CheckedLog) -> np.ndarray:
    """The share that each pair of the log has in its state's rows."""
    state, rows = log.counts.state, _repeated_rows(log)
    return rows / np.maximum(np.bincount(state, rows), 1)[state]


def _repeated_rows(log: CheckedLog) -> np.ndarray:
    """The rows of each pair, with each episode taken as often as it occurred."""
    if "count" not in log.options.further:
        return log.counts.rows
    total = np.zeros(len(log.pairs))
    for rows in log.stretch(0, log.episodes).batches():
        np.add.at(total, np.searchsorted(log.pairs, rows.pair), rows.columns["count"])
    return total


class CountedBehavior(LogPolicy):
    """The behavior, fitted from the log's counts."""

    needs_state = True

    def __init__(self, log: Callable[[], CheckedLog]) -> None:
        self.log = log

    def on_rows(self, space: Space) -> RowPolicy:
        log = self.log()
        return RowPolicy(by_pair(log, _shares(log)))

    def tabulate(self, space: Space, states: States) -> np.ndarray:
        return np.asarray(self.on_rows(space).table[states])


def log_source(
    log: CheckedLog,
    behavior: RowPolicy,
    targets: Sequence[RowPolicy | None],
    estimated: bool = False,
    episodes: StoredEpisodes | None = None,
) -> tuple[StoredSource, list[TableEvidence | None]]:
    """The source, and what the log says of each target that is a table. A target is None where it is the behavior.

    `episodes` are those to read, if they are not the log's own.
    """
    findings: list[TableEvidence | None] = []
    looked_up: list[RowPolicy | None] = []
    for target in targets:
        finding = None
        if target is not None and target.table is not None:
            finding = evidence_on(log, target.table, estimated)
            target = replace(target, table=_with_entries(log, target.table, finding.chances))
        findings.append(finding)
        looked_up.append(target)
    log.block_rows = _block_rows(log, len(targets))
    varies = (log.counts.least < log.counts.greatest).any() or behavior.computed or log.is_summed
    policies = StoredPolicies(behavior, looked_up, by_pair(log, _usual_chances(log, behavior)), is_steady=not varies)
    return StoredSource(episodes or log, policies, functools.partial(_identity, log, policies, findings)), findings


def _block_rows(log: CheckedLog, targets: int) -> int:
    """The fewest rows for a block. Each segment of a block is tallied by itself, so many segments need large blocks."""
    segments = len(log.column_labels.get("by", ()))
    return min(SEGMENT_ROWS * segments, BLOCK_CELLS // (OWN_COLUMNS + len(log.features) + targets))


def _usual_chances(log: CheckedLog, behavior: RowPolicy) -> np.ndarray:
    """The behavior's probability for each pair that the log has."""
    if log.options.needs_behavior:
        return log.counts.least
    if behavior.table is None:
        return _shares(log)
    return evidence_on(log, behavior.table, True).chances


def _identity(log: CheckedLog, given: StoredPolicies, findings: list[TableEvidence | None]) -> list[object]:
    policies = [given.behavior, *(target or given.behavior for target in given.targets)]
    shares = [[policy.shares.get(name, 0.0) for name in ("behavior", "stated")] for policy in policies]
    tables = [[policy.table] for policy in policies if not isinstance(policy.table, LazyTable)]
    of_log = [[finding.chances, finding.gaps, *finding.never_logged] for finding in findings if finding]
    computed = [[share, chances.identity()] for policy in policies for share, chances in policy.computed]
    return [log.identity(), [*shares, *tables, *of_log], *computed]
