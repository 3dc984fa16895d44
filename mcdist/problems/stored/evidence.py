"""What a log's own counts and digits say about its probabilities: where it has gaps, and whether they are rounded."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mcdist.core.coverage import TableCoverage, gaps_between
from mcdist.core.space import TOLERANCE
from mcdist.errors import McdistError
from mcdist.estimators.rounded import LeastWeights, Rounding, WeightBound
from mcdist.estimators.terms.batch import Batch
from mcdist.estimators.terms.passes import Recurrence
from mcdist.ingest.cells import FEW_ACTIONS
from mcdist.ingest.log import CheckedLog
from mcdist.ingest.options import FURTHER
from mcdist.policies.rows import LazyTable, RowPolicy
from mcdist.problems.sampling import NeverLogged

EXPECTED_ROWS = 10  # an action that should have had this many has none by chance once in 20,000 times
MOST_DECIMALS = 6
FRACTIONAL = r"^[-\d(), ]*\.[-\d(), .]*$"  # the label of a number or vector that is not whole
DESIGNED_STEP = 0.05  # multiples of this, such as 0.5 and 0.25, are taken as exact unless the counts disagree
SAMPLE_EPISODES, SAMPLE_CHUNKS = 10_000, 8
SLICE = 1 << 18  # pairs of a table to look at at once
MOST_LISTED = 1 << 18
LARGEST_USEFUL_WEIGHT = 1e12  # no log has the episodes to gain by a higher bound


class TableEvidence(NamedTuple):
    """What a log shows of a policy's table."""

    chances: np.ndarray  # of each pair that the log has
    gaps: np.ndarray  # by state, as in `coverage`, where the log proves that the behavior takes no other action
    never_logged: NeverLogged  # the actions that should have been logged and were not


class _NeverLoggedPairs:
    """Gathers the pairs that were never logged. Of very many, it lists only those with the most mass."""

    def __init__(self) -> None:
        self.columns = [np.zeros(0, kind) for kind in (int, int, float, int, float)]  # those of NeverLogged
        self.unlisted = 0.0

    def add(self, first: int, target: np.ndarray, visits: np.ndarray, mass: np.ndarray) -> None:
        """`target` and `mass` are by state and action, from the state `first` on."""
        is_full = len(self.columns[-1]) == MOST_LISTED
        is_listed = mass > (self.columns[-1].min() if is_full else 0)
        state, action = np.nonzero(is_listed)
        found = first + state, action, target[is_listed], visits[state].astype(np.int64), mass[is_listed]
        self.columns = list(map(np.append, self.columns, found))
        self.unlisted += mass.sum(where=~is_listed)
        masses = self.columns[-1]
        if len(masses) > MOST_LISTED:
            dropped, kept = np.split(np.argpartition(masses, -MOST_LISTED), [-MOST_LISTED])
            self.unlisted += masses[dropped].sum()
            self.columns = [column[kept] for column in self.columns]

    def total(self) -> NeverLogged:
        return NeverLogged._make([*self.columns, float(self.unlisted)])


def evidence_on(log: CheckedLog, table: np.ndarray | LazyTable, estimated: bool) -> TableEvidence:
    """Hold a policy's table against the log.

    With true probabilities, an action that merely was not drawn in a rarely seen state biases nothing.
    """
    counts = log.counts
    states, actions = log.space.shape
    rarest = np.full(actions, np.inf)  # by action; inf for one that is never logged
    np.minimum.at(rarest, counts.action, np.inf if estimated else np.minimum(counts.least, counts.greatest))
    complete = _complete(log)
    chances, gaps = [], []
    never_logged = _NeverLoggedPairs()
    size = max(SLICE // actions, 1)
    for first in range(0, states, size):
        own = slice(first, first + size)
        target, visits = table[own], log.visits[own, None]
        logged = slice(*np.searchsorted(counts.state, np.array([own.start, own.stop], np.int32)))
        pairs = counts.state[logged] - first, counts.action[logged]
        chances.append(target[pairs])
        missing = np.ones(target.shape, bool)
        missing[pairs] = False
        gaps.append(gaps_between(target, ~(missing & complete[own, None])))
        is_expected = (np.maximum(visits, 1) * rarest >= EXPECTED_ROWS) & (visits > 0)
        missing &= (target > 0) & is_expected
        never_logged.add(first, target, visits[:, 0], mass=target * missing * visits / log.steps)
    return TableEvidence(np.concatenate(chances), np.concatenate(gaps), never_logged.total())


def refuse_continuous(log: CheckedLog) -> None:
    """Refuse continuous actions.

    Fractions that hardly recur are no list of actions for another policy to choose from.
    """
    fractional = np.count_nonzero(pc.match_substring_regex(log.space.actions.keys, FRACTIONAL))
    if log.has_densities or (not log.space.closed and fractional > max(log.steps / 2, FEW_ACTIONS)):
        raise McdistError(
            f"The log's actions are continuous ({fractional:,} values in {log.steps:,} rows), so only the logged "
            "behavior, or target_prob, can be evaluated. For any other target, bin the actions."
        )


def _steady(log: CheckedLog) -> np.ndarray:
    """The states whose probabilities are seen to be the same in every row."""
    counts, states = log.counts, len(log.visits)
    constant = np.bincount(counts.state, counts.greatest - counts.least > TOLERANCE, states) == 0
    well_seen = np.bincount(counts.state, counts.rows < EXPECTED_ROWS, states) == 0
    return np.asarray(constant & (well_seen | constant.all()))


def _complete(log: CheckedLog) -> np.ndarray:
    """The states whose probabilities already sum to 1, so that the behavior takes no other action."""
    total = np.bincount(log.counts.state, log.counts.greatest, len(log.visits))
    return _steady(log) & (total >= 1 - TOLERANCE) & (log.counts.rows.max() > 1 or abs(total - 1) <= TOLERANCE)


def proven_gaps(log: CheckedLog, targets: Sequence[TableEvidence | None], everywhere: bool) -> TableCoverage:
    advice = (
        "The logged probabilities there already sum to 1 without it, so this log cannot judge that target. "
        "With estimators=[model_based], the table unsupported lists all such actions."
    )
    gaps = {target: finding.gaps for target, finding in enumerate(targets) if finding}
    return TableCoverage(log.space, gaps, everywhere, advice)


def _half_unit(numbers: np.ndarray) -> float:
    """Half a unit of the last decimal that any of these shows, or 0 if they show many."""
    for decimals in range(1, MOST_DECIMALS + 1):
        if np.allclose(numbers, numbers.round(decimals), rtol=1e-7, atol=0):  # as close as a float32 comes
            return 0.5 * 10.0**-decimals
    return 0.0


def _rounding(chances: np.ndarray, counts_disagree: bool) -> Rounding:
    steps = chances / DESIGNED_STEP
    if np.allclose(steps, steps.round(), rtol=1e-7, atol=0) and not counts_disagree:
        return Rounding()
    if absolute := _half_unit(chances):
        return Rounding(absolute=absolute)
    return Rounding(relative=np.expm1(_half_unit(np.log(chances[chances > 0]))))  # the log may hold logarithms


def _counts_disagree(log: CheckedLog) -> bool:
    """Whether actions come more or less often than their probabilities say, by as little as rounding would explain."""
    state, _, rows, chance, _ = log.counts
    visits = log.visits[state]
    expected = visits * chance
    variance, off = expected * (1 - chance), np.abs(rows - expected)
    judged = _steady(log)[state] & (variance >= EXPECTED_ROWS) & (off <= DESIGNED_STEP * visits + 3 * np.sqrt(variance))
    chi_square, cells = (off[judged] ** 2 / variance[judged]).sum(), judged.sum()
    return bool(chi_square > cells + 10 * np.sqrt(cells))


class _LeastDensityWeights(LeastWeights):
    """The least weights of continuous actions. A true density, unlike a probability, may lie above 1."""

    def recurrence(self, batch: Batch) -> Recurrence:
        logged = batch.block.outcomes.behavior()
        most = logged + self.behavior.error(logged)
        return Recurrence(ratio=super().recurrence(batch).ratio * np.minimum(most, 1) / most)


def rounding(log: CheckedLog, targets: Sequence[RowPolicy | None]) -> LeastWeights | None:
    """How to allow for the few digits that the columns of probabilities show, if they do."""
    pieces = list(itertools.islice(log.stretch(0, min(log.episodes, SAMPLE_EPISODES)).chunks(), SAMPLE_CHUNKS))

    def shown(column: str) -> list[np.ndarray]:
        return [piece[column] for piece in pieces if column in piece]

    has_densities = log.has_densities
    chances = np.concatenate([log.counts.least, log.counts.greatest, *shown("behavior")])
    behavior = _rounding(chances, not has_densities and _counts_disagree(log))

    def of_target(target: RowPolicy) -> Rounding:
        columns = [FURTHER + part.written for _, part in target.computed if part.written]
        columns += ["stated"] if "stated" in target.shares else []
        written = [values.ravel() for column in columns for values in shown(column)]
        return _rounding(np.concatenate(written), counts_disagree=False) if written else Rounding()

    of_targets = tuple(of_target(target) if target else Rounding() for target in targets)
    if {behavior, *of_targets} == {Rounding()} or not any(targets):
        return None
    return (_LeastDensityWeights if has_densities else LeastWeights)(behavior, of_targets)


def weight_bound(log: CheckedLog, min_behavior_prob: float, rounded: LeastWeights | None) -> WeightBound | None:
    """The bound on an episode's weight, or None where the episodes are so long that it says nothing."""
    if log.has_densities:
        raise McdistError("min_behavior_prob bounds no weight where the actions are continuous. Leave it out.")
    longest = 1
    if log.recurs:
        longest = max(int(piece["lengths"].max()) for piece in log.stretch(0, log.episodes).chunks())
    if -longest * math.log(min_behavior_prob) > math.log(LARGEST_USEFUL_WEIGHT):
        return None
    return WeightBound(min_behavior_prob, longest, rounded)
