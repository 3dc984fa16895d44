"""Overlap: groups of rows in which a log never took some action, so that it cannot say what that action does there.

The search does what a shallow tree would. For each action it narrows the rows to where the action is rarest, one
condition at a time, and at each step looks along every covariate for a stretch of bins that lacks the action.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mcdist.estimators.diagnostics.covariates import BINS, Condition, Covariates, Sums

EXPECTED_ROWS = 16  # an action that should have had so many has none by chance once in nine million times
SHORTFALL = 3.5  # standard errors by which an action must be rarer under a condition, for the search to follow it
MOST_CONDITIONS = 6
MOST_ACTIONS, MOST_PATHS, HOLES_A_STEP = 100, 24, 4  # which bound the search's time


class Hole(NamedTuple):
    """Rows, none of which took the action, though the rows next to them often did."""

    action: int
    conditions: tuple[Condition, ...]
    rows: np.ndarray


class _Branch(NamedTuple):
    """A condition under which an action is rarer than without it."""

    promise: float  # the shortfall in standard errors, times the share by which the action is rarer
    action: int
    condition: Condition


def find_holes(covariates: Covariates, action: np.ndarray) -> list[Hole]:
    everyone = np.arange(len(action))
    ones = np.ones(len(action))
    rows_by_bin = covariates.by_bin(everyone, ones).rows
    holes: list[Hole] = []
    branches: list[_Branch] = []
    for number in _commonest(action, covariates.times):
        taken = covariates.by_bin(np.flatnonzero(action == number), ones)._replace(rows=rows_by_bin)
        holes += _holes_among(covariates, number, (), everyone, taken)
        branches += _branches(covariates, number, taken)
    for branch in sorted(branches, reverse=True)[:MOST_PATHS]:
        holes += _follow(covariates, branch, (action == branch.action).astype(float))
    return holes


def _commonest(action: np.ndarray, times: np.ndarray) -> list[int]:
    rows = np.bincount(action, times)
    order = np.argsort(-rows, kind="stable")[:MOST_ACTIONS]
    return [int(number) for number in order if EXPECTED_ROWS <= rows[number] < rows.sum()]


def _follow(covariates: Covariates, branch: _Branch, took: np.ndarray) -> Iterator[Hole]:
    rows = np.arange(len(took))
    conditions: tuple[Condition, ...] = ()
    while len(conditions) < MOST_CONDITIONS - 1:
        conditions += (branch.condition,)
        rows = covariates.meeting(branch.condition, rows)
        taken = covariates.by_bin(rows, took)
        yield from _holes_among(covariates, branch.action, conditions, rows, taken)
        if not (further := _branches(covariates, branch.action, taken)):
            return
        branch = max(further)


@np.errstate(all="ignore")
def _branches(covariates: Covariates, action: int, taken: Sums) -> list[_Branch]:
    """For each covariate, the condition under which the action falls furthest short of its usual share."""
    all_rows = taken.rows[0].sum()
    share = taken.total[0].sum() / all_rows
    rows, took, _ = covariates.by_condition(taken)
    shortfall = (share * rows - took) / np.sqrt(share * (1 - share) * rows * (1 - rows / all_rows))
    short = np.flatnonzero((shortfall >= SHORTFALL) & (rows < all_rows))
    promise = shortfall * (1 - took / (share * rows))
    short = short[np.argsort(-promise[short], kind="stable")]
    firsts = np.unique(covariates.conditions[short, 0], return_index=True)[1]
    return [_Branch(promise[i], action, Condition(*covariates.conditions[i].tolist())) for i in short[firsts]]


def _holes_among(
    covariates: Covariates, action: int, conditions: tuple[Condition, ...], rows: np.ndarray, taken: Sums
) -> Iterator[Hole]:
    """`rows` are those that meet the conditions, and `taken` counts the action among them."""
    share = taken.total[0].sum() / taken.rows[0].sum()
    lacks = taken.total == 0
    continues = np.zeros_like(lacks)
    continues[:, 1:] = lacks[:, 1:] & lacks[:, :-1] & covariates.is_ordered[:, 1:]
    firsts = np.flatnonzero(~continues)
    stops = np.append(firsts[1:], lacks.size)
    sizes = np.add.reduceat((taken.rows * lacks).ravel(), firsts)
    large = np.flatnonzero(share * sizes >= EXPECTED_ROWS)
    for stretch in large[np.argsort(-sizes[large], kind="stable")][:HOLES_A_STEP]:
        covariate, first = divmod(int(firsts[stretch]), BINS)
        condition = Condition(covariate, first, first + int(stops[stretch] - firsts[stretch]))
        if _share_beside(covariates, condition, taken, sizes[stretch]) * sizes[stretch] >= EXPECTED_ROWS:
            yield Hole(action, (*conditions, condition), covariates.meeting(condition, rows))


def _share_beside(covariates: Covariates, condition: Condition, taken: Sums, size: float) -> float:
    """The action's share of about `size` rows next to a stretch, on the side where it is rarer.

    An action that grows rare by degrees leaves long stretches by chance. A category has no side, and gets 1.
    """
    covariate, first, stop = condition
    ordered = covariates.columns[covariate].ordered
    share = 1.0
    if first >= ordered:
        return share
    for side in (np.arange(first)[::-1], np.arange(stop, ordered)):
        rows = taken.rows[covariate, side].cumsum()
        nearest = side[: np.searchsorted(rows, size) + 1]
        if took := taken.total[covariate, nearest].sum():
            share = min(share, took / taken.rows[covariate, nearest].sum())
    return share


class Entered(NamedTuple):
    """The holes that a target goes into."""

    largest: Hole
    mass: np.ndarray  # by row: the target's probability on the actions that are lacking there


def entered(holes: Sequence[Hole], chances: np.ndarray, times: np.ndarray, usual_weight: float) -> Entered | None:
    """`chances` are the target's, by [row, action]. One logged row makes up for `usual_weight` of their mass.

    So a hole counts only if the target's mass in it should have been met by many rows.
    """
    masses = np.array([(times[hole.rows] * chances[hole.rows, hole.action]).sum() for hole in holes])
    counted = np.flatnonzero(masses >= EXPECTED_ROWS * usual_weight)
    if not len(counted):
        return None
    is_lacking = np.zeros(chances.shape, bool)
    for number in counted.tolist():
        is_lacking[holes[number].rows, holes[number].action] = True
    return Entered(holes[int(masses.argmax())], (chances * is_lacking).sum(axis=1))
