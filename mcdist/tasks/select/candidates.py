"""The policies that a race is among: `targets`, or one target at each point of a `grid`."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mcdist.errors import McdistError
from mcdist.io.usercode import names_function
from mcdist.policies.roles import Policies, choose_policies
from mcdist.problems.base import Problem
from mcdist.settings.checked import Settings
from mcdist.settings.checks import MOST_CANDIDATES
from mcdist.settings.describe import spelt
from mcdist.settings.groups import plain

MOST_TABLE_ENTRIES = 200_000_000  # over all candidates, as each keeps tables of its own
FEWEST_FOR_AN_EDGE = 3  # values of a keyword. Of two, the winner must have the lowest or the highest

Point = dict[str, object]  # a candidate's keywords


class Candidates(NamedTuple):
    policies: Policies
    points: list[Point]  # by candidate, and all empty without a grid


def choose_candidates(problem: Problem, settings: Settings) -> Candidates:
    given, grid = settings.policies, settings.select.grid
    if not grid:
        _check_count(len(given.targets), problem)
        policies = choose_policies(problem, given)
        return Candidates(policies, [{}] * len(policies.targets))
    points = _points(grid, problem)
    if not (callable(given.target) or names_function(given.target)):
        raise McdistError("grid gives keywords to a target that is a function or a class. Name one with target.")
    targets = {}
    for point in points:
        if twice := point.keys() & given.target_kwargs.keys():
            raise McdistError(f"{min(twice)} is in both grid and target_kwargs. Leave it out of one.")
        name = ", ".join(f"{key}={_in_name(value)}" for key, value in point.items())
        if name in targets:
            raise McdistError(f"The grid has {name} twice, or two values that are written alike.")
        own = replace(given, target_kwargs={**given.target_kwargs, **point})
        (targets[name],) = choose_policies(problem, own).targets.values()
    return Candidates(Policies(targets[name], targets, play_apart=True, reference=0), points)


def _in_name(value: object) -> str:
    """A keyword's value, without the rounding errors that np.linspace leaves in a float's last digits."""
    value = plain(value)
    return spelt(float(f"{value:.12g}") if isinstance(value, float) else value)


def edge_notes(points: Sequence[Point], winner: int) -> Iterator[str]:
    """A note for each numeric keyword of which the winner has the grid's lowest or highest value."""
    for key, own in points[winner].items():
        values = [plain(point.get(key)) for point in points]
        if not all(type(value) in (int, float) for value in values) or len(set(values)) < FEWEST_FOR_AN_EDGE:
            continue
        if own == min(values):
            yield f"The winner has the grid's lowest {key}, so a lower one may be better still."
        if own == max(values):
            yield f"The winner has the grid's highest {key}, so a higher one may be better still."


def _points(grid: Mapping[str, Sequence[object]] | Sequence[Point], problem: Problem) -> list[Point]:
    if not isinstance(grid, Mapping):
        _check_count(len(grid), problem)
        return list(grid)
    _check_count(math.prod(map(len, grid.values())), problem)
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _check_count(count: int, problem: Problem) -> None:
    if count < 2:
        raise McdistError("select needs at least two candidates. For one policy, use evaluate.")
    most = MOST_CANDIDATES
    if problem.space:
        outcomes = len(problem.process.model.reward) if problem.process else 0
        most = min(most, max(MOST_TABLE_ENTRIES // (problem.space.available.size + outcomes), 2))
    if count > most:
        raise McdistError(
            f"There are {count:,} candidates, and {most:,} is the most for this problem. "
            "Search a coarse grid first, and then a fine one around its winner."
        )
