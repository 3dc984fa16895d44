"""How policies act in a simulator. `choose` is plain Python, and is compiled with the user's `step`."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from mcdist.compiler.arithmetic.numbers import narrowed
from mcdist.compiler.bounds import Bounds
from mcdist.compiler.containers.values import by_case, direct
from mcdist.compiler.functions.sums import in_turn
from mcdist.compiler.known import Live
from mcdist.core import coverage
from mcdist.core.labels import Labels, label_text, label_value
from mcdist.core.space import Space
from mcdist.envs.simulator.draws import Random
from mcdist.envs.simulator.rules import NUMBERS, Simulator, action_label
from mcdist.errors import McdistError
from mcdist.policies.base import Policy, StateFunction
from mcdist.policies.function import FunctionPolicy
from mcdist.policies.group import Mix, PolicyGroup
from mcdist.policies.reader import SEQUENCES, Reader
from mcdist.problems.pairs import PairPolicies, ratio_table
from mcdist.problems.simulator.parameters import Parameterized


class Choice(NamedTuple):
    action: Any
    number: int  # the action's, or 0 where actions are not numbered
    ratios: tuple[float, ...] = ()  # one for each target that is not the behavior
    chances: tuple[float, ...] = ()  # to be recorded: the behavior's, and those targets'


class Acting:
    weights = chances = 0  # how many ratios and chances a choice has
    inputs: Sequence[Live] = ()  # what compiled code reads in place, so that another acting's may stand there
    has_parameters = False  # whether those are the numbers that the user gave a function
    form: object = None  # equal for two that differ in nothing but their inputs

    def constants(self) -> list[object]:
        """All that the compiled form of `choose` is made from, beyond the simulator."""
        return []

    def with_inputs(self, is_first: bool) -> Iterator["Acting"]:
        """Copies with inputs and a form, those with the most inputs first."""
        return iter(())

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        """`state` is the number of the state that the policy sees as `seen`. `first` marks an episode's first step."""
        raise NotImplementedError


class NoActing(Acting):
    """For a model with no policy."""

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        return Choice(None, 0)


def cumulative(chances: np.ndarray) -> np.ndarray:
    """Running sums that reach exactly 1 at the last entry that can be drawn."""
    sums = chances.cumsum(axis=-1)
    return np.where((sums >= sums[..., -1:]) & (sums > 0), 1.0, sums)


@direct
def _at_most(action: int, last: int) -> int:
    """Tells the compiler what it cannot see in a table that is read in place."""
    return cast(int, narrowed(action, Bounds(0, last)))


class TableActing(Acting):
    """Exploring starts use a second table, below the first. Control's tables are read in place.

    Episodes carry a weight for each of the `carried` targets. Any target's ratios can be looked up after play instead.
    """

    def __init__(self, space: Space, tables: PairPolicies, exploring: bool, carried: Sequence[np.ndarray] = ()) -> None:
        self.space, self.exploring = space, exploring
        self.states, self.actions = space.shape
        rows = np.vstack([tables.behavior, space.uniform()]) if exploring else tables.behavior
        self.lacks_states = not rows.any(axis=1).all()
        self.depth = (self.actions - 1 + self.lacks_states).bit_length()  # of a binary search in a row
        self.sums = np.ones(len(rows) << self.depth).view(Live)
        self.table = np.empty(rows.size if exploring else 0).view(Live)
        self.refresh(np.arange(len(rows)), rows)

        self.only_action = self.only_sums = None  # shortcuts, which choose as the search would
        if not tables.changing and np.count_nonzero(rows, axis=1).max() <= 1:
            self.only_action = np.where(rows.any(axis=1), rows.argmax(axis=1), self.actions)
        elif not tables.changing and self.actions <= 16 and (rows == rows[0]).all():
            self.only_sums = [total for total in cumulative(rows[0]).tolist() if total < 1]

        targets = [np.vstack([target, target]) if exploring else target for target in carried]
        self.ratios = [ratio_table(target, rows).ravel().view(Live) for target in targets]
        self.weights, self.chances = len(targets), int(exploring)

    def constants(self) -> list[object]:
        return [self.exploring, self.sums, self.table, self.ratios, self.only_action, self.only_sums, self.form]

    def with_inputs(self, is_first: bool) -> Iterator[Acting]:
        """The first of a problem keeps its shortcuts as constants, which are a little faster."""
        if not is_first:
            other = copy.copy(self)
            other.only_sums, other.inputs = None, [self.sums, self.table, *self.ratios]
            if self.only_action is not None:
                other.only_action = self.only_action.view(Live)
                other.inputs = [*other.inputs, other.only_action]
            other.form = self.exploring, self.lacks_states, self.weights, len(other.inputs)
            yield other

    def refresh(self, states: np.ndarray, rows: np.ndarray) -> None:
        """Take the behavior's new probabilities in these states."""
        self.sums.reshape(-1, 1 << self.depth)[states, : self.actions] = cumulative(rows)
        if self.exploring:
            self.table.reshape(-1, self.actions)[states] = rows

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        row = state + self.states * first if self.exploring else state
        if self.only_action is None:
            action = self._draw(row, rng)
        else:
            action = _at_most(int(self.only_action[row]), self.actions if self.lacks_states else self.actions - 1)
        if self.lacks_states and action == self.actions:
            raise self._lacking(state)
        pair = row * self.actions + action
        ratios = tuple([float(table[pair]) for table in self.ratios])
        return Choice(action, action, ratios, (self.table[pair],) if self.exploring else ())

    def _lacking(self, state: int) -> McdistError:
        name = self.space.states.name(state)
        return McdistError(coverage.lacking("behavior", name)) if self.space.available[state].any() else _stuck(name)

    def _draw(self, row: int, rng: Random) -> int:
        drawn = rng.unit()
        if self.only_sums is not None:
            return sum([drawn >= total for total in self.only_sums])
        place = row << self.depth
        for level in range(self.depth - 1, -1, -1):
            if drawn >= self.sums[place + (2**level - 1)]:
                place += 2**level
        return place - (row << self.depth)


class ValueReader(Reader):
    """It knows an action by its value, as compiled code has no text for a number."""

    def __init__(self, actions: Labels) -> None:
        super().__init__(actions)
        self.actions = range(len(actions))
        self.numbers = {_as_returned(text): number for text, number in self.numbers.items()}
        self.by_index = all(self.numbers.get(action) == action for action in self.actions)
        if self.by_index:  # which needs no look-up
            self.numbers = {label: number for label, number in self.numbers.items() if label not in self.actions}

    def key(self, action: Any) -> Any:
        return tuple(action) if isinstance(action, SEQUENCES) else action_label(action)

    def number(self, action: Any) -> int:
        if self.by_index and isinstance(action, NUMBERS) and action in self.actions:
            return int(action)
        return Reader.number(self, action)

    @by_case
    def chances(self, answer: Any) -> tuple[float, ...]:
        return tuple([float(chance) for chance in Reader.chances(self, answer)])

    @by_case
    def action(self, drawn: float, answer: Any) -> int:
        return _inverse(self.chances(answer), drawn) if isinstance(answer, (dict, *SEQUENCES)) else self.number(answer)


def _as_returned(label: str) -> Any:
    try:
        return int(label) if label.lstrip("-").isdigit() else float(label)
    except ValueError:
        return {"true": True, "false": False}.get(label, label_value(label))


class FunctionActing(Acting):
    """`policies` are the behavior and the targets that differ from it, as mixtures of functions of the state."""

    def __init__(self, simulator: Simulator, policies: Sequence[Policy]) -> None:
        self.simulator, self.reader = simulator, ValueReader(simulator.space.actions)
        self.weights = len(policies) - 1
        self.chances = len(policies) if self.weights else 0
        group = PolicyGroup(policies)
        self.functions = [part.as_function(simulator.space.actions, self._uniform) for part in group.parts]
        self.mixes, self.parts = group.mixes, group.parts

    def constants(self) -> list[object]:
        return [self.mixes, [*map(_constants_of, self.parts, self.functions)]]

    def with_inputs(self, is_first: bool) -> Iterator[Acting]:
        """With all the policies' numbers as inputs, and then with only their floats."""
        for kinds in ((bool, int, float), (float,)):
            own: dict[Policy, Parameterized] = {
                part: Parameterized(part, kinds) for part in self.parts if type(part) is FunctionPolicy
            }
            other = copy.copy(self)
            other.functions = [
                own.get(part, function) for part, function in zip(self.parts, self.functions, strict=True)
            ]
            other.inputs = [cell for function in own.values() for cell in function.inputs]
            other.has_parameters = True
            forms = tuple(own[part].form if part in own else id(part) for part in self.parts)
            other.form = type(self), tuple(map(tuple, self.mixes)), forms
            if other.inputs:
                yield other

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        answers = [self._ask(function, seen) for function in self.functions]
        rows = [self._mixed(mix, answers) for mix in self.mixes]
        behavior, targets = rows[0], rows[1:]
        action = _inverse(behavior, rng.unit())
        if not targets:
            return Choice(action, action)
        for target, weight in zip(targets, weights, strict=True):
            if weight != 0:
                coverage.check_step(target, behavior, seen, self.reader.names)
        chances = tuple([row[action] for row in rows])
        return Choice(action, action, tuple([chance / chances[0] for chance in chances[1:]]), chances)

    def _ask(self, function: StateFunction, seen: Any) -> tuple[float, ...]:
        chances = self.reader.chances(function(seen, None))
        for action in self.reader.actions if self.simulator.legal else ():
            if chances[action] > 0 and not self.simulator.allows(seen, action):
                raise _illegal(self.reader.names[action], seen)
        return chances

    def _mixed(self, mix: Mix, answers: list[tuple[float, ...]]) -> tuple[float, ...]:
        if len(mix) == 1:
            return answers[mix[0][1]]
        return tuple([in_turn([share * answers[at][action] for share, at in mix]) for action in self.reader.actions])

    def _uniform(self, seen: Any, rng: Random | None) -> list[float]:
        """The uniform policy, over the actions that are legal."""
        allowed = [self.simulator.allows(seen, action) for action in self.reader.actions]
        if not any(allowed):
            raise _stuck(label_text(seen))
        share = 1 / sum(allowed)
        return [share if flag else 0.0 for flag in allowed]


class DrawingActing(FunctionActing):
    """On-policy, which needs no probabilities. The behavior may draw its own actions, and they may have no numbers."""

    def choose(self, seen: Any, state: int, first: bool, weights: tuple[float, ...], rng: Random) -> Choice:
        mix, is_numbered = self.mixes[0], self.simulator.actions is not None
        followed = _inverse([share for share, _ in mix], rng.unit()) if len(mix) > 1 else 0
        answer = [self.functions[at] for _, at in mix][followed](seen, rng)
        action = self.reader.action(rng.unit(), answer) if is_numbered else answer
        if not self.simulator.allows(seen, action):
            raise _illegal(self.reader.names[action] if is_numbered else action, seen)
        return Choice(action, action if is_numbered else 0)


def _constants_of(part: Policy, function: StateFunction) -> object:
    if isinstance(function, Parameterized):
        return function.constants()
    return (part.function, part.takes_rng) if isinstance(part, FunctionPolicy) else part


def _inverse(chances: Sequence[float], drawn: float) -> int:
    drawn *= in_turn(list(chances))
    action, total = 0, 0.0
    for chance in chances[:-1]:
        total += chance
        action += drawn >= total
    return int(action)


def _stuck(state: str) -> McdistError:
    return McdistError(f"No action is legal in state {state}. End the episode on reaching it.")


def _illegal(action: Any, seen: Any) -> McdistError:
    return McdistError(f"The policy takes action {action} in state {label_text(seen)}, where it is not legal.")
