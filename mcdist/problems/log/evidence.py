"""What a log's own counts and digits say about its probabilities: where it has gaps, and whether they are rounded."""

from collections.abc import Sequence

import numpy as np

from mcdist.core.coverage import Gaps
from mcdist.core.model import TOLERANCE
from mcdist.estimators.rounded import LeastWeights, Rounding
from mcdist.policies.base import RowPolicy
from mcdist.problems.base import NeverLogged
from mcdist.problems.log.parse import FURTHER
from mcdist.problems.log.staged import StagedLog

EXPECTED_ROWS = 10  # an action that should have had this many has none by chance once in 20,000 times
MOST_DECIMALS = 6
DESIGNED_STEP = 0.05  # multiples of this, such as 0.5 and 0.25, are taken as exact unless the counts disagree
SAMPLE_EPISODES = 10_000


def never_logged(log: StagedLog, target: np.ndarray | None, estimated: bool) -> NeverLogged | None:
    """The target's actions that should have been logged and were not.

    With true probabilities, an action that merely was not drawn in a rarely seen state biases nothing.
    """
    if target is None:
        return None
    visits, missing = log.count.sum(axis=1, keepdims=True), log.count == 0
    if not estimated:
        rarest = np.where(missing, np.inf, log.least).min(axis=0)  # by action; inf for one that is never logged
        missing &= np.maximum(visits, 1) * rarest >= EXPECTED_ROWS
    state, action = np.nonzero(missing & (target > 0) & (visits > 0))
    chance, rows = target[state, action], visits[state, 0].astype(np.int64)
    return NeverLogged(state, action, chance, rows, chance * rows / log.steps)


def _steady(log: StagedLog) -> np.ndarray:
    """The states whose probabilities are seen to be the same in every row."""
    constant = (log.greatest - log.least <= TOLERANCE).all(axis=1)
    well_seen = ((log.count == 0) | (log.count >= EXPECTED_ROWS)).all(axis=1)
    return np.asarray(constant & (well_seen | constant.all()))


def proven_gaps(log: StagedLog, targets: Sequence[np.ndarray | None], everywhere: bool) -> Gaps:
    """Where a state's probabilities already sum to 1, the behavior takes no other action."""
    total = log.greatest.sum(axis=1)
    complete = _steady(log) & (total >= 1 - TOLERANCE) & (log.count.max() > 1 or abs(total - 1) <= TOLERANCE)
    possible = (log.count > 0) | ~complete[:, None]
    advice = (
        "The logged probabilities there already sum to 1 without it, so this log cannot judge that target. "
        "With estimators=[model_based], the table unsupported lists all such actions."
    )
    return Gaps(log.space, possible, targets, everywhere, advice)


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


def _counts_disagree(log: StagedLog) -> bool:
    """Whether actions come more or less often than their probabilities say, by as little as rounding would explain."""
    visits = log.count.sum(axis=1, keepdims=True)
    expected = visits * log.usual
    variance, off = expected * (1 - log.usual), np.abs(log.count - expected)
    judged = (
        _steady(log)[:, None] & (variance >= EXPECTED_ROWS) & (off <= DESIGNED_STEP * visits + 3 * np.sqrt(variance))
    )
    chi_square, cells = (off[judged] ** 2 / variance[judged]).sum(), judged.sum()
    return bool(chi_square > cells + 10 * np.sqrt(cells))


def rounding(log: StagedLog, targets: Sequence[RowPolicy | None]) -> LeastWeights | None:
    """How to allow for the few digits that the columns of probabilities show, if they do."""
    pieces, logged = log.pieces(0, min(log.episodes, SAMPLE_EPISODES)), log.count > 0

    def shown(column: str) -> list[np.ndarray]:
        return [piece[column] for piece in pieces if column in piece]

    chances = np.concatenate([log.least[logged], log.greatest[logged], *shown("behavior")])
    behavior = _rounding(chances, _counts_disagree(log))

    def of_target(target: RowPolicy) -> Rounding:
        columns = [FURTHER + part.written for _, part in target.computed if part.written]
        columns += ["stated"] if "stated" in target.shares else []
        written = [values.ravel() for column in columns for values in shown(column)]
        return _rounding(np.concatenate(written), counts_disagree=False) if written else Rounding()

    of_targets = tuple(of_target(target) if target else Rounding() for target in targets)
    if {behavior, *of_targets} == {Rounding()} or not any(targets):
        return None
    return LeastWeights(behavior, of_targets)
