"""How policies act in a simulator. `choose` is plain Python, and is compiled with the user's `step`."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mcdist.compiler.containers.values import known_within
from mcdist.compiler.known import InputTable
from mcdist.core import coverage
from mcdist.core.space import Space
from mcdist.envs.simulator.draws import Random
from mcdist.errors import McdistError
from mcdist.policies.base import Answer
from mcdist.problems.pairs import PairPolicies, ratio_table
from mcdist.problems.simulator.states import State


class Choice(NamedTuple):
    """An action that the behavior has taken."""

    action: Answer
    number: int  # the action's, or 0 where actions are not numbered
    ratios: tuple[float, ...] = ()  # one for each target that is not the behavior
    chances: tuple[float, ...] = ()  # to be recorded: the behavior's, and those targets'


class Acting:
    """Takes the behavior's actions, and gives the targets' ratios for them."""

    weights = chances = 0  # how many ratios and chances a choice has
    inputs: Sequence[InputTable] = ()  # what compiled code reads in place, so that another acting's may stand there
    has_parameters = False  # whether those are the numbers that the user gave a function
    form: object = None  # equal for two that differ in nothing but their inputs

    def constants(self) -> list[object]:
        """All that the compiled form of `choose` is made from, beyond the simulator."""
        return []

    def with_inputs(self, is_first: bool) -> Iterator["Acting"]:
        """Copies with inputs and a form, those with the most inputs first."""
        return iter(())

    def choose(self, seen: State, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        """The action in the state that has this number, and that policies get as `seen`. `first` marks a start."""
        raise NotImplementedError


class NoActing(Acting):
    """The acting of a model that has no policy."""

    def choose(self, seen: State, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        return Choice(None, 0)


def cumulative(chances: np.ndarray) -> np.ndarray:
    """Running sums that reach exactly 1 at the last entry that can be drawn."""
    sums = chances.cumsum(axis=-1)
    return np.where((sums >= sums[..., -1:]) & (sums > 0), 1.0, sums)


class TableActing(Acting):
    """Acts by tables. Exploring starts use a second one, below the first. Control's tables are read in place.

    Episodes carry a weight for each of the `carried` targets. Any target's ratios can be looked up after play instead.
    """

    def __init__(self, space: Space, tables: PairPolicies, exploring: bool, carried: Sequence[np.ndarray] = ()) -> None:
        self.space, self.exploring = space, exploring
        self.states, self.actions = space.shape
        rows = np.vstack([tables.behavior, space.uniform()]) if exploring else tables.behavior
        self.lacks_states = not rows.any(axis=1).all()
        self.depth = (self.actions - 1 + self.lacks_states).bit_length()  # of a binary search in a row
        self.sums = np.ones(len(rows) << self.depth).view(InputTable)
        self.table = np.empty(rows.size if exploring else 0).view(InputTable)
        self.refresh(np.arange(len(rows)), rows)

        self.only_action = self.only_sums = None  # shortcuts, which choose as the search would
        if not tables.changing and np.count_nonzero(rows, axis=1).max() <= 1:
            self.only_action = np.where(rows.any(axis=1), rows.argmax(axis=1), self.actions)
        elif not tables.changing and self.actions <= 16 and (rows == rows[0]).all():
            self.only_sums = [total for total in cumulative(rows[0]).tolist() if total < 1]

        targets = [np.vstack([target, target]) if exploring else target for target in carried]
        self.ratios = [ratio_table(target, rows).ravel().view(InputTable) for target in targets]
        self.weights = len(targets)
        self.chances = int(exploring)

    def constants(self) -> list[object]:
        return [self.exploring, self.sums, self.table, self.ratios, self.only_action, self.only_sums, self.form]

    def with_inputs(self, is_first: bool) -> Iterator[Acting]:
        """A copy that reads its tables in place. A problem's first keeps them as constants, which is a bit faster."""
        if not is_first:
            other = copy.copy(self)
            other.only_sums = None
            other.inputs = [self.sums, self.table, *self.ratios]
            if self.only_action is not None:
                other.only_action = self.only_action.view(InputTable)
                other.inputs = [*other.inputs, other.only_action]
            other.form = self.exploring, self.lacks_states, self.weights, len(other.inputs)
            yield other

    def refresh(self, states: np.ndarray, rows: np.ndarray) -> None:
        """Take the behavior's new probabilities in these states."""
        self.sums.reshape(-1, 1 << self.depth)[states, : self.actions] = cumulative(rows)
        if self.exploring:
            self.table.reshape(-1, self.actions)[states] = rows

    def choose(self, seen: State, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        row = state + self.states * first if self.exploring else state
        if self.only_action is None:
            action = self._draw(row, rng)
        else:
            last = self.actions if self.lacks_states else self.actions - 1
            action = known_within(int(self.only_action[row]), 0, last)
        if self.lacks_states and action == self.actions:
            raise self._lacking(state)
        pair = row * self.actions + action
        ratios = tuple([float(table[pair]) for table in self.ratios])
        return Choice(action, action, ratios, (self.table[pair],) if self.exploring else ())

    def _lacking(self, state: int) -> McdistError:
        name = self.space.states.name(state)
        if not self.space.available[state].any():
            return no_legal_action(name)
        return McdistError(coverage.lacking("behavior", name))

    def _draw(self, row: int, rng: Random) -> int:
        drawn = rng.unit()
        if self.only_sums is not None:
            return sum([drawn >= total for total in self.only_sums])
        place = row << self.depth
        for level in range(self.depth - 1, -1, -1):
            if drawn >= self.sums[place + (2**level - 1)]:
                place += 2**level
        return place - (row << self.depth)


def no_legal_action(state: str) -> McdistError:
    return McdistError(f"No action is legal in state {state}. End the episode on reaching it.")
